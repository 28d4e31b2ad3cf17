"""Sampling, probabilities and state values, for one observation or a vector environment's batch."""

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from user_envs import CameraAndSwitch, Coin, quick, trained

import twinrl as package
from twinrl.errors import UsageError


@pytest.mark.parametrize("name", ["dqn", "ppo"])
@pytest.mark.parametrize("make", [lambda: gym.make("Blackjack-v1"), CameraAndSwitch, Coin])
def test_a_vector_environments_batch_gives_what_its_rows_give(name, make):
    agent, envs = trained(name, make, 64, lr=0.01), gym.vector.SyncVectorEnv([make] * 3)
    batch, _ = envs.reset(seed=0)
    rows = list(gym.vector.utils.iterate(envs.observation_space, batch))
    for ask in (agent.act, agent.action_probabilities, agent.state_values):
        assert len(ask(batch)) == 3
        assert_allclose(ask(batch), [ask(row) for row in rows], rtol=1e-4, atol=1e-6)
        assert_equal(ask(batch), ask(rows))


def test_parts_of_unequal_length_are_refused():
    with pytest.raises(UsageError, match=r"observation\[1\] has shape \(2,\)"):
        quick("dqn", "Blackjack-v1").act(([4, 5, 6], [1, 2], [0, 0, 0]))


@pytest.mark.parametrize("name", ["dqn", "pqn", "ppo"])
def test_samples_follow_the_probabilities_and_the_mask(name, backend_name):
    settings = {"lr": 0.01, "backend": backend_name} | (
        {} if name == "ppo" else {"final_epsilon": 0.4}
    )
    agent, mask = trained(name, "Masked-v0", 64, **settings), [1, 0, 1]
    probabilities = agent.action_probabilities([1], mask)
    samples = agent.act(np.ones((4000, 1)), [mask] * 4000, sample=True)
    assert_allclose(np.bincount(samples) / 4000, probabilities, atol=0.03)
    assert (probabilities[1], probabilities.argmax()) == (0, agent.act([1], mask))
    assert 0.05 < probabilities[[0, 2]].min() < 0.45


@pytest.mark.parametrize("name", ["ppo", "sac"])
def test_continuous_samples_spread_around_the_best_action_and_leave_training_alone(name):
    agent = trained(name, "Aim-v0", 40)
    before = agent.state()
    samples = agent.act(np.zeros((4000, 1)), sample=True)
    assert_allclose(np.median(samples[:, 0]), agent.act([0])[0], atol=0.05)
    assert samples[:, 0].std() > 0.1
    assert_equal(agent.state(), before)
    with pytest.raises(UsageError, match="continuous actions, which have no probabilities"):
        agent.action_probabilities([0])


def test_a_deterministic_policy_refuses_to_sample():
    with pytest.raises(UsageError, match="td3 is deterministic"):
        quick("td3", "Aim-v0").act([0], sample=True)


class Salary(Coin):
    """Pays 10 a step whatever is done, so at a discount of 0.5 every state is worth 20."""

    def __init__(self, continuous):
        self.action_space = gym.spaces.Box(-1, 1, (1,)) if continuous else Coin.action_space

    def pay(self, action):
        return 10


@pytest.mark.parametrize("name", ["dqn", "ppo", "td3"])
def test_state_values_are_discounted_returns_also_after_loading(name, backend_name):
    own = {"ppo": {"epochs": 8}, "dqn": {"target_update_interval": 20}, "td3": {"tau": 0.2}}[name]
    settings = {"gamma": 0.5, "lr": 0.02, "backend": backend_name} | own
    agent = trained(name, Salary(name == "td3"), 1000, "run", **settings)
    assert_allclose(agent.state_values(np.eye(2)), 20, rtol=0.1)
    assert_allclose(package.load("run").state_values([1, 0]), agent.state_values([1, 0]), rtol=1e-5)


def test_a_final_step_is_for_one_call_and_a_call_with_nothing_to_do_says_so(caplog):
    agent = quick("dqn", Coin, final_step=50)
    agent.train(20, quiet=True)
    assert not caplog.text
    agent.train(20, quiet=True)
    assert "For 20 more steps, call train(agent.step + 20)" in caplog.text
    agent.train(quiet=True)
    assert agent.step == agent.config.final_step == 50


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("dqn", {"convs": (8, 5, 3)}, "--convs has no effect on CartPole-v1"),
        ("dqn", {"network": "toy_envs:one_layer", "hidden": [3]}, "--hidden has no effect with"),
        ("dqn", {"priority_exponent": 0.1}, "has no effect without --prioritized"),
        ("dqn", {"rmsprop_decay": 0.1}, "has no effect with --optimizer adam"),
        ("dqn", {"workers": 2}, "--workers 2 needs as many environments"),
        ("ppo", {"log_std": -1}, "--log-std has no effect"),
    ],
)
def test_a_setting_without_effect_is_refused(name, settings, message):
    with pytest.raises(UsageError, match=message):
        package.algorithms.find(name)("CartPole-v1", **settings)


def test_one_that_counts_or_only_repeats_its_default_is_taken():
    settings = {"priority_exponent": 0.1, "prioritized": True, "noisy_sigma": 0.5}
    assert package.algorithms.find("dqn")("CartPole-v1", **settings).config.prioritized
