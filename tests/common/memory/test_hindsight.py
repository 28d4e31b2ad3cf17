"""Relabelled batches against a plain loop over episodes whose every step is known."""

from collections import Counter
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from goal_envs import EndingLine, Line
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_equal
from recorded import with_its_needs

import twinrl
from twinrl.algorithms import ALGORITHMS, find
from twinrl.algorithms.dqn import DQN
from twinrl.common.agents.continuous import ContinuousAgent
from twinrl.common.agents.q_learning import QAgent
from twinrl.common.commands.parity import compare_steps
from twinrl.common.runs.metrics import read_metrics
from twinrl.errors import UsageError

REAL_GOAL, GAMMA = -7, 0.5
FILLING = {
    "hindsight": "future",
    "hidden": (4,),
    "gamma": GAMMA,
    "batch_size": 1,
    "update_start": 10**6,
    "evaluate_interval": 0,
}
LEARNING = FILLING | {"batch_size": 8, "update_start": 20, "buffer_size": 60, "n_step": 2}
REPLAYING = [name for name in ALGORITHMS if issubclass(find(name), QAgent | ContinuousAgent)]
REPLAYING = [name for name in REPLAYING if "hindsight" not in find(name).unused_settings]


def drawn(env, steps, size=3000, **settings):
    """Rows of place, goal, next place, next goal, reward and discount."""
    with DQN(env, **FILLING | settings) as agent:
        agent.train(steps, quiet=True)
        _, batch = agent.learner.memory.sample(size, 1.0)
    columns = [batch["obs"][:, :2], batch["next_obs"][:, :2], batch["reward"], batch["discount"]]
    return np.column_stack(columns)


def goals_by_place(rows):
    found = {}
    for place, goal in rows[:, :2].tolist():
        found.setdefault(place, set()).add(goal)
    return found


def by_hand(env, place, goal, n_step, unfinished):
    """The next place, the reward and the discount. `unfinished` is the newest place of all."""
    episode, t = divmod(int(place), 100)
    length = env.lengths[episode % len(env.lengths)]
    total, discount = 0, 1
    for _ in range(n_step):
        place, t = place + 1, t + 1
        total += discount * ((1 if place == goal else -1) - env.toll * t)
        discount *= GAMMA
        reached = place == goal and isinstance(env, EndingLine)
        if reached or (t == length and episode in env.falls):
            return place, total, 0
        if t == length or place == unfinished:
            break
    return place, total, discount


def test_a_worked_example():
    rows = drawn(lambda: EndingLine([3]), 3, n_step=2, hindsight_share=0.5)
    assert {tuple(row) for row in rows.tolist() if row[0] == 0} == {
        (0, REAL_GOAL, 2, REAL_GOAL, -1.5, 0.25),
        (0, 1, 1, 1, 1, 0),
        (0, 2, 2, 2, -0.5, 0),
        (0, 3, 2, 3, -1.5, 0.25),
    }


@pytest.mark.parametrize(
    ("strategy", "expected"),
    [
        ("future", {0: {1, 2, 3}, 1: {2, 3}, 2: {3}, 100: {101}, 200: {201, 202}, 201: {202}}),
        ("final", {0: {3}, 1: {3}, 2: {3}, 100: {101}, 200: {202}, 201: {202}}),
        (
            "episode",
            {0: {1, 2, 3}, 1: {1, 2, 3}, 2: {1, 2, 3}, 100: {101}}
            | {200: {201, 202}, 201: {201, 202}},
        ),
    ],
)
def test_each_strategy_draws_from_its_own_episode_even_an_unfinished_one(strategy, expected):
    rows = drawn(lambda: Line([3, 1, 5]), 6, hindsight=strategy, hindsight_share=1)
    assert goals_by_place(rows) == expected


