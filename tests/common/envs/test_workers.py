"""Environments in other processes."""

import os
import threading
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import psutil
import pytest
from numpy.testing import assert_equal
from user_envs import Coin, Curriculum, RisingPay, trained

import twinrl as package
from twinrl.common.runs.checkpoint import load_checkpoint
from twinrl.errors import UsageError


def test_any_number_of_workers_gives_the_same_run_across_a_resume():
    settings = {"num_envs": 3, "wrapper": [RisingPay, gym.wrappers.NormalizeObservation]}
    settings["evaluate_interval"] = 50
    with trained("ppo", Curriculum, 71, "run", workers=2, **settings):
        assert len(psutil.Process().children()) >= 2
    with package.resume("run", workers=1, final_step=150, quiet=True) as resumed:
        assert_equal(resumed.state(), trained("ppo", Curriculum, 150, **settings).state())


def test_a_class_that_cannot_be_imported_runs_elsewhere_prints_freely_and_is_closed(tmp_path):
    class Noisy(Coin):
        def info(self):
            os.write(1, b"chatter from C\n")
            return {"statistics": {"pid": os.getpid()}}

        def close(self):
            (tmp_path / f"closed by {os.getpid()}").touch()

    with trained("dqn", lambda: Noisy(), 20, num_envs=2, workers=2) as agent:
        pids = {int(episode["pid"]) for episode in agent.statistics.recent}
    assert len(pids - {os.getpid()}) == 2
    assert all((tmp_path / f"closed by {pid}").exists() for pid in pids)
    assert not any(map(psutil.pid_exists, pids))


@pytest.mark.parametrize(
    ("fault", "kind", "message"),
    [
        (lambda: {"action_mask": "no"}, UsageError, "step 9: the action mask is 'no'"),
        (lambda: {"lock": threading.Lock()}, UsageError, "cannot send a step's info"),
        (lambda: 1 / 0, ZeroDivisionError, "division by zero"),
        (lambda: os._exit(1), ChildProcessError, "has died"),
    ],
)
def test_a_workers_failure_is_reported_and_the_work_is_saved(fault, kind, message):
    class Failing(Coin):
        def info(self):
            return fault() if self.t == 5 else {}

    with pytest.raises(kind, match=message):
        trained("dqn", Failing, 20, "run", num_envs=2, workers=1)
    assert load_checkpoint(Path("run/checkpoint"))["step"] == 8


def test_a_worker_closes_its_environments_although_a_forked_process_holds_its_pipe(tmp_path):
    class Closing(Coin):
        def close(self):
            (tmp_path / f"closed by {os.getpid()}").touch()

    agent = trained("dqn", Closing, 2, workers=1)
    with closing(gym.vector.AsyncVectorEnv([Coin])):
        agent.close()
    assert len(list(tmp_path.glob("closed by *"))) == 2
