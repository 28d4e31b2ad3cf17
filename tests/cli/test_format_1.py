"""Run folders that format 1 wrote, and what resuming them must give. Never remake them.

Commit c99df95 made these runs on torch, and their weights in resumed/: afterstate, bc, cql, crossq,
iql, r2d2, td3_bc, td7, tqc, dqn-collectors, dqn-hindsight and ppo-recurrent. The offline ones learn
from the random play in datasets/. One thing was edited: their config.json names it by a relative
path, where twinrl wrote an absolute one.

Commit 195aad6 made ppo-tictactoe, which has a policy for each player, and its weights in resumed/.

The other runs are older, and their weights in resumed/ are those of commit 8d6e9c9. For
ppo-pendulum and bootstrapped_dqn it had two corrections applied: the normaliser is refitted first
in a round, and the heads' losses are summed.
"""

import dataclasses
import json
import shutil
from pathlib import Path

import pytest
from numpy.testing import assert_allclose, assert_equal
from safetensors import safe_open
from safetensors.numpy import load_file

import twinrl as package
from twinrl.algorithms import find
from twinrl.common.reports.curves import group_runs
from twinrl.common.runs.checkpoint import load_checkpoint
from twinrl.common.runs.migrations import EARLIER_DEFAULTS

FIXTURES = Path(__file__).with_name("format_1")
VALUES = json.loads((FIXTURES / "expected.json").read_text())
#: Runs with several environments, stopped in the middle of a round, and offline runs.
MID_ROUND = [
    pytest.param(path.stem, marks=[pytest.mark.cluster] if "collectors" in path.stem else [])
    for path in sorted((FIXTURES / "resumed").iterdir())
]


@pytest.fixture(autouse=True)
def datasets(empty_working_folder):
    shutil.copytree(FIXTURES / "datasets", "datasets")


@pytest.mark.parametrize("name", VALUES)
def test_q_learners_open_and_resume(twinrl, backend_name, name):
    expected = VALUES[name]
    shutil.copytree(FIXTURES / name, "run")

    def first_values():
        agent = package.load("run", backend=backend_name)
        env = agent.make_env()
        return agent.q_values(env.reset(seed=0)[0])

    assert_allclose(first_values(), expected["saved"], rtol=1e-4, atol=1e-5)
    status, out, _ = twinrl(
        f"resume run --backend {backend_name} --final-step {expected['final_step']}"
    )
    assert (status, "not an exact resume" in out) == (0, False)
    assert_allclose(first_values(), expected["resumed"], rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", MID_ROUND)
def test_a_run_opens_with_its_weights(backend_name, name):
    with package.load(FIXTURES / name, backend=backend_name) as agent:
        assert len(agent.evaluate(2).returns) == 2
        agent.save("saved.safetensors")
    assert_equal(load_file("saved.safetensors"), load_file(FIXTURES / name / "model.safetensors"))


@pytest.mark.parametrize("name", MID_ROUND)
def test_a_checkpoint_is_read_whole_and_written_back_the_same(name):
    shutil.copytree(FIXTURES / name, "run")
    package.resume("run", quiet=True).close()
    before, after = (load_checkpoint(run / "checkpoint") for run in (FIXTURES / name, Path("run")))
    assert_equal(after["agent"], before["agent"])


@pytest.mark.parametrize("name", MID_ROUND)
def test_a_run_goes_on_from_the_middle_of_a_round(twinrl, backend_name, name):
    shutil.copytree(FIXTURES / name, "run")
    resumed = FIXTURES / "resumed" / f"{name}.safetensors"
    with safe_open(resumed, "numpy") as file:
        final_step = file.metadata()["step"]
    status, out, _ = twinrl(f"resume run --backend {backend_name} --final-step {final_step}")
    assert (status, "not an exact resume" in out) == (0, False)
    expected, found = load_file(resumed), load_file("run/model.safetensors")
    assert found.keys() == expected.keys()
    for key in expected:
        assert_allclose(found[key], expected[key], rtol=1e-3, atol=1e-4, err_msg=key)


def test_a_later_release_accepts_this_format(twinrl, monkeypatch):
    monkeypatch.setattr("twinrl.common.runs.files.FORMAT_VERSION", 2)
    shutil.copytree(FIXTURES / "sac-pendulum", "run")
    assert twinrl("eval run --episodes 1").status == 0
    assert twinrl("resume run").status == 0


@pytest.mark.parametrize("run", ["ppo-pendulum", "sac-pendulum", "rainbow-cartpole"])
def test_a_stored_run_and_a_new_one_with_its_settings_share_a_curve(run):
    shutil.copytree(FIXTURES / run, "old")
    algorithm = find(run.partition("-")[0])
    settings = json.loads(Path("old/config.json").read_text())["settings"]
    # A setting that it lacks has its plain default, and not that of today's preset.
    retuned = algorithm.presets[settings["preset"]].keys() - settings.keys()
    settings |= {name: getattr(algorithm.config_type, name) for name in retuned}
    # A new run refuses a duration for a rate that does not fall.
    stored = {"stored_environment": {}} if settings["final_lr_scale"] == 1 else {}
    algorithm(**settings | stored | {"seed": 9, "final_step": 5}).train(logdir="new", quiet=True)
    (group,) = group_runs([Path("old"), Path("new")])
    assert group.label.endswith("(2 runs)")


@pytest.mark.parametrize("run", sorted(FIXTURES.glob("*/config.json")), ids=lambda x: x.parent.name)
def test_every_setting_that_a_stored_run_lacks_says_what_the_run_did(run):
    config = json.loads(run.read_text())
    today = {x.name for x in dataclasses.fields(find(config["algorithm"]).config_type)}
    assert today - set(config["settings"]) - set(EARLIER_DEFAULTS) == set()
