import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose

from twinrl.algorithms import find
from twinrl.common.core.actions import read_actions
from twinrl.errors import UsageError


def test_actions_are_stretched_to_lopsided_bounds_and_kept_inside():
    actions = read_actions(spaces.Box(np.float32([0, -10]), np.float32([1, 30])))
    found = [x.tolist() for x in actions.decode(np.float32([[0, 0], [-1, 0.5], [-7, 7]]))]
    assert found == [[0.5, 10], [0, 20], [0, 30]]


def test_a_dimension_without_a_bound_keeps_its_units_and_its_one_limit():
    actions = read_actions(spaces.Box(np.float32([0, -10]), np.float32([1, np.inf])))
    found = [x.tolist() for x in actions.decode(np.float32([[0, 99], [0, -99]]))]
    assert found == [[0.5, 99], [0.5, -10]]


@pytest.mark.parametrize(
    ("name", "env", "kwargs", "message"),
    [
        *((x, "Aim-v0", {"high": "inf"}, "finite bounds") for x in ("sac", "td3", "ddpg")),
        ("tqc", "CartPole-v1", None, "needs continuous actions"),
        ("pqn", "Aim-v0", None, "needs Discrete"),
    ],
)
def test_an_unfit_action_space_is_refused_with_a_remedy(name, env, kwargs, message):
    with pytest.raises(UsageError, match=message):
        find(name)(env, env_kwargs=kwargs)


def test_ppo_takes_unbounded_actions():
    agent = find("ppo")("Aim-v0", env_kwargs={"high": "inf"}, rollout_steps=32, epochs=1)
    agent.train(32, quiet=True)
    assert agent.update.count == 1


@pytest.mark.parametrize(("noise", "kept"), [("gaussian", 0), ("ou", 0.75)])
def test_noise_is_centred_and_drawn_for_each_environment_and_dimension(noise, kept):
    theta = {"noise_theta": 0.25} if noise == "ou" else {}
    source = find("ddpg")("Aim-v0", noise=noise, noise_sigma=0.2, num_envs=2, **theta).noise
    draws = np.array([source.draw().ravel() for _ in range(20_000)])
    assert_allclose(draws.mean(axis=0), 0, atol=0.02)
    assert_allclose(np.cov(draws.T), np.eye(4) * 0.04 / (1 - kept**2), atol=0.006)
    assert np.corrcoef(draws[1:, 0], draws[:-1, 0])[0, 1] == pytest.approx(kept, abs=0.03)
    source.reset(1)
    assert source.state()["x"].all(axis=1).tolist() == [True, False]


@pytest.mark.parametrize("env", ["Hopper-v5", "HalfCheetah-v5"])
def test_mujoco_trains_and_resumes_mid_episode(env):
    pytest.importorskip("mujoco")
    first, second = (
        find("sac")(env, update_start=20, batch_size=8, evaluate_interval=0) for _ in range(2)
    )
    first.train(45, quiet=True)
    second.builder.parts.load_state(first.state())
    for agent in (first, second):
        agent.train(60, quiet=True)
    assert first.config.preset == "mujoco"
    np.testing.assert_equal(first.state(), second.state())
