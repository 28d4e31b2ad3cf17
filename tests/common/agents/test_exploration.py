"""Exploration that lasts: streaks of one random action, and correlated noise."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_equal
from short_runs import PENDULUM, short
from watching import whole_rollout

import twinrl
from twinrl import kit
from twinrl.algorithms import find
from twinrl.common.policies.exploration import innovations
from twinrl.common.policies.greedy import Streaks


def test_a_streak_lasts_n_steps_with_a_chance_that_falls_as_n_squared():
    streaks, masks = Streaks(20_000, 4, np.random.default_rng(0)), np.ones((20_000, 3), bool)
    # Action 0 is the greedy one, and only the first step explores.
    best = np.zeros(20_000, np.int64)
    actions = np.array([streaks.choose(lambda: best, masks, x) for x in (1, 0, 0, 0, 0, 0)])
    lengths = (actions > 0).sum(axis=0)
    assert_equal(actions, actions[0] * (np.arange(6)[:, None] < lengths))
    chances = 6 / np.pi**2 / np.arange(1, 4) ** 2
    found = np.bincount(lengths)[1:] / np.count_nonzero(lengths)
    assert found == pytest.approx([*chances, 1 - chances.sum()], abs=0.015)


def test_a_streak_ends_where_its_action_is_illegal():
    rng = np.random.default_rng(0)
    streaks = Streaks(50, 100, rng)
    for _ in range(40):
        masks = np.eye(3, dtype=bool)[rng.integers(3, size=50)] | (rng.random((50, 3)) < 0.5)
        first_legal = functools.partial(masks.argmax, axis=1)
        assert masks[np.arange(50), streaks.choose(first_legal, masks, 0.7)].all()


def actions_of(agent, steps):
    obs, mask = np.zeros((agent.config.num_envs, 3), np.float32), np.ones((500, 1), bool)
    inputs = obs, mask, agent.policy.initial_state(500), kit.Mode("explore")
    return np.hstack([agent.policy.act(*inputs).action for _ in range(steps)])[:, -2:]


@pytest.mark.parametrize("correlation", [0, 0.8])
def test_correlated_noise_leaves_each_steps_distribution_as_it_is(correlation):
    settings = {"env": "Pendulum-v1", "num_envs": 500, "noise_correlation": correlation}
    # At the observation 0, a new policy has the mean 0 and the spread 1.
    sampled = actions_of(find("ppo")(**settings), 30)
    squashed = np.arctanh(actions_of(find("sac")(**settings, update_start=0), 30))
    for noise in (sampled, squashed):
        assert noise.std() == pytest.approx(1, abs=0.1)
        assert np.corrcoef(noise.T)[0, 1] == pytest.approx(correlation, abs=0.1)
    warm_up = actions_of(find("sac")(**settings), 30)
    assert np.histogram(warm_up, 4, (-1, 1))[0] / 1000 == pytest.approx([0.25] * 4, abs=0.06)
    assert np.corrcoef(warm_up.T)[0, 1] == pytest.approx(correlation, abs=0.1)


def test_innovations_undo_the_correlation():
    # 0.6 of the noise is kept, and 0.8 of a new draw is added.
    noise = np.array([[1.0], [0.6 + 0.8 * 2], [0.6 * 2.2 - 0.8]])
    assert innovations(noise, 0.6)[:, 0] == pytest.approx([1, 2, -1])


def test_a_policy_gradient_learns_from_independent_noise(backend_name):
    settings = {"num_envs": 4, "rollout_steps": 2000, "noise_correlation": 0.8}
    agent = find("ppo")("Pendulum-v1", backend=backend_name, evaluate_interval=0, **settings)
    learnt_from = whole_rollout(agent, 1996)["action"].reshape(-1, 4)
    # A new policy's mean is all but 0, so an action is its noise.
    played = agent.learner.memory.columns["action"].reshape(-1, 4)
    for actions, expected in ((played, 0.8), (learnt_from, 0)):
        found = np.corrcoef(actions[1:].ravel(), actions[:-1].ravel())[0, 1]
        assert found == pytest.approx(expected, abs=0.07)
        assert actions.std() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("dqn", {"epsilon_streak": 20}),
        ("ppo", PENDULUM | {"noise_correlation": 0.9}),
        ("sac", {"noise_correlation": 0.9}),
    ],
)
def test_a_resume_is_exact(name, settings, backend_name):
    whole, part = (find(name)(**short(name, backend=backend_name, **settings)) for _ in range(2))
    whole.train(quiet=True)
    part.train(31, logdir="run", quiet=True)
    assert_equal(twinrl.resume("run", final_step=70, quiet=True).state(), whole.state())
