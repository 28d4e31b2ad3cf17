"""Several environments: nothing mixes, and steps mean what they do with one."""

import psutil
import pytest
from numpy.testing import assert_array_equal, assert_equal
from step_rows import rows_given_to
from watching import steps_at_which_targets_move, stored

import twinrl
from twinrl.algorithms.dqn import DQN
from twinrl.common.runs.metrics import read_metrics
from twinrl.errors import UsageError

SHORT_GAMES = {"env": "ALE/Breakout-v5", "env_kwargs": {"max_num_frames_per_episode": 100}}
NO_LEARNING = {"evaluate_interval": 0, "update_start": 10**6, "buffer_size": 200}


def test_windows_never_join_environments_or_episodes():
    agent = DQN("Counter-v0", num_envs=2, n_step=2, gamma=0.5, **NO_LEARNING)
    for running, length, reward in zip(
        agent.source.open().running_episodes, (2, 3), (1, 10), strict=True
    ):
        vars(running.simulator.env.unwrapped).update(lengths=[length], rewards=[reward])
    agent.train(12, quiet=True)
    records = stored(agent)
    found = zip(records["obs"][:, 0], records["next_obs"][:, 0], records["reward"], strict=True)
    first = [(e + t, e + 2, r) for e in (0, 100, 200) for t, r in enumerate([1.5, 1])]
    second = [
        (e + t, e + u, r) for e in (0, 100) for t, u, r in [(0, 2, 15), (1, 3, 15), (2, 3, 10)]
    ]
    assert sorted(found) == sorted(first + second)


@pytest.mark.parametrize("num_envs", [1, 3, 64])
def test_updates_targets_logs_and_the_end_count_steps(num_envs, tmp_path):
    settings = {"batch_size": 1, "n_step": 1, "update_start": 0, "update_interval": 4}
    settings |= {"target_update_interval": 7, "log_interval": 20, "evaluate_interval": 25}
    agent = DQN("Counter-v0", num_envs=num_envs, final_step=56, **settings)
    syncs = steps_at_which_targets_move(agent)
    agent.train(logdir=tmp_path, quiet=True)
    lines = read_metrics(tmp_path)
    assert (agent.step, agent.update.count, syncs) == (56, 14, list(range(7, 57, 7)))
    assert [line["step"] for line in lines if "loss" in line] == [20, 40, 56]
    assert [line["step"] for line in lines if "eval_return" in line] == [25, 50, 56]


def test_atari_plays_the_same_on_any_number_of_cores_and_across_a_resume(tmp_path):
    alone, shared = (DQN(**SHORT_GAMES, **NO_LEARNING, num_envs=3, threads=n) for n in (1, 3))
    alone.train(100, quiet=True)
    before = set(psutil.Process().children())
    shared.train(41, logdir=tmp_path, quiet=True)
    assert len(set(psutil.Process().children()) - before) == 2
    resumed = twinrl.resume(tmp_path, final_step=100, threads=2, quiet=True)
    assert alone.builder.clock.episodes >= 3
    assert_equal(resumed.state(), alone.state())
    shared.close()
    resumed.close()


def test_closing_ends_the_game_processes():
    before = set(psutil.Process().children())
    with DQN(**SHORT_GAMES, **NO_LEARNING, num_envs=2, threads=2) as agent:
        agent.train(2, quiet=True)
        (worker,) = set(psutil.Process().children()) - before
    assert not worker.is_running()


def test_a_dead_game_process_is_reported():
    agent = DQN(**SHORT_GAMES, **NO_LEARNING, num_envs=2, threads=2)
    before = set(psutil.Process().children())
    agent.train(2, quiet=True)
    (worker,) = set(psutil.Process().children()) - before
    worker.kill()
    with pytest.raises(ChildProcessError, match="has died"):
        agent.train(10, quiet=True)


@pytest.mark.parametrize("vector_atari", [False, True])
def test_stacks_follow_one_game_each(vector_atari):
    agent = DQN(**SHORT_GAMES, **NO_LEARNING, num_envs=3, threads=1, vector_atari=vector_atari)
    steps = rows_given_to(agent)
    agent.train(150, quiet=True)
    assert sum(step.last for step in steps) >= 3
    for step, later in zip(steps, steps[3:], strict=False):
        assert_array_equal(step.next_obs[:-1], step.obs[1:])
        assert later.first == step.last
        if step.last:
            assert not later.obs[:-1].any()
        else:
            assert_array_equal(later.obs, step.next_obs)
    assert_array_equal(stored(agent)["obs"], [step.obs for step in steps])
    assert_array_equal(stored(agent)["next_obs"], [step.next_obs for step in steps])


def test_the_vector_environment_resumes_and_says_that_it_is_not_exact(tmp_path, capsys):
    DQN(**SHORT_GAMES, **NO_LEARNING, num_envs=3, vector_atari=True).train(10, logdir=tmp_path)
    assert "cannot save its games" in capsys.readouterr().out
    assert twinrl.resume(tmp_path, final_step=120).step == 120
    assert "not an exact resume" in capsys.readouterr().out
    with pytest.raises(UsageError, match="is for Atari frames"):
        DQN("CartPole-v1", vector_atari=True).train(1)
