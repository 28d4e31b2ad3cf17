"""Collectors as real Ray actors, on one Ray that listens on loopback."""

import os
import shutil
import sys
from pathlib import Path

import psutil
import pytest
from collecting import InThisProcess
from numpy.testing import assert_equal
from short_runs import short

import twinrl
from twinrl.algorithms import find
from twinrl.backends import Network
from twinrl.backends.network import named_weights
from twinrl.common.distributed import remote
from twinrl.common.distributed.hosts import connection
from twinrl.errors import UsageError

ALGORITHM = """
from twinrl import kit
from twinrl.algorithms.dqn import DQN

class Own(DQN):
    def make_policy(self):
        self.q = self.builder.make_q_network()
        return kit.Greedy(self.builder, self.q, lambda obs: -self.q(obs))
"""
ENV = """
import os, pathlib, signal
from user_envs import Coin

class Mortal(Coin):
    steps = 0

    def __init__(self, fuse, lives=1):
        super().__init__()
        self.fuse, self.lives = pathlib.Path(fuse), lives

    def pay(self, action):
        from own_world import prices

        self.steps += 1
        if self.steps == 12 and self.blows_fuse():
            os.kill(os.getpid(), signal.SIGKILL)
        return prices.SCALE * super().pay(action)

    def blows_fuse(self):
        if self.lives == 0:
            return self.fuse.exists()
        try:
            self.fuse.unlink()  # Of collectors that come at once, only one succeeds.
        except FileNotFoundError:
            return False
        return True

    def state_dict(self):
        return {"steps": self.steps}

    def load_state_dict(self, state):
        self.steps = state["steps"]
"""


@pytest.fixture(scope="module", autouse=True)
def ray():
    others, variables = set(psutil.Process().children(recursive=True)), dict(os.environ)
    with connection.shared(None) as module:
        assert os.environ["HOME"] == variables["HOME"]
        yield module
        started = set(psutil.Process().children(recursive=True)) - others
    _, left = psutil.wait_procs(started, timeout=20)
    assert not [process for process in left if process.status() != psutil.STATUS_ZOMBIE]
    assert "RAY_AUTH_TOKEN" not in os.environ.keys() - variables.keys()


@pytest.fixture
def own_code(monkeypatch):
    Path("own/own_world").mkdir(parents=True)
    Path("own/algorithm.py").write_text(ALGORITHM)
    Path("own/own_world/__init__.py").write_text(ENV)
    Path("own/own_world/prices.py").write_text("SCALE = 2")
    monkeypatch.syspath_prepend("own")
    yield {"env": "own_world:Mortal", "env_kwargs": {"fuse": os.path.abspath("fuse")}}
    for name in ("own_world", "own_world.prices"):
        sys.modules.pop(name, None)


def weights(agent):
    return named_weights(agent.builder.parts.of_type(Network))


def without_ray(algorithm, settings):
    with pytest.MonkeyPatch.context() as patch, algorithm(**settings) as agent:
        patch.setattr(remote, "RayHosts", InThisProcess)
        agent.train(quiet=True)
    return weights(agent)


@pytest.mark.nnabla
def test_one_that_is_killed_is_replaced_and_needs_none_of_the_users_files(own_code, caplog):
    algorithm = find("own/algorithm.py")
    settings = short("dqn", collectors=2, backend="nnabla", **own_code)
    with algorithm(**settings) as agent:
        agent.prepare()
        expected = without_ray(algorithm, settings)
        shutil.rmtree("own")
        Path("fuse").touch()
        agent.train(quiet=True)
    assert "has died, and a new one takes its place" in caplog.text
    assert "exact" not in caplog.text
    assert_equal(weights(agent), expected)


def test_a_run_moves_onto_ray_and_goes_on_as_it_would_have(monkeypatch, ray):
    ppo, settings = find("ppo"), short("ppo", collectors=1)
    with monkeypatch.context() as patch, ppo(**settings) as agent:
        patch.setattr(remote, "RayHosts", InThisProcess)
        agent.train(31, logdir="run", quiet=True)
    with pytest.raises(UsageError, match="has joined the Ray at"):
        twinrl.resume("run", address="127.0.0.1:1")
    with twinrl.resume("run", quiet=True, final_step=70) as resumed:
        assert_equal(weights(resumed), without_ray(ppo, settings))
    assert ray.is_initialized()


@pytest.mark.cluster
def test_one_that_always_dies_ends_the_run_with_a_checkpoint(own_code):
    own_code["env_kwargs"]["lives"] = 0
    settings = short("dqn", collectors=1, **own_code)
    expected = without_ray(find("dqn"), settings)
    Path("fuse").touch()
    with pytest.raises(ChildProcessError, match="collector 0 has died 4 times in a row"):
        find("dqn")(**settings).train(logdir="run", quiet=True)
    Path("fuse").unlink()
    with twinrl.resume("run", quiet=True) as resumed:
        assert_equal(weights(resumed), expected)


@pytest.mark.cluster
def test_a_successor_that_cannot_return_exactly_says_so(own_code, caplog):
    def noisy(env):
        import gymnasium as gym
        import numpy as np

        return gym.wrappers.TransformObservation(env, lambda x: x * np.random.random(), None)

    Path("fuse").touch()
    with find("dqn")(**short("dqn", collectors=1, wrapper=noisy, **own_code)) as agent:
        agent.train(quiet=True)
    assert agent.step == 70
    assert "the episode in progress starts again" in caplog.text
