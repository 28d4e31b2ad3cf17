"""On crowded cores torch's threads stop spinning, and no result changes."""

import itertools
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from numpy.testing import assert_equal
from short_runs import PIXELS, short

from twinrl.algorithms import find
from twinrl.backends import get_backend, scheduler

pytestmark = pytest.mark.skipif(not scheduler.is_available(), reason="it needs Linux")


def threads():
    return psutil.Process().num_threads()


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture(autouse=True)
def no_wait_policy(monkeypatch):
    for name in ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT"):
        monkeypatch.delenv(name, raising=False)


def test_sleeping_teams_are_held_only_while_threads_queue(monkeypatch):
    backend, queue = get_backend("torch", threads=2), itertools.count()
    monkeypatch.setattr(scheduler, "seconds_queued", lambda: next(queue))
    before, cores = threads(), os.cpu_count()
    with backend.sharing_cores():
        wait_until(lambda: threads() > before + cores)
        queue = itertools.repeat(0)
        wait_until(lambda: threads() <= before + 1)
    wait_until(lambda: threads() <= before)


def test_a_wait_policy_of_the_users_is_left_alone(monkeypatch):
    monkeypatch.setenv("OMP_WAIT_POLICY", "active")
    backend = get_backend("torch", threads=2)
    before = threads()
    with backend.sharing_cores(with_workers=True):
        assert threads() <= before


def test_the_wait_for_a_core_is_counted():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            before, deadline = scheduler.seconds_queued(), time.monotonic() + 30
            while scheduler.seconds_queued() < before + 0.05:
                assert time.monotonic() < deadline
        finally:
            busy.kill()
            os.sched_setaffinity(0, allowed)


def test_short_turns_end_with_their_block_and_keep_the_priority():
    def turn():
        lines = Path("/proc/thread-self/sched").read_text().splitlines()
        return [int(line.split()[-1]) for line in lines if line.startswith("se.slice")]

    version = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    if version < (6, 12) or not Path("/proc/thread-self/sched").exists():
        pytest.skip("this kernel does not take or show the length of a turn")
    usual, niceness = turn(), os.nice(0)
    with scheduler.short_turns():
        assert (turn(), os.nice(0)) == ([100_000], niceness)
    assert turn() == usual


def test_sleeping_changes_no_result():
    def weights(crowded):
        agent = find("dqn")(**short("dqn", **PIXELS, threads=2))
        with agent.backend.sharing_cores(with_workers=crowded):
            agent.train(quiet=True)
        return agent.q.state()

    assert_equal(weights(True), weights(False))


@pytest.mark.nnabla
def test_nnabla_takes_one_thread_for_images_by_default():
    assert find("dqn").resolve({"env": "Painter-v0", "backend": "nnabla"})[0].threads == 1
