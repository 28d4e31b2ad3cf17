"""However an environment is brought, what is stored and logged is what it returned."""

import functools

import gymnasium as gym
import numpy as np
import pytest
from collecting import InThisProcess
from goal_envs import Line
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import NormalizeReward
from numpy.testing import assert_allclose, assert_equal
from scripted_envs import Scripted, doubled, script
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv
from step_rows import rows_given_to
from user_envs import Coin, quick, trained
from watching import values_in

from twinrl.common.distributed import remote
from twinrl.errors import UsageError


def in_vector(kind, mode):
    return lambda make: {"env": lambda: kind([make] * 3, autoreset_mode=mode)}


WAYS = {
    "single": lambda make: {"env": make},
    "copies": lambda make: {"env": make, "num_envs": 3},
    "workers": lambda make: {"env": make, "num_envs": 3, "workers": 1},
    "collectors": lambda make: {"env": make, "num_envs": 3, "collectors": 2},
    "VecEnv": lambda make: {"env": lambda: DummyVecEnv([make] * 3)},
    **{mode.value: in_vector(SyncVectorEnv, mode) for mode in AutoresetMode},
}


def rows_seen(**settings):
    """Each row that the learner is given, and the episodes that are logged."""
    with quick("dqn", **settings, update_start=10**6) as agent:
        rows, episodes = rows_given_to(agent), []
        agent.train(90, quiet=True, callbacks=[lambda event: episodes.extend(event.episodes)])
    return rows, episodes


@pytest.mark.parametrize("masks", ["method", "info"])
@pytest.mark.parametrize(("way", "seed"), [(way, seed) for seed, way in enumerate(WAYS)])
def test_every_step_is_what_the_environment_returned(way, seed, masks, monkeypatch):
    monkeypatch.setattr(remote, "RayHosts", InThisProcess)
    rows, logged = rows_seen(**WAYS[way](functools.partial(doubled, masks)), seed=seed)
    ended = []
    for row in rows:
        key, t = map(int, row.obs)
        now, later = script(key, t), script(key, t + 1)
        assert_equal(row.next_obs, [key, t + 1])
        assert row.reward == pytest.approx(2 * later.reward + 1)
        assert (row.first, row.terminal, row.last) == (t == 0, later.terminated, later.is_last)
        assert_equal(row.mask, now.mask)
        if not row.terminal:
            assert_equal(row.next_mask, later.mask)
        for info, moment in ((row.info, now), (row.next_info, later)):
            assert_equal({k: x for k, x in info.items() if k != "action_mask"}, moment.info)
        if row.last:
            score = sum(script(key, step).reward for step in range(1, t + 2))
            ended.append([score, t + 1, later.info["is_success"], later.info["statistics"]["t"]])
    assert (len(rows), {row.terminal for row in rows if row.last}) == (90, {True, False})
    assert_allclose([[x["return"], x["length"], x["success"], x["t"]] for x in logged], ended)


def test_a_mask_that_is_lost_in_another_process_is_refused_where_it_is_needed():
    settings = in_vector(AsyncVectorEnv, AutoresetMode.SAME_STEP)(Scripted)
    with pytest.raises(UsageError, match=r"time limit.*action mask.*info"):
        rows_seen(**settings)
    with trained("ppo", steps=64, **settings) as agent:
        assert agent.step == 64


def test_a_score_that_is_hidden_in_another_process_is_refused():
    for make in (functools.partial(doubled, "info"), lambda: NormalizeReward(Coin())):
        with pytest.raises(UsageError, match="beneath a reward wrapper in another process"):
            quick("ppo", **in_vector(AsyncVectorEnv, AutoresetMode.NEXT_STEP)(make))


def test_a_vector_environment_must_say_when_it_resets():
    class Silent(gym.vector.VectorEnv):
        num_envs = 2
        single_observation_space, single_action_space = Coin.observation_space, Coin.action_space

    # It writes its own mode into the metadata that every class inherits.
    gym.make_vec("ALE/Pong-v5", 1).close()
    with pytest.raises(UsageError, match=r'Silent does not say.*metadata = {"autoreset_mode"'):
        quick("dqn", Silent)


class Own(VecEnv):
    """Episodes of 3 steps that pay 1, with no terminal_observation."""

    def __init__(self, times_out):
        self.times_out = times_out
        super().__init__(2, Coin.observation_space, Coin.action_space)

    def reset(self):
        self.t = 0
        return np.zeros((2, 2), np.float32)

    def step_wait(self):
        self.t = (self.t + 1) % 3
        infos = [{"TimeLimit.truncated": self.times_out and self.t == 0}] * 2
        return np.zeros((2, 2), np.float32), np.ones(2), np.full(2, self.t == 0), infos

    def get_attr(self, name, indices=None):
        return [getattr(Coin, name)] * 2

    def nothing(self, *arguments): ...

    step_async = close = set_attr = env_method = env_is_wrapped = nothing


def test_a_vec_env_needs_a_last_observation_only_at_a_time_limit():
    history = quick("dqn", lambda: Own(False)).train(30, quiet=True)
    assert set(values_in(history, "episode_return")) == {3}
    with pytest.raises(UsageError, match=r'step 5.*info\["terminal_observation"\]'):
        trained("dqn", lambda: Own(True), 30)


def test_the_seed_that_make_vec_env_draws_is_no_cause_for_alarm(caplog):
    trained("ppo", lambda: make_vec_env("CartPole-v1", 2), 64)
    assert not caplog.text
    trained("ppo", lambda: make_vec_env(lambda: np.random.rand() and Coin(), 2), 64)
    assert "global generator" in caplog.text


REWARDS = {
    "one goal": lambda a, d, info: (1.0 if a[0] == d[0] else -1.0) - info["toll"],
    "either": lambda a, d, info: np.where((a == d).all(axis=-1), 1, -1) - info["toll"],
    "batches": lambda a, d, infos: (
        np.where(a[:, 0] == d[:, 0], 1, -1) - np.array([x["toll"] for x in infos])
    ),
    "an array of infos": lambda a, d, infos: (
        np.where((a == d).all(axis=1), 1, -1) - [x["toll"] for x in infos.tolist()]
    ),
}


@pytest.mark.parametrize("is_vec_env", [False, True])
@pytest.mark.parametrize("form", REWARDS)
def test_compute_reward_is_called_in_the_form_that_it_takes(form, is_vec_env):
    class Judged(gym.Wrapper):
        compute_reward = staticmethod(REWARDS[form])

    def make():
        return Judged(Line(toll=0.25))

    env = (lambda: DummyVecEnv([make])) if is_vec_env else make
    batch = trained("dqn", env, 18, hindsight="future").learner.memory.sample(64, 1)[1]
    achieved, desired = batch["next_obs"][:, 0], batch["next_obs"][:, 1]
    assert_allclose(batch["reward"], np.where(achieved == desired, 1, -1) - achieved % 100 / 4)
    assert (achieved == desired).any()
