"""Weights that were saved under presets which have changed since, mostly by commit 8d6e9c9."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

import twinrl as package
from twinrl.algorithms import find
from twinrl.errors import UsageError

FOLDER = Path(__file__).with_name("default_weights")
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
OBS = [0.1, 0.2, 0, 0]


@pytest.mark.parametrize("case", EXPECTED)
def test_they_give_the_same_answers_under_todays_defaults(case, backend_name):
    name, env = case.split("-", 1)
    agent = find(name)(env, backend=backend_name)
    agent.load(FOLDER / f"{case}.safetensors")
    answer = agent.act if name == "sac" else agent.q_values
    assert_allclose(answer(EXPECTED[case]["obs"]), EXPECTED[case]["answer"], rtol=1e-4, atol=1e-5)


def test_a_run_that_starts_from_them_keeps_their_network(twinrl):
    start = f"rainbow --env CartPole-v1 --load {FOLDER}/rainbow-CartPole-v1.safetensors"
    status, out, _ = twinrl(f"{start} --final-step 8 --evaluate-interval 0 --logdir run")
    assert (status, "--hidden 64 64" in out, "--v-max 100" in out) == (0, True, True)
    assert twinrl("resume run --final-step 16").status == 0
    fresh = find("rainbow")("CartPole-v1")
    fresh.load("run")
    assert_equal(fresh.q_values(OBS), package.load("run").q_values(OBS))


def test_the_users_own_settings_and_training_are_never_replaced():
    file = FOLDER / "dqn-CartPole-v1.safetensors"
    with pytest.raises(UsageError, match=r"needs a new agent with .*--no-normalize-obs"):
        find("dqn")("CartPole-v1", normalize_obs=True).load(file)
    trained = find("dqn")("CartPole-v1", evaluate_interval=0)
    trained.train(8, quiet=True)
    with pytest.raises(UsageError, match=r"needs a new agent with .*--hidden 64 64"):
        trained.load(file)


def test_those_of_the_fast_preset_have_no_munchausen_bonus_to_take_off(backend_name):
    """Commit c99df95 saved these, and gave the values."""
    settings = {"preset": "fast", "convs": (2, 6, 6), "buffer_size": 100}
    agent = find("dqn")("BreakoutNoFrameskip-v4", backend=backend_name, **settings)
    agent.load(FOLDER / "dqn-fast.safetensors")
    values = agent.q_values(np.full((4, 42, 40), 200, np.uint8))
    assert_allclose(values, [-0.178895, 1.548282, 2.450642, 1.964722], atol=1e-5)
