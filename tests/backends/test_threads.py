"""An agent computes on its own number of threads, and leaves everyone else's alone."""

import sys
import threading
from contextlib import suppress

import cv2
import numpy as np
import pytest
import torch
from short_runs import PIXELS, short
from threadpoolctl import ThreadpoolController

from twinrl.algorithms import find
from twinrl.backends import Adam, Function, Network, Spec, Update, get_backend
from twinrl.backends.base import UNCHANGED

HOST = 3


@pytest.fixture
def counts():
    """Sets the host's counts, and gives a function that reads each backend's pool and OpenCV's."""
    blas = ThreadpoolController().select(user_api="blas")

    def read():
        numpys = {x["num_threads"] for x in blas.info() if "numpy" in x["filepath"]}
        # The BLAS of NumPy on a Mac has no count, and nnabla does not run there.
        return {
            "torch": torch.get_num_threads(),
            "nnabla": max(numpys, default=HOST),
            "cv2": cv2.getNumThreads(),
        }

    earlier = torch.get_num_threads()
    torch.set_num_threads(HOST)
    with blas.limit(limits=HOST):
        yield read
    torch.set_num_threads(earlier)


def test_an_agent_leaves_the_hosts_counts_alone(counts, backend_name):
    before = counts()
    assert before[backend_name] == HOST
    with find("ppo")(**short("ppo", **PIXELS), backend=backend_name) as agent:
        assert counts() == before
        agent.train(quiet=True)
        assert counts() == before
        agent.act(agent.make_env().reset(seed=0)[0])
        agent.evaluate()
        agent.export("policy.onnx", "onnx")
        assert counts() == before


def test_each_backend_computes_on_its_own_count(counts, backend_name):
    seen = []

    def look():
        seen.append(counts()[backend_name])

    def init(_, shape):
        look()
        return np.ones(shape)

    def work_of(threads):
        backend, inputs = get_backend(backend_name, threads=threads), {"x": Spec((2,))}
        net = Network(
            backend,
            "net",
            lambda layers, x: x * layers.parameter("scale", (2,), init),
            [inputs["x"]],
            np.random.default_rng(0),
        )
        update = Update(lambda x: {"loss": net(x).sum()}, inputs, [net], Adam())
        return Function(backend, lambda x: net(x), inputs), update

    one, two = work_of(1), work_of(2)
    assert seen == [1, 2]
    # The profiler looks on as each backend's innermost Python function starts its sums.
    innermost = {"torch": ("_compute", "_step"), "nnabla": ("forward", "take")}[backend_name]

    def profile(frame, event, _):
        if event == "call" and frame.f_code.co_name in innermost:
            look()

    for threads, (function, update) in [(1, one), (2, two), (1, one)]:
        seen.clear()
        sys.setprofile(profile)
        try:
            function(x=[1.0, 2.0])
            update({"x": [1.0, 2.0]}, lr=0.1)
        finally:
            sys.setprofile(None)
        assert seen == [threads] * 3
        assert counts()[backend_name] == HOST


def test_blocks_nest_and_an_error_gives_the_count_back(counts, backend_name):
    one, two = (get_backend(backend_name, threads=n) for n in (1, 2))
    with one.own_threads():
        # Within the block there is nothing left to switch.
        assert one.own_threads() is UNCHANGED
        with suppress(KeyboardInterrupt), two.own_threads():
            assert counts()[backend_name] == 2
            raise KeyboardInterrupt
        assert counts()[backend_name] == 1
    assert counts()[backend_name] == HOST


def test_agents_that_overlap_in_two_threads_give_the_count_back(counts, backend_name):
    one, two = (get_backend(backend_name, threads=n) for n in (1, 2))
    entered, may_leave = threading.Event(), threading.Event()

    def stay():
        with two.own_threads():
            entered.set()
            may_leave.wait()

    other = threading.Thread(target=stay, daemon=True)
    with one.own_threads():
        other.start()
        assert entered.wait(60)
    may_leave.set()
    other.join()
    assert counts()[backend_name] == HOST
