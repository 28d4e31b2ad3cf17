"""Runs across Ray nodes in separate network namespaces, one of which dies in the middle."""

import json
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from namespaces import ADDRESS, cluster
from numpy.testing import assert_equal
from safetensors.numpy import load_file

from twinrl.algorithms.dqn import DQN
from twinrl.common.runs.metrics import latest_record

pytestmark = pytest.mark.cluster

TWINRL = [sys.executable, "-m", "twinrl"]
ENV = """
import time
import gymnasium as gym

class Slow(gym.Wrapper):
    def step(self, action):
        time.sleep(0.004)
        return self.env.step(action)

def make():
    return Slow(gym.make("CartPole-v1"))
"""
ALGORITHM = "from twinrl.algorithms.ppo import PPO\nclass Own(PPO): pass"


@pytest.fixture
def private():
    Path("private").mkdir()
    Path("private/slow.py").write_text(ENV)
    Path("private/own.py").write_text(ALGORITHM)
    return Path("private").resolve()


def wait_for(condition, process, log):
    deadline = time.monotonic() + 400
    while not condition():
        assert process.poll() is None, Path(log).read_text()
        assert time.monotonic() < deadline, Path(log).read_text()
        time.sleep(0.05)


def step_of(run):
    return latest_record(run).get("step", 0)


def weights(run):
    return load_file(run / "model.safetensors")


def runs_on(nodes, number, title):
    for pid in nodes.processes(number):
        with suppress(psutil.Error):
            if title in "".join(psutil.Process(pid).cmdline()):
                return True
    return False


@pytest.mark.parametrize(
    "flags",
    [
        "own.py --rollout-steps 128 --num-envs 2",
        pytest.param("dqn --backend nnabla --update-start 100", marks=pytest.mark.nnabla),
    ],
)
def test_collectors_outlive_a_node_and_their_run_outlives_its_learner(private, flags):
    command = [*TWINRL, *flags.split(), "--env", "slow:make", "--collectors", "2"]
    command += ["--final-step", "3000", "--log-interval", "100", "--checkpoint-interval", "250"]
    command += ["--evaluate-interval", "0"]
    run = private / "run"
    subprocess.run([*command, "--logdir", "local"], cwd=private, check=True)
    with cluster(private) as nodes:
        learner = nodes.run([*command, "--logdir", run, "--address", ADDRESS], "log", private)
        wait_for(lambda: step_of(run) > 600, learner, "log")
        assert [runs_on(nodes, number, "Actor") for number in (1, 2, 3)] == [False, True, True]
        nodes.pull_the_plug(2)
        wait_for(lambda: step_of(run) > 1800, learner, "log")
        learner.kill()
        learner.wait()
        assert "has died, and a new one takes its place" in Path("log").read_text()
        assert not json.loads((run / "config.json").read_text())["finished"]
        resumed = nodes.run([*TWINRL, "resume", run, "--address", ADDRESS], "log", private)
        assert resumed.wait(400) == 0, Path("log").read_text()
    assert_equal(weights(run), weights(private / "local"))


def test_a_sweep_outlives_a_node(private, tmp_path):
    settings = {"final_step": 9000, "checkpoint_interval": 1000, "update_interval": 2}
    flags = "".join(f"{name} = {value}\n" for name, value in settings.items())
    file = private / "sweep.toml"
    file.write_text(f'algorithms = ["dqn"]\nenvs = ["CartPole-v1"]\nseeds = 2\n[flags]\n{flags}')
    storage = tmp_path / "shared"
    with cluster(private) as nodes:
        command = [*TWINRL, "sweep", file, "--storage", storage, "--address", ADDRESS]
        sweep = nodes.run(command, "log", private)
        wait_for(lambda: sum(step_of(x) > 1500 for x in storage.glob("dqn*")) == 2, sweep, "log")
        assert runs_on(nodes, 2, "run_trial")
        nodes.pull_the_plug(2)
        assert sweep.wait(400) == 0, Path("log").read_text()
    for seed in (0, 1):
        DQN("CartPole-v1", seed=seed, **settings).train(logdir=str(seed), quiet=True)
        (run,) = storage.glob(f"dqn*seed{seed}")
        assert_equal(weights(run), weights(Path(str(seed))))


def test_a_sweeps_trial_has_collectors_on_the_sweeps_ray(private):
    flags = "[flags]\ncollectors = 2\nfinal_step = 1500\nevaluate_interval = 0"
    (private / "s.toml").write_text(f'algorithms = ["dqn"]\nenvs = ["slow:make"]\n{flags}')
    subprocess.run([*TWINRL, "sweep", "s.toml", "--storage", "swept"], cwd=private, check=True)
    alone = "dqn --env slow:make --collectors 2 --final-step 1500 --evaluate-interval 0 --logdir a"
    subprocess.run([*TWINRL, *alone.split()], cwd=private, check=True)
    (run,) = private.glob("swept/dqn*")
    assert_equal(weights(run), weights(private / "a"))
