from pathlib import Path

import numpy as np
import pytest
from short_runs import short
from watching import logged

import twinrl as package
from twinrl.algorithms import ALGORITHMS, find
from twinrl.algorithms.ppo import PPO
from twinrl.common.core.actions import random_legal
from twinrl.common.core.clock import LearningRate
from twinrl.common.learners.replay import OffPolicyConfig
from twinrl.common.policies.greedy import EpsilonConfig, epsilon_greedy
from twinrl.common.runs.metrics import read_metrics


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ("linear", [1, 0.55, 0.1, 0.1]),
        ("multiplicative", [1, 0.5, 0.25, 0.1]),
        ("constant", [1] * 4),
    ],
)
def test_epsilon(schedule, expected):
    config = EpsilonConfig(epsilon_schedule=schedule, schedule_duration=100, epsilon_decay=0.5)
    moments = [(0, 0), (50, 1), (100, 2), (10**9, 10**9)]
    assert [config.epsilon_at(*moment) for moment in moments] == pytest.approx(expected)


def test_epsilon_never_rises():
    assert EpsilonConfig(epsilon=0.01, final_epsilon=0.1).epsilon_at(10**9, 0) == 0.01


@pytest.mark.parametrize("name", ["dqn", "bootstrapped_dqn"])
@pytest.mark.parametrize(
    ("episode", "waited"),
    [
        ({"lengths": [9], "rewards": [-1], "ending": "terminated"}, 8),
        ({"lengths": [9], "rewards": [0, 0, 0, 1]}, 3),
        ({"lengths": [9], "rewards": [-1]}, 20),
    ],
)
def test_epsilon_waits_for_something_to_learn_from(name, episode, waited):
    settings = {"env": "Counter-v0", "env_kwargs": episode, "num_envs": 1, "log_interval": 1}
    settings |= {"epsilon_wait": 20, "schedule_duration": 10, "final_epsilon": 0}
    find(name)(**short(name, **settings)).train(5, logdir="run", quiet=True)
    package.resume("run", final_step=35, quiet=True)
    epsilons = [x["epsilon"] for x in read_metrics(Path("run")) if "epsilon" in x]
    assert epsilons == pytest.approx(np.clip(1 - (np.arange(35) - waited) / 10, 0, 1))


def test_learning_rate():
    assert [LearningRate(0.4, 0.25, 10).at(step) for step in (0, 5, 20)] == pytest.approx(
        [0.4, 0.25, 0.1]
    )


def test_exploration_draws_only_legal_actions_at_the_rate_epsilon():
    rng, values, mask = np.random.default_rng(0), np.array([100, 1, 2, 3]), np.arange(4) > 0
    actions = epsilon_greedy(lambda: values, np.tile(mask, (5000, 1)), 0.3, rng)
    assert 0 not in actions
    assert np.bincount(actions)[1:] / 5000 == pytest.approx([0.1, 0.1, 0.8], abs=0.02)


def test_a_batch_of_random_actions_is_what_drawing_them_one_by_one_gives():
    masks = np.random.default_rng(0).random((200, 5)) < 0.4
    masks[:, 3] = True
    rng = np.random.default_rng(1)
    expected = [np.flatnonzero(mask)[rng.integers(mask.sum())] for mask in masks]
    assert random_legal(masks, np.random.default_rng(1)).tolist() == expected


@pytest.mark.parametrize("start", [0, 1, 8, 9])
def test_updates_come_at_each_multiple_of_the_interval_from_the_start(start):
    settings = {"update_start": start, "update_interval": 4, "batch_size": 1, "n_step": 1}
    agent = find("dqn")(**short("dqn", log_interval=1, final_step=20, **settings))
    assert list(logged(agent, "loss")) == [x for x in range(4, 21, 4) if x >= start]


def test_beta_rises_to_one():
    config = OffPolicyConfig(importance_exponent=0.4, importance_duration=10)
    assert [config.beta_at(step) for step in (0, 5, 20)] == pytest.approx([0.4, 0.7, 1])


@pytest.mark.parametrize("name", ALGORITHMS)
def test_in_every_preset_the_rate_falls_over_the_whole_run(name):
    for preset, settings in find(name).presets.items():
        config = find(name).config_type(**settings)
        assert config.final_lr_scale == 1 or config.lr_duration == config.final_step, preset


@pytest.mark.parametrize(
    ("settings", "duration"),
    [
        ({}, 1_000_000),
        ({"final_step": 1000}, 1_000_000),
        ({"final_step": 3e6}, 3_000_000),
        ({"final_step": 3e6, "lr_duration": 500, "final_lr_scale": 0.1}, 500),
    ],
)
def test_a_longer_run_stretches_the_fall_unless_its_duration_is_given(settings, duration):
    settings = {"preset": "mujoco", "episodes": 1, "evaluate_interval": 0} | settings
    assert PPO("Aim-v0", **settings).config.lr_duration == duration
    final_step = settings.pop("final_step", None)
    agent = PPO("Aim-v0", **settings)
    agent.train(final_step, logdir="run", quiet=True)
    assert package.load("run").config.lr_duration == duration


@pytest.mark.parametrize("name", ["dqn", "lookahead", "pqn", "ppo", "sac"])
def test_the_logged_rate_follows_the_schedule(name):
    settings = short(name, lr=0.01, final_lr_scale=0, lr_duration=100, log_interval=1)
    rates = logged(find(name)(**settings), "lr")
    assert len(rates) > 2
    assert rates == pytest.approx({step: 0.01 - step / 10_000 for step in rates})


def test_going_on_at_a_rate_of_zero_is_refused_and_has_a_remedy(twinrl):
    settings = short("ppo", final_lr_scale=0, lr_duration=36, final_step=36)
    PPO(**settings).train(logdir="run", quiet=True)
    assert "the learning rate is 0 from step 36 on" in twinrl("resume run --final-step 54").err
    before = package.load("run").actor.state()
    assert "rate is 0" not in twinrl("resume run --final-step 72 --lr-duration 100").out
    assert (package.load("run").actor.state()["output/bias"] != before["output/bias"]).all()


def test_a_sweep_refuses_a_rate_of_zero(twinrl, tmp_path):
    flags = "flags = { final_lr_scale = 0, lr_duration = 10 }"
    (tmp_path / "runs.toml").write_text(f'algorithms = "ppo"\nenvs = "CartPole-v1"\n{flags}')
    assert "the learning rate is 0 from step 10 on" in twinrl("sweep runs.toml --dry-run").err
