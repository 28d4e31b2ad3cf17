# Every target does its own set-up. nnabla needs Python 3.10, which uv finds or downloads.

BIN := .venv/bin
UV := $(shell command -v uv || echo build/uv/bin/uv)
# PYENV_VERSION lets uv see a Python that pyenv holds but has not selected.
VENV := PYENV_VERSION=3.10 $(UV) venv --quiet --allow-existing --python 3.10
PIP_INSTALL := $(UV) pip install --quiet
NEWEST_PYTHON ?= 3.13
PLATFORM := $(shell uname -s)-$(shell uname -m)
# Empty where nnabla has no wheel, as on a Mac. Everything then runs on torch alone.
HAS_NNABLA := $(filter Linux-x86_64,$(PLATFORM))
COG := $(BIN)/cog -P -n utf-8 --verbosity=1 -I docs -p 'from generate import *'
GENERATED := docs/*.md docs/algorithms/*.md common/agents/constructor.pyi
# uv compiles nothing ahead, and without cached bytecode each import of torch takes seconds more.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-cluster test-compile test-docs docs docs-update lint check-install compare bench league gpu scores scores-seeds scores-goals scores-games constraints clean

demo: .venv/ready
	$(BIN)/twinrl ppo --env CartPole-v1 --stop-at-return 500
ifneq ($(HAS_NNABLA),)
	$(BIN)/twinrl parity dqn --env PongNoFrameskip-v4
else
	@echo "The parity check is left out, since nnabla does not exist for $(PLATFORM)."
endif

test: .venv/ready
	$(BIN)/pytest -n 2 $(if $(HAS_NNABLA),--require-nnabla) $(ARGS)

# The tests with network namespaces need root, and are skipped without it.
test-cluster: .venv/ready
	$(BIN)/pytest --cluster -m cluster -rs $(ARGS)

test-compile: .venv/ready
	$(BIN)/pytest -n 2 --compile -m compile $(ARGS)

test-docs: .venv/ready
	$(BIN)/pytest -n 2 --docs -m docs $(ARGS)

# Builds build/site. It fails on a broken link, or on a generated part that is out of date.
docs: .venv/ready build/sphinx/ready
	$(COG) --check --check-fail-msg='run make docs-update' $(GENERATED)
	rm -rf build/site
	build/sphinx/bin/sphinx-build --quiet --fail-on-warning --conf-dir docs . build/site
	@echo "The manual is in build/site/index.html."

docs-update: .venv/ready
	$(COG) -r $(GENERATED)

lint: .venv/ready build/src/twinrl
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p twinrl
	$(BIN)/mypy common/agents/constructor.py  # Its stub hides it from the line above.
	PYTHONPATH=build/src $(BIN)/lint-imports --no-cache

check-install: | $(UV)
	UV=$(abspath $(UV)) bash tests/check_install.sh $(NEWEST_PYTHON)

compare: .venv/ready
	$(BIN)/python tests/compare_revisions.py $(ARGS)

bench: .venv/ready build/peers/ready
	$(BIN)/python benchmarks/throughput.py --peers-python build/peers/bin/python $(ARGS)

league: .venv/ready build/peers/ready
	$(BIN)/python benchmarks/league.py --peers-python build/peers/bin/python $(ARGS)

gpu: .venv/ready build/peers/ready
	$(BIN)/python benchmarks/gpu.py --peers-python build/peers/bin/python $(ARGS)

scores: $(addprefix scores-,classic defaults seeds untuned 2048 mujoco atari memory goals examples games)

# One part, such as `make scores-defaults`. Run again, it goes on where it stopped.
scores-%: .venv/ready
	$(BIN)/twinrl sweep benchmarks/$*.toml --storage logs/scores/$*
	$(BIN)/twinrl report logs/scores/$*

scores-seeds: export MINARI_DATASETS_PATH := logs/scores/datasets
scores-seeds: .venv/ready logs/scores/datasets/ready
	$(BIN)/twinrl sweep benchmarks/seeds.toml --storage logs/scores/seeds
	$(BIN)/twinrl report logs/scores/seeds
	$(BIN)/python benchmarks/mixed_data.py

# The dataset of docs/datasets.md.
logs/scores/datasets/ready: | .venv/ready
	rm -rf $(@D)
	$(BIN)/twinrl dqn --env CartPole-v1 --final-step 5000 --logdir $(@D)/teacher
	$(BIN)/twinrl record --env CartPole-v1 --episodes 50 --dataset cartpole/mixed-v0
	$(BIN)/twinrl record $(@D)/teacher --episodes 10 --dataset cartpole/mixed-v0 --append
	touch $@

scores-goals: .venv/ready
	$(BIN)/twinrl sweep benchmarks/goals.toml --storage logs/scores/goals
	$(BIN)/twinrl plot logs/scores/goals --metric eval_success --output logs/scores/goals/success.png

scores-games: .venv/ready
	$(BIN)/twinrl sweep benchmarks/games.toml --storage logs/scores/games
	$(BIN)/twinrl report logs/scores/games
	$(BIN)/python examples/poker.py logs/scores/games/*poker*/
	$(BIN)/python examples/searches.py logs/scores/games/*classic*/

# Pins the newest versions that setup.cfg allows.
constraints: | $(UV)
	$(UV) pip compile --quiet --upgrade --python-version 3.10 --python-platform linux \
		--no-header --no-annotate --extra dev setup.cfg -o constraints.txt

clean:
	rm -rf .venv build

.venv/ready: setup.cfg constraints.txt | $(UV)
ifeq ($(PLATFORM),Darwin-x86_64)
	$(error twinrl does not run on Intel Macs: torch and ale-py have no wheels for them)
endif
	$(VENV) .venv
	$(PIP_INSTALL) --python .venv --constraint constraints.txt --editable '.[dev]'
	touch $@

build/peers/ready: benchmarks/peers.txt constraints.txt | $(UV)
	$(VENV) build/peers
	$(PIP_INSTALL) --python build/peers --constraint constraints.txt -r benchmarks/peers.txt
	touch $@

build/sphinx/ready: docs/requirements.txt | $(UV)
	$(VENV) build/sphinx
	$(PIP_INSTALL) --python build/sphinx -r docs/requirements.txt
	touch $@

# mypy and editors do not follow setup.cfg's package_dir, so they get a tree of links.
build/src/twinrl: api
	rm -rf $@ && mkdir -p $@
	ln -s $(addprefix ../../../,$(wildcard api/*.py) algorithms backends cli common) $@

build/uv/bin/uv:
	python3 -m venv build/uv
	build/uv/bin/pip install --quiet uv
