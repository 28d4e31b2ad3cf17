"""SAC on discrete actions, on worked numbers. test_contract.py has the rest."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from worked import agent_with, step

from twinrl.algorithms.sac import SAC
from twinrl.errors import UsageError

DECOY = 50
LEGAL, ALL = [True, True, False], [True] * 3
#: Beside an illegal action the policy is (1/4, 3/4).
ENTROPY = -(np.log(0.25) / 4 + np.log(0.75) * 3 / 4)
PARAMETERS = {
    "actor/output/bias": [0, np.log(3), DECOY],
    "critic1/output/bias": [2, 9, DECOY],
    "critic2/output/bias": [5, 6, DECOY],
    "target_critic1/output/bias": [4, 20, DECOY],
    "target_critic2/output/bias": [12, 8, DECOY],
}


def sac(backend, **settings):
    settings = {"temperature": 0.5, "bound_values": False} | settings
    return agent_with("sac", "Masked-v0", backend, PARAMETERS, **settings)


def test_the_target_is_the_policys_mean_of_the_lower_critic_over_the_next_legal_actions(backend):
    sample = {"obs": [1], "next_obs": [1], "action": 1, "reward": 1, "discount": 0.5}
    outputs, _ = step(sac(backend).update, **sample, mask=ALL, next_mask=LEGAL)
    target = 1 + 0.5 * (4 / 4 + 8 * 3 / 4 + 0.5 * ENTROPY)
    assert_allclose(outputs["loss"], ((9 - target) ** 2 + (6 - target) ** 2) / 2, rtol=1e-5)
    outputs, _ = step(sac(backend, huber_delta=2).update, **sample, mask=ALL, next_mask=LEGAL)
    assert_allclose(outputs["loss"], 2 * (9 - target - 1) + (6 - target) ** 2 / 2, rtol=1e-5)


@pytest.mark.parametrize(
    ("settings", "target"),
    [
        ({"target_entropy_scale": 0.5}, np.log(2) / 2),
        ({"target_entropy": 0.1}, 0.1),
        ({"target_entropy": 1}, 0.999 * np.log(2)),
    ],
)
def test_the_actor_and_the_temperature(backend, settings, target):
    outputs, gradients = step(
        sac(backend, **settings).learner.updates["actor"], obs=[1], mask=LEGAL
    )
    assert_allclose(outputs["actor_loss"], -(2 / 4 + 6 * 3 / 4 + 0.5 * ENTROPY), rtol=1e-5)
    assert_allclose(gradients["temperature/log"], [ENTROPY - target], rtol=1e-4)
    slope = 3 / 16 * (6 - 2 - 0.5 * np.log(3))
    assert_allclose(gradients["actor/output/bias"], [slope, -slope, 0], rtol=1e-4)


def test_the_next_value_is_at_most_the_best_reward_for_ever(backend):
    agent = sac(backend, bound_values=True, gamma=0.5, n_step=1)
    sample = {"obs": [1], "next_obs": [1], "action": 1, "reward": 3, "discount": 0.5}
    outputs, _ = step(agent.update, **sample, mask=ALL, next_mask=LEGAL)
    target = 3 + 0.5 * 6
    assert_allclose(outputs["loss"], ((9 - target) ** 2 + (6 - target) ** 2) / 2, rtol=1e-5)


def test_its_answers(backend):
    agent = sac(backend)
    assert_allclose(agent.action_probabilities([1], LEGAL), [0.25, 0.75, 0], rtol=1e-5)
    assert [agent.state_values([1], mask) for mask in (LEGAL, [1, 0, 0])] == [6, 2]


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("CartPole-v1", {"target_entropy": -1}, "between 0 and 0.693"),
        ("CartPole-v1", {"noise_correlation": 0.5}, "no continuous actions"),
        (
            "CartPole-v1",
            {"target_entropy": 0.1, "target_entropy_scale": 0.9},
            "with --target-entropy",
        ),
        ("Pendulum-v1", {"target_entropy_scale": 0.9}, "has continuous actions"),
    ],
)
def test_what_cannot_work_is_refused(env, settings, message):
    with pytest.raises(UsageError, match=message):
        SAC(env, **settings)