def test_steps_and_goals_are_drawn_evenly_and_a_fifth_keep_their_goals():
    rows = drawn(lambda: Line([4, 1]), 5, size=40_000)
    assert_allclose(list(Counter(rows[:, 0]).values()), 8000, rtol=0.05)
    goals = Counter(rows[rows[:, 0] == 0, 1])
    assert_allclose([goals[goal] for goal in (REAL_GOAL, 1, 2, 3, 4)], 1600, rtol=0.1)


@pytest.mark.parametrize("strategy", ["future", "final", "episode"])
@pytest.mark.parametrize("kind", [Line, EndingLine])
@pytest.mark.parametrize(
    ("n_step", "num_envs", "buffer_size"), [(1, 1, 99), (3, 1, 11), (4, 3, 40)]
)
def test_every_sample_is_what_a_loop_gives(strategy, kind, n_step, num_envs, buffer_size):
    def make():
        return kind([5, 1, 3, 14], falls=[0, 5, 6], toll=0.125)

    settings = {"n_step": n_step, "num_envs": num_envs, "buffer_size": buffer_size}
    rows = drawn(make, 34 * num_envs, hindsight=strategy, **settings)
    for place, goal, next_place, next_goal, *returns in np.unique(rows, axis=0).tolist():
        assert next_goal == goal
        assert goal == REAL_GOAL or goal // 100 == place // 100
        assert (next_place, *returns) == by_hand(make(), place, goal, n_step, unfinished=702)


def test_an_episode_longer_than_the_buffer_keeps_to_the_steps_that_remain():
    rows = drawn(lambda: Line([50]), 30, buffer_size=6, hindsight="episode", hindsight_share=1)
    assert goals_by_place(rows) == {place: set(range(25, 31)) for place in range(25, 30)}


class ReachedAtTheEnd(EndingLine):
    def observe(self):
        return super().observe() | {"desired_goal": np.float32([2])}

    def step(self, action):
        obs, reward, _, _, info = super().step(action)
        return obs, reward, self.t == 2, False, info


def test_an_episode_that_ended_at_its_goal_goes_on_for_another_goal():
    rows = drawn(ReachedAtTheEnd, 2, hindsight="episode", hindsight_share=1)
    assert {(goal, discount) for place, goal, *_, discount in rows.tolist() if place == 1} == {
        (1, GAMMA),
        (2, 0),
    }


def test_rewards_are_clipped_after_they_are_recomputed():
    rows = drawn(lambda: Line([1], toll=0.5), 1, clip_rewards=True)
    assert {(goal, reward) for _, goal, _, _, reward, _ in rows.tolist()} == {
        (1, 0.5),
        (REAL_GOAL, -1),
    }


def test_every_stacked_frame_gets_the_new_goal():
    agent = DQN(lambda: Line([3]), frame_stack=2, **FILLING | {"hindsight": "final"})
    agent.train(3, quiet=True)
    _, batch = agent.learner.memory.sample(200, 1.0)
    assert {tuple(row) for row in batch["next_obs"][:, :4].tolist()} == {
        (place - 1, place, goal, goal) for place in (1, 2, 3) for goal in (3, REAL_GOAL)
    }


@pytest.mark.parametrize("way", ["workers", "vector"])
def test_other_ways_to_step_give_the_same_samples(way):
    kwargs = {"toll": 0.25, "lengths": [4]}
    plain = {"env_kwargs": kwargs, "num_envs": 2}
    if way == "workers":
        found = drawn("goal_envs:EndingLine", 20, workers=2, **plain)
    else:
        found = drawn(gym.vector.SyncVectorEnv([lambda: EndingLine(**kwargs)] * 2), 20)
    expected = drawn("goal_envs:EndingLine", 20, **plain)
    # An instance has had one more reset, and so numbers its episodes differently.
    assert_equal(np.unique(found % 100, axis=0), np.unique(expected % 100, axis=0))


