"""XQC's losses on worked numbers, its unit weights, and the scale of its rewards."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_softmax
from short_runs import short
from worked import SAMPLE, agent_with

import twinrl
from twinrl import kit
from twinrl.algorithms import find

#: The action is all but 0, with a log standard deviation of -10.
CERTAIN = {"actor/unit_output/bias": [0, 0, -20, -20]}
COLD = {"temperature": 1e-12, "learn_temperature": False}
BATCH = {name: [value, value] for name, value in SAMPLE.items()}


def with_three_atoms(backend, parameters, **settings):
    """They are -5, 0 and 5."""
    return agent_with("xqc", "Aim-v0", backend, parameters, num_atoms=3, batch_size=2, **settings)


def chances(**critics):
    return {f"{name}/unit_output/bias": np.log(x) for name, x in critics.items()}


@pytest.mark.parametrize("lower", [1, 2])
def test_the_target_is_the_distribution_of_the_critic_with_the_lower_mean(backend, lower):
    first, second = np.array([0.2, 0.3, 0.5]), np.array([0.1, 0.8, 0.1])
    targets = {
        f"target_critic{lower}": [0.5, 0.3, 0.2],
        f"target_critic{3 - lower}": [0.6, 1e-9, 0.4],
    }
    parameters = CERTAIN | chances(critic1=first, critic2=second, **targets)
    agent = with_three_atoms(backend, parameters, **COLD)
    loss = agent.update(BATCH, lr=0)["loss"]
    # A reward of 1 and a discount of 1/2 move the atoms to -1.5, 1 and 3.5.
    target = [0.5, 0.3, 0.2] @ np.array([[0.3, 0.7, 0], [0, 0.8, 0.2], [0, 0.3, 0.7]])
    assert_allclose(loss, -target @ (np.log(first) + np.log(second)) / 2, rtol=1e-5)
    gradients = agent.update.gradients()
    assert_allclose(gradients["critic1/unit_output/bias"], (first - target) / 2, atol=1e-6)
    assert_allclose(agent.learner.updates["actor"]({"obs": [[1], [2]]}, lr=0)["loss"], 0, atol=1e-5)
    assert_allclose(agent.state_values([1]), min(first @ [-5, 0, 5], 0), atol=1e-5)


def test_online_and_target_critics_normalise_both_ends_of_a_step_together(backend):
    parameters = dict(CERTAIN)
    for critic in ("critic1", "critic2", "target_critic1", "target_critic2"):
        parameters[f"{critic}/unit_fc1/weight"] = [[1], [0], [0]]
        parameters[f"{critic}/unit_fc1_batch_norm/scale"] = 1
        parameters[f"{critic}/unit_fc1_batch_norm/bias"] = 2
        parameters[f"{critic}/unit_output/weight"] = [[0, 0, 1]]
    agent = with_three_atoms(backend, parameters, critic_hidden=(1,), **COLD)
    loss = agent.update(BATCH | {"reward": [0, 0], "discount": [1, 1]}, lr=0)["loss"]
    # The observations 1, 1, 6 and 6 have the mean 3.5 and the variance 6.25.
    z = 2.5 / np.sqrt(6.25 + 1e-3)
    target = np.exp(log_softmax([0, 0, 2 + z]))
    assert_allclose(loss, -target @ log_softmax([0, 0, 2 - z]), rtol=1e-5)
    assert_allclose(agent.critics[0].state()["unit_fc1_batch_norm/mean"], 0.035, rtol=1e-5)


def test_the_entropy_shifts_the_atoms_and_aims_at_half_the_dimensions(backend):
    middle = [1e-12, 1, 1e-12]
    parameters = CERTAIN | chances(target_critic1=middle, target_critic2=middle)
    settings = {"num_atoms": 3, "batch_size": 4096, "temperature": 0.1}
    agent = agent_with("xqc", "Aim-v0", backend, parameters, **settings)
    batch = {name: [value] * 4096 for name, value in (SAMPLE | {"reward": 0}).items()}
    agent.update(batch, lr=0)
    entropy = 2 * (-10 + np.log(2 * np.pi * np.e) / 2)
    # That far below 0, the middle atom gives a share of its chance to the lowest.
    share = -0.5 * 0.1 * entropy / 5
    target = 1 / 3 - 2 * agent.update.gradients()["critic1/unit_output/bias"]
    assert_allclose(target, [share, 1 - share, 0], atol=1e-3)
    logged = agent.learner.updates["actor"]({"obs": batch["obs"]}, lr=0)
    assert_allclose(logged["temperature_loss"], np.log(0.1) * (logged["entropy"] + 1), rtol=1e-5)


def test_every_unit_keeps_weights_of_length_one(backend_name):
    agent = find("xqc")(**short("xqc", backend=backend_name, lr=0.05))

    def unit_weights():
        states = [network.state() for network in (agent.actor, *agent.critics)]
        weights = [x for state in states for key, x in state.items() if key.endswith("weight")]
        assert len(weights) == 9
        assert_allclose(np.concatenate([np.linalg.norm(x, axis=0) for x in weights]), 1, rtol=1e-5)
        return weights

    first = unit_weights()
    agent.train(quiet=True)
    assert all(abs(x - y).max() > 0.01 for x, y in zip(first, unit_weights(), strict=True))


@pytest.mark.parametrize("terminates", [True, False])
def test_rewards_are_scaled_so_that_the_atoms_cover_the_returns(terminates):
    scaler = kit.ReplayRewardScaler(num_envs=2, gamma=0.5, limit=1.5)
    ends = np.array([0, 0, 1, 0, 0], bool)
    steps = {"env": np.array([0, 1, 0, 1, 0]), "reward": np.float32([4, 2, 4, -4, 4])}
    steps |= {"last": ends, "terminal": ends & terminates}
    unread = ("obs", "mask", "action", "next_obs", "next_mask", "first", "infos", "episodes")
    scaler.watch(kit.Steps(**steps, **dict.fromkeys(unread)))
    # The sums are 4, 2, 6, -3 and 4. Past a time limit, a value would go on from 6 to 7.
    assert_allclose(scaler.scale, (6 if terminates else 7) / 1.5)
    wide = kit.ReplayRewardScaler(num_envs=2, gamma=0.5, limit=5)
    wide.watch(kit.Steps(**steps, **dict.fromkeys(unread)))
    scaled = wide.prepare({"reward": np.float32([1])})["reward"]
    assert_allclose(scaled, 1 / np.std([4, 2, 6, -3, 4]), rtol=1e-5)


def test_values_are_in_the_tasks_units_also_once_loaded():
    agent = find("xqc")(**short("xqc"))
    agent.train(logdir="run", quiet=True)
    obs, scale = np.float32([[1, 0, 0]]), agent.learner.reward_scaler.scale
    in_atoms = agent.values_of(obs, None)
    assert scale > 5
    assert_allclose(agent.state_values(obs), scale * in_atoms, rtol=1e-5)
    assert_allclose(twinrl.load("run").state_values(obs), scale * in_atoms, rtol=1e-5)
