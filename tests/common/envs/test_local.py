import itertools

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_equal
from step_rows import rows_of

from twinrl.common.envs.catalog import EnvironmentConfig, find_env_spec
from twinrl.common.envs.opening import open_for_training

COUNT, ROUNDS = 5, 60


def plain_play(name, actions):
    """The same steps from Gymnasium alone, with episodes seeded 0, 1, 2 and so on."""
    envs, seeds = [gym.make(name, max_episode_steps=20) for _ in range(COUNT)], itertools.count()
    seen = [env.reset(seed=next(seeds)) for env in envs]
    for row in actions:
        for number, env in enumerate(envs):
            before = seen[number]
            obs, reward, terminated, truncated, info = env.step(int(row[number]))
            last = terminated or truncated
            seen[number] = env.reset(seed=next(seeds)) if last else (obs, info)
            yield number, before, reward, (obs, info), terminated, last


@pytest.mark.parametrize("name", ["CartPole-v1", "Taxi-v4"])
def test_rounds_cut_anywhere_give_gymnasiums_steps_and_later_rounds_leave_them_alone(name):
    rng = np.random.default_rng(0)
    actions = rng.integers(2, size=(ROUNDS, COUNT))
    config = EnvironmentConfig(env=name, env_kwargs={"max_episode_steps": 20}, num_envs=COUNT)
    env_spec = find_env_spec(config)
    envs = open_for_training(env_spec, config, itertools.count().__next__)
    envs.start()
    received = []
    for row in actions:
        envs.send(row)
        while len(envs.pending):
            received.append(envs.receive(rng.integers(1, COUNT + 3)))

    def encoded(obs, info):
        return env_spec.observations.encode(obs), env_spec.actions.legal(info.get("action_mask"))

    rows = [step for steps in received for step in rows_of(steps)]
    assert any(step.last for step in rows)
    for step, plain in zip(rows, plain_play(name, actions), strict=True):
        env, before, reward, after, terminal, last = plain
        assert (step.env, step.reward, step.terminal, step.last) == (env, reward, terminal, last)
        assert_equal((step.obs, step.mask), encoded(*before))
        assert_equal((step.next_obs, step.next_mask), encoded(*after))
