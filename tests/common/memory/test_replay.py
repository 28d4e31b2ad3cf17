import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from step_rows import rows_given_to

from twinrl.algorithms.dqn import DQN
from twinrl.backends import Spec
from twinrl.common.memory.columns import Columns


def stored(steps, settings=None, **counter):
    """What DQN stores from a Counter: rows of obs, next_obs, reward and discount."""
    base = {
        "gamma": 0.5,
        "n_step": 1,
        "clip_rewards": False,
        "evaluate_interval": 0,
        "batch_size": 1,
    }
    agent = DQN("Counter-v0", env_kwargs=counter, **base | (settings or {}))
    agent.train(steps, quiet=True)
    replay = agent.learner.memory.columns
    batch = replay.gather(np.arange(len(replay)))
    return np.column_stack([batch[name] for name in ("obs", "next_obs", "reward", "discount")])


@pytest.mark.parametrize(("ending", "target"), [("truncated", 5), ("terminated", 1), ("both", 1)])
def test_truncation_bootstraps_and_termination_does_not(ending, target):
    [[_, _, reward, discount]] = stored(1, lengths=[1], ending=ending)
    assert reward + discount * 8 == target


def test_lost_lives_are_ataris_alone():
    assert stored(2, info={"life_lost": True})[:, 3].tolist() == [0.5, 0.5]


def test_no_transition_joins_two_episodes_and_none_is_lost():
    pairs = stored(7, lengths=[3, 1, 2])[:, :2].tolist()
    assert pairs == [[0, 1], [1, 2], [2, 3], [100, 101], [200, 201], [201, 202], [300, 301]]


@pytest.mark.parametrize(("ending", "targets"), [("truncated", [4, 6]), ("terminated", [2, 2])])
def test_n_step_sums_stop_at_the_end_of_an_episode(ending, targets):
    rows = stored(4, {"n_step": 3}, lengths=[2], rewards=[1, 2], ending=ending)
    assert (rows[:, 2] + rows[:, 3] * 8).tolist() == targets * 2
    assert rows[:, 1].tolist() == [2, 2, 102, 102]


def test_n_step_windows_survive_the_ring_wrapping():
    rows = stored(13, {"n_step": 3, "buffer_size": 8}, lengths=[99], rewards=list(range(20)))
    expected = [[t, t + 3, t + (t + 1) / 2 + (t + 2) / 4, 1 / 8] for t in range(3, 11)]
    assert sorted(rows.tolist()) == expected


def test_sampling_is_uniform_over_what_is_stored():
    agent = DQN(
        "Counter-v0", env_kwargs={"lengths": [99]}, batch_size=4000, n_step=1, evaluate_interval=0
    )
    agent.train(4, quiet=True)
    seen, counts = np.unique(
        agent.learner.memory.sample(4000, beta=1)[1]["obs"], return_counts=True
    )
    assert seen.tolist() == [0, 1, 2, 3]
    assert counts == pytest.approx([1000] * 4, abs=100)


@pytest.mark.parametrize("game", ["PongNoFrameskip-v4", "BreakoutNoFrameskip-v4"])
def test_stacks_come_back_as_the_agent_saw_them_in_under_1000_bytes(game):
    agent = DQN(game, buffer_size=500, evaluate_interval=0)
    seen = rows_given_to(agent)
    agent.train(1200, quiet=True)
    replay = agent.learner.memory.columns
    batch = replay.gather(np.arange(700, 1200) % 500)
    assert_array_equal(batch["obs"], np.stack([step.obs for step in seen[700:]]), strict=True)
    assert_array_equal(batch["next_obs"], np.stack([step.next_obs for step in seen[700:]]))
    frames = {id(f): f for name in ("obs", "next_obs") for f in replay.arrays[name].flat}
    assert len(frames) < 520
    size = sum(map(sys.getsizeof, frames.values())) + sum(c.nbytes for c in replay.arrays.values())
    assert size / 500 < 1000


def test_state_restores_frames_and_the_write_position():
    fields = {"obs": Spec((2, 32, 32), "uint8"), "reward": Spec(())}
    images = np.random.default_rng(0).integers(256, size=(6, 32, 32), dtype=np.uint8)
    first, second = Columns(3, fields), Columns(3, fields)
    for t in range(4):
        first.add({"obs": images[t : t + 2], "reward": t})
    assert len(first.state()["frames"]) == 4
    second.load_state(first.state())
    second.add({"obs": images[4:], "reward": 4})
    batch = second.gather(np.arange(3))
    assert batch["reward"].tolist() == [3, 4, 2]
    assert_array_equal(batch["obs"], [images[3:5], images[4:], images[2:4]])


def test_frames_are_shared_however_many_environments_take_turns():
    rng, envs = np.random.default_rng(0), 300
    planes = rng.integers(256, size=(envs, 6, 84, 84), dtype=np.uint8)
    columns = Columns(3 * envs, {"obs": Spec((4, 84, 84), "uint8")}, num_envs=envs)
    for t, env in np.ndindex(3, envs):
        columns.add({"obs": planes[env, t : t + 4]})
    assert len({id(plane) for plane in columns.arrays["obs"].flat}) == 6 * envs
