"""Actor-critic losses on numbers that can be checked by hand. No network has a hidden layer."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from worked import SAMPLE, agent_with, step

from twinrl.backends import Function, Spec
from twinrl.common.nets.distributions import Gaussian

LN2, LN3 = np.log(2), np.log(3)


def policy_step(name, backend, old_probability, advantage, **settings):
    """The policy is (1/4, 3/4) beside an illegal action, and took the second. Its value is 2."""
    parameters = {"actor/output/bias": [0, LN3, 50], "critic/output/bias": 2}
    agent = agent_with(name, "Masked-v0", backend, parameters, **{"entropy_weight": 0} | settings)
    sample = {"obs": [1], "mask": [True, True, False], "action": 1, "target": 5}
    return step(agent.update, **sample, old_log_prob=np.log(old_probability), advantage=advantage)


def test_a2c(backend):
    outputs, gradients = policy_step("a2c", backend, 0.1, 2, value_weight=0.5, entropy_weight=0.1)
    entropy = 2 * LN2 - 0.75 * LN3
    assert_allclose(outputs["entropy"], entropy, rtol=1e-5)
    assert_allclose(outputs["loss"], -2 * np.log(0.75) + 0.5 * 9 - 0.1 * entropy, rtol=1e-5)
    # The entropy's slope in the second logit is -(3/16)·ln 3.
    slope = -2 * 0.25 + 0.1 * 3 / 16 * LN3
    assert_allclose(gradients["actor/output/bias"], [-slope, slope, 0], atol=1e-6)
    assert_allclose(gradients["critic/output/bias"], [-3], rtol=1e-5)


@pytest.mark.parametrize(
    ("ratio", "advantage", "loss", "learns"),
    [
        (1.1, 2, -2.2, True),
        (1.5, 2, -2.4, False),
        (1.5, -2, 3.0, True),
        (0.76, 2, -1.52, True),
        (0.76, -2, 1.6, False),
    ],
)
def test_ppo_clips_only_what_would_gain(backend, ratio, advantage, loss, learns):
    outputs, gradients = policy_step("ppo", backend, 0.75 / ratio, advantage, value_weight=0)
    assert_allclose(outputs["loss"], loss, rtol=1e-5)
    slope = -ratio * advantage * 0.25 * learns
    assert_allclose(gradients["actor/output/bias"], [-slope, slope, 0], atol=1e-6)


def test_a_continuous_policy(backend):
    parameters = {"actor/output/bias": [1, 0], "spread/log_std": [LN2, 0]}
    agent = agent_with("a2c", "Aim-v0", backend, parameters, entropy_weight=0.5)
    outputs, gradients = step(
        agent.update, obs=[0], mask=[True] * 2, action=[5, 0], old_log_prob=0, advantage=3, target=0
    )
    policy = stats.norm([1, 0], [2, 1])
    expected = -3 * policy.logpdf([5, 0]).sum() - 0.5 * policy.entropy().sum()
    assert_allclose(outputs["loss"], expected, rtol=1e-5)
    # With z = (2, 0), the log-density's slopes are z / std and z² - 1.
    assert_allclose(gradients["actor/output/bias"], [-3, 0], atol=1e-5)
    assert_allclose(gradients["spread/log_std"], [[-9.5, 2.5]], atol=1e-5)


def test_the_magnet_pulls_by_the_kl_divergence_and_the_entropy_falls(backend):
    settings = {"magnet_weight": 2, "entropy_weight": 0.1, "final_entropy_scale": 0.5}
    parameters = {"actor/output/bias": [0, LN3, 50], "target_actor/output/bias": [0, 0, -50]}
    agent = agent_with("a2c", "Masked-v0", backend, parameters, **settings)
    sample = {"obs": [1], "mask": [True, True, False], "action": 1, "old_log_prob": 0}
    outputs, gradients = step(agent.update, **sample, target=0, advantage=0, entropy_scale=0.6)
    policy = [0.25, 0.75]
    expected = 2 * stats.entropy(policy, [0.5, 0.5]) - 0.06 * stats.entropy(policy)
    assert_allclose(outputs["loss"], expected, rtol=1e-5)
    slope = 2.06 * 3 / 16 * LN3
    assert_allclose(gradients["actor/output/bias"], [-slope, slope, 0], atol=1e-6)


def test_the_magnet_of_a_continuous_policy(backend):
    parameters = {"actor/output/bias": [1, 0], "spread/log_std": [LN2, 0]}
    parameters |= {"target_spread/log_std": [0, LN3]}
    agent = agent_with("a2c", "Aim-v0", backend, parameters, magnet_weight=1)
    outputs, _ = step(
        agent.update, obs=[0], mask=[True] * 2, action=[0, 0], old_log_prob=0, advantage=0, target=0
    )
    pairs = (stats.norm(1, 2), stats.norm(0, 1)), (stats.norm(0, 1), stats.norm(0, 3))
    expected = sum(-own.entropy() - own.expect(magnet.logpdf) for own, magnet in pairs)
    assert_allclose(outputs["loss"], expected, rtol=1e-5)


def test_pqn(backend):
    agent = agent_with("pqn", "Masked-v0", backend, {"q_func/output/bias": [50, 2, 50]})
    outputs, gradients = step(agent.update, obs=[1], action=1, target=5)
    assert_allclose(outputs["loss"], 4.5)
    assert_allclose(gradients["q_func/output/bias"], [0, -3, 0])


#: A critic's inputs are the observation and the action's two dimensions.
CRITICS = {
    "critic1/output/weight": [[0], [2], [0]],
    "critic2/output/bias": 7,
    "target_critic1/output/weight": [[1], [4], [0]],
    "target_critic2/output/bias": 3,
    "actor/output/bias": np.arctanh(0.6),
    "target_actor/output/bias": np.arctanh(0.5),
}


def test_ddpg(backend):
    agent = agent_with("ddpg", "Aim-v0", backend, CRITICS)
    outputs, gradients = step(agent.update, **SAMPLE)
    # The target is 1 + (6 + 4·0.5) / 2 = 5, against a value of 1.
    assert_allclose(outputs["loss"], 16, rtol=1e-5)
    assert gradients.keys() == {"critic1/output/weight", "critic1/output/bias"}
    assert_allclose(gradients["critic1/output/weight"], [[-8], [-4], [0]], rtol=1e-5)
    outputs, gradients = step(agent.learner.updates["actor"], obs=[1])
    assert_allclose(outputs["loss"], -1.2, rtol=1e-5)
    assert gradients.keys() == {"actor/output/weight", "actor/output/bias"}
    assert_allclose(gradients["actor/output/bias"], [-2 * (1 - 0.6**2), 0], rtol=1e-5)


def test_td3_takes_the_lower_critic(backend):
    outputs, gradients = step(agent_with("td3", "Aim-v0", backend, CRITICS).update, **SAMPLE)
    # The target is 1 + 3 / 2, against values of 1 and 7.
    assert_allclose(outputs["loss"], (1.5**2 + 4.5**2) / 2, rtol=1e-5)
    assert_allclose([gradients[f"critic{k}/output/bias"][0] for k in "12"], [-1.5, 4.5], rtol=1e-5)


def test_td3_clips_the_noise_and_then_the_action(backend):
    parameters = CRITICS | {"target_critic2/output/bias": 50}
    agent = agent_with("td3", "Aim-v0", backend, parameters, target_noise=9, target_noise_clip=0.75)
    values = agent.compile(agent.next_value, agent.generator("noise"))(obs=np.zeros((200, 1)))
    assert_allclose([values.min(), values.max()], [4 * -0.25, 4 * 1], rtol=1e-5)


def test_td3_moves_its_actor_and_targets_at_every_second_update():
    agent = agent_with(
        "td3", "Aim-v0", "torch", {"critic1/output/bias": 8}, update_start=1, tau=0.5
    )
    targets = []
    for final_step in (1, 2, 3):
        agent.train(final_step, quiet=True)
        targets.append(agent.target_critics[0].state()["output/bias"][0])
    assert (agent.update.count, agent.learner.updates["actor"].count) == (3, 1)
    assert_allclose(targets, [0, 4, 4], atol=0.01)


@pytest.mark.parametrize("learnt", [True, False])
def test_sac(backend, learnt):
    parameters = CRITICS | {"actor/output/bias": [0.3, -0.2, -LN2, 0]}
    settings = {"temperature": 0.25, "learn_temperature": learnt}
    agent = agent_with("sac", "Aim-v0", backend, parameters, **settings)

    def foreseen_sample():
        twin = np.random.default_rng()
        twin.bit_generator.state = agent.generator("noise").bit_generator.state
        x = [0.3, -0.2] + [0.5, 1] * twin.standard_normal(2, np.float32)
        density = stats.norm([0.3, -0.2], [0.5, 1]).pdf(x) / (1 - np.tanh(x) ** 2)
        return np.tanh(x), np.log(density).sum()

    action, log_prob = foreseen_sample()
    target = 1 + 0.5 * (min(6 + 4 * action[0], 3) - 0.25 * log_prob)
    outputs, _ = step(agent.update, **SAMPLE)
    assert_allclose(outputs["loss"], ((1 - target) ** 2 + (7 - target) ** 2) / 2, rtol=1e-5)

    action, log_prob = foreseen_sample()
    outputs, gradients = step(agent.learner.updates["actor"], obs=[1])
    assert_allclose(outputs["entropy"], -log_prob, rtol=1e-4)
    # Through the sample: the log-probability's slope in the mean is 2·action.
    slopes = 0.25 * 2 * action - [2 * (1 - action[0] ** 2), 0]
    assert_allclose(gradients["actor/output/bias"][:2], slopes, rtol=1e-4)
    if learnt:
        # The target entropy is -2. Above it, the temperature falls.
        assert_allclose(gradients["temperature/log"], [-log_prob + 2], rtol=1e-4)
        assert_allclose(outputs["actor_loss"], 0.25 * log_prob - 2 * action[0], rtol=1e-4)
        assert_allclose(outputs["temperature_loss"], np.log(0.25) * (2 - log_prob), rtol=1e-4)
    else:
        assert_allclose(outputs["loss"], 0.25 * log_prob - 2 * action[0], rtol=1e-4)
        assert "temperature/log" not in gradients


def test_a_saturated_squashed_sample_keeps_its_log_probability(backend):
    def log_prob(mean):
        return Gaussian(mean, 0 * mean).squashed_sample()[1]

    found = Function(backend, log_prob, {"mean": Spec((1, 1))}, np.random.default_rng(0))(
        mean=[[99]]
    )
    noise = np.random.default_rng(0).standard_normal(dtype=np.float32)
    assert_allclose(found, stats.norm.logpdf(noise) + 2 * (99 + noise) - 2 * LN2, rtol=1e-5)