class Rooms(gym.Env):
    """Goals that are choices, and a `compute_reward` that would misread a batch without failing."""

    observation_space = spaces.Dict(
        dict.fromkeys(("achieved_goal", "desired_goal"), spaces.Discrete(4, start=5))
    )
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.room = 5
        return {"achieved_goal": 5, "desired_goal": 8}, {}

    def step(self, action):
        self.room += 1
        reward = self.compute_reward(self.room, 8, {})
        return {"achieved_goal": self.room, "desired_goal": 8}, reward, False, self.room == 7, {}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return np.max(achieved_goal) * np.equal(achieved_goal, desired_goal)


def test_compute_reward_gets_goals_as_the_environment_gave_them():
    agent = DQN(Rooms, **FILLING)
    agent.train(2, quiet=True)
    _, batch = agent.learner.memory.sample(200, 1.0)
    room, goal = (5 + part.argmax(axis=1) for part in np.split(batch["next_obs"], 2, axis=1))
    assert set(zip(room, goal, batch["reward"], strict=True)) == {
        *[(6, 6, 6), (6, 7, 0), (6, 8, 0)],
        *[(7, 7, 7), (7, 8, 0)],
    }


def settings_of(name, **settings):
    continuous = "discrete" not in find(name).action_kinds
    kwargs = {"continuous": continuous, "toll": 0.1, "falls": [1, 4]}
    env = {"env": "goal_envs:EndingLine", "env_kwargs": kwargs}
    return with_its_needs(name, LEARNING | env | settings)


@pytest.mark.parametrize("name", REPLAYING)
def test_a_resumed_run_is_the_unbroken_run(name, tmp_path):
    settings = settings_of(name, num_envs=3, prioritized=True)
    find(name)(**settings).train(50, logdir=tmp_path, quiet=True)
    unbroken = find(name)(**settings)
    unbroken.train(90, quiet=True)
    assert_equal(twinrl.resume(tmp_path, final_step=90, quiet=True).state(), unbroken.state())
    assert twinrl.load(tmp_path).config.hindsight == "future"


@pytest.mark.nnabla
@pytest.mark.parametrize("name", ["dqn", "sac"])
def test_parity(name, make_backend):
    backends = make_backend("torch"), make_backend("nnabla-blas")
    assert not compare_steps(find(name), settings_of(name), backends, updates=10).failures


def test_it_learns_bit_flipping_with_default_flags(twinrl, monkeypatch, pytestconfig):
    monkeypatch.syspath_prepend(pytestconfig.rootpath)
    task = "--env examples.bit_flipping:BitFlipping --env-kwargs '{\"bits\": 12}'"
    assert twinrl(f"dqn {task} --hindsight --final-step 7000 --logdir run").status == 0
    assert max(line.get("eval_success", 0) for line in read_metrics(Path("run"))) >= 0.9


class NoRules(Line):
    compute_reward = None


class Unlike(Line):
    def __init__(self):
        super().__init__()
        self.observation_space["desired_goal"] = spaces.Box(-9, 9, (2,))

    def observe(self):
        return super().observe() | {"desired_goal": np.float32([-7, -7])}


class ReadsWords(Line):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return len(info["words"])


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("CartPole-v1", {}, "needs Dict observations with an achieved_goal and a desired_goal"),
        (NoRules, {}, "needs the method compute_reward"),
        (Unlike, {}, "of one kind and shape"),
        (ReadsWords, {}, "looked for 'words', but --hindsight keeps only an info's numbers"),
        (Line, {"symmetries": True}, "--hindsight cannot be used with --symmetries"),
        (Line, {"buffer_size": 5}, "--buffer-size must be at least 6"),
    ],
)
def test_what_cannot_be_relabelled_is_refused(env, settings, message):
    with pytest.raises(UsageError, match=message):
        drawn(env, 3, **settings)


def test_a_wrapper_that_changes_rewards_is_refused():
    with pytest.raises(UsageError, match="paid -2, but its compute_reward gives -1"):
        drawn(lambda: gym.wrappers.TransformReward(Line(), lambda reward: 2 * reward), 5)


def test_a_share_without_hindsight_is_refused():
    with pytest.raises(UsageError, match="--hindsight-share has no effect without --hindsight"):
        DQN(Line, hindsight_share=0.5)
