"""--compile as users meet it."""

import json
import logging
import tempfile
from pathlib import Path

import pytest
import torch
from numpy.testing import assert_equal
from short_runs import ATARI, short
from watching import outcome

import twinrl as package
from twinrl.algorithms import ALGORITHMS, find
from twinrl.backends import get_backend
from twinrl.backends.torch import inductor
from twinrl.common.commands.parity import compare_steps
from twinrl.common.training import runner

TINY = "--env CartPole-v1 --hidden 8 --batch-size 8 --update-start 20 --evaluate-episodes 1"


def test_a_compiled_run_is_recorded_resumes_exactly_and_opens_without_a_compiler(
    twinrl, monkeypatch
):
    assert twinrl(f"dqn {TINY} --compile --final-step 90 --logdir run").status == 0
    assert json.loads(Path("run/config.json").read_text())["settings"]["compile"] is True
    assert package.resume("run", final_step=200).backend.compiles
    twinrl(f"dqn {TINY} --compile --final-step 200 --logdir unbroken")
    assert_equal(outcome("run")[0], outcome("unbroken")[0])

    monkeypatch.setenv("CXX", "no-such-compiler")
    assert twinrl("eval run").status == 0
    assert "--no-compile" in twinrl("resume run --final-step 210").err
    assert twinrl("resume run --final-step 210 --no-compile").status == 0


def test_a_compiled_run_holds_no_temporary_file_that_a_kill_would_leave(monkeypatch, tmp_path):
    from torch._inductor.runtime.cache_dir_utils import cache_dir

    # Inductor's own cache is meant to stay, and is slow to fill again.
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", cache_dir())
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", None)
    agent = find("dqn")("CartPole-v1", hidden=[8], batch_size=8, update_start=20, compile=True)
    agent.train(30, quiet=True)
    assert not list(tmp_path.iterdir())


def test_a_kill_while_it_compiles_would_leave_no_draft(monkeypatch, tmp_path):
    def compiling(*args, **options):
        assert not list(inductor.cache_folder().iterdir())
        raise KeyboardInterrupt

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("torch._inductor.aoti_compile_and_package", compiling)
    with pytest.raises(KeyboardInterrupt):
        inductor.build(lambda x: x.add_(1), [torch.zeros(2)])


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("", "needs a C++ compiler, but no-such-compiler was not found"),
        ("--backend nnabla", "cannot be used with --backend nnabla"),
        ("--gpu", "cannot be used with --gpu"),
    ],
)
def test_what_cannot_compile_is_refused_before_any_file(twinrl, monkeypatch, flags, cause):
    monkeypatch.setenv("CXX", "no-such-compiler")
    result = twinrl(f"dqn {TINY} --compile {flags} --logdir run")
    assert (result.status, cause in result.err) == (2, True)
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("long_run", "has_compiler", "gains"), [(0, True, True), (1e9, True, False), (0, False, False)]
)
def test_only_a_long_run_that_could_compile_suggests_it_and_only_once(
    monkeypatch, caplog, backend_name, long_run, has_compiler, gains
):
    monkeypatch.setattr(runner, "SECONDS_TO_JUDGE_SPEED", 0)
    monkeypatch.setattr(runner, "LONG_RUN_SECONDS", long_run)
    monkeypatch.setattr(inductor, "has_compiler", lambda: has_compiler)
    agent = find("dqn")(**short("dqn"), backend=backend_name)
    with caplog.at_level(logging.INFO, "twinrl"):
        agent.train(30)
        agent.train()
    assert caplog.text.count("--compile") == (gains and backend_name == "torch")


@pytest.mark.compile
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *[(name, {}) for name in ALGORITHMS if not name.endswith(("double_dqn", "ized_dqn"))],
        ("dqn", ATARI | {"threads": 2}),
        ("ppo", {"recurrent": "lstm", "recurrent_size": 6, "sequence_length": 3}),
    ],
)
def test_each_algorithm_passes_parity_against_the_plain_path(name, settings):
    settings = short(name, **settings) | {"final_step": 10**6}
    backends = [get_backend("torch", threads=settings["threads"], compile=x) for x in (True, False)]
    assert not compare_steps(find(name), settings, backends, updates=6).failures
