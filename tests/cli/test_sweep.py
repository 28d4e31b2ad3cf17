"""Sweeps on real Ray, all of it on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from numpy.testing import assert_equal
from safetensors.numpy import load_file

from twinrl.algorithms.dqn import DQN
from twinrl.common.core.limits import usable_cpus
from twinrl.common.distributed.cluster import loopback_only
from twinrl.common.runs.checkpoint import load_checkpoint
from twinrl.common.runs.metrics import latest_record
from twinrl.common.sweeps.plan import Trial
from twinrl.common.sweeps.pool import open_pool
from twinrl.common.sweeps.signals import holding_signals

SMALL = {"object_store_memory": 80 * 2**20}
LONG = {"final_step": 9000, "checkpoint_interval": 1000, "update_interval": 2}
SHORT = {"final_step": 800, "update_start": 100, "update_interval": 2, "evaluate_episodes": 1}


def sweep_file(settings):
    flags = "".join(f"{name} = {value}\n" for name, value in settings.items())
    return f'algorithms = ["dqn"]\nenvs = ["CartPole-v1"]\n[flags]\n{flags}'


@contextmanager
def sweep(*flags, env=None):
    """The command's process, which ends with the block, as do its children."""
    process = psutil.Popen(
        [sys.executable, "-m", "twinrl", "sweep", "sweep.toml", "--storage", "é $(x)", *flags],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=env,
        start_new_session=True,
    )
    try:
        yield process
    finally:
        kill_tree(process)
        process.wait()
        process.stdout.close()


@contextmanager
def cluster():
    """A head that runs no trials, to which nodes can be added."""
    with loopback_only():
        from ray.cluster_utils import Cluster

        head = {"num_cpus": 0, "include_dashboard": False, **SMALL}
        nodes = Cluster(initialize_head=True, head_node_args=head)
        try:
            yield nodes
        finally:
            nodes.shutdown()


def kill_tree(process):
    with suppress(psutil.NoSuchProcess):
        for member in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def wait_for(condition, process):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def run_past(step):
    folders = Path("é $(x)").glob("dqn*")
    return next((run for run in folders if latest_record(run).get("step", 0) > step), None)


def assert_on_loopback(process):
    members = [process, *process.children(recursive=True)]
    hosts = []
    for member in members:
        with suppress(psutil.NoSuchProcess):
            hosts += [end.ip for c in member.net_connections() for end in (c.laddr, c.raddr) if end]
    assert hosts
    assert set(hosts) <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def assert_stops_in_order(process, runs):
    started = process.children(recursive=True)
    # As when a terminal closes.
    process.stdout.close()
    os.killpg(process.pid, signal.SIGTERM)
    assert process.wait(120) == 143
    # Left to themselves, Ray's agents would stay for a minute.
    deadline = time.monotonic() + 20
    while left := list(filter(is_alive, started)):
        assert time.monotonic() < deadline, left
        time.sleep(0.05)
    for run in runs:
        assert load_checkpoint(run / "checkpoint")["step"] >= latest_record(run)["step"] > 0
        assert not (run / "error.txt").exists()


def assert_only_gpu_trials_get_new_workers(address):
    def note_worker(trial, storage, *_):
        (storage / trial.name).write_text(str(os.getpid()))

    gpus = {"cpu-a": 0, "cpu-b": 0, "gpu-a": 1, "gpu-b": 1}
    trials = [Trial(name, "", {}, 1, share, 0) for name, share in gpus.items()]
    with open_pool(note_worker, Path.cwd(), address, trials) as pool:
        for trial in trials:
            pool.start(trial)
            assert pool.wait(120) == [(trial, None)]
    first, second, third, fourth = (Path(name).read_text() for name in gpus)
    assert first == second
    assert third != fourth


def unbroken(settings):
    DQN("CartPole-v1", **settings).train(logdir="unbroken", quiet=True)
    return load_file("unbroken/model.safetensors")


SLOW = """
import os, time
import gymnasium as gym

steps = 0

class Slow(gym.Wrapper):
    def step(self, action):
        global steps
        steps += 1
        if steps > int(os.environ.get("SLOW_AFTER", 9999)):
            time.sleep(0.1)
        return super().step(action)
"""


def test_a_stopped_sweep_finishes_what_is_left_and_a_failure_stops_no_other(twinrl):
    Path("broken.py").write_text("import toy_envs")
    Path("slow.py").write_text(SLOW)
    sound = sweep_file(SHORT | {"wrapper": ["slow:Slow"]})
    failing = '[[runs]]\n[[runs]]\nenvs = "broken:Counter-v0"\nflags.env_kwargs.bad_obs_at = 2'
    Path("sweep.toml").write_text(sound + failing)
    # Were Ray to ask a cloud's metadata server, or report its usage, the request would come here.
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        address = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        env = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
        env |= {"http_proxy": address, "https_proxy": address, "no_proxy": "127.0.0.1,localhost"}
        path = [str(Path(__file__).parents[1]), *filter(None, [env.get("PYTHONPATH")])]
        env["PYTHONPATH"] = os.pathsep.join(path)
        with sweep(env=env | {"SLOW_AFTER": "400"}) as first:
            good = wait_for(lambda: run_past(200), first)
            assert_on_loopback(first)
            os.killpg(first.pid, signal.SIGINT)
            assert first.wait(120) == 130
        assert load_checkpoint(good / "checkpoint")["step"] < SHORT["final_step"]
        with sweep(env=env) as second:
            out = second.communicate(timeout=180)[0]
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()
    assert second.returncode == 1
    assert "FAILED: NonFiniteError: training stopped at step 2" in out
    assert_equal(load_file(good / "model.safetensors"), unbroken(SHORT))
    Path("sweep.toml").write_text(sound)
    assert "0 of 1 trials to run" in twinrl("sweep sweep.toml --storage 'é $(x)'").out
    assert "| failed |" in twinrl("report 'é $(x)'").out


PAID = """
import os, time
import gymnasium as gym

class Paid(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(2), gym.spaces.Discrete(2)

    def __init__(self, pay):
        self.pay, self.steps = pay, 0

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        self.steps += 1
        if not self.pay and self.steps > int(os.environ.get("SLOW_AFTER", 999)):
            time.sleep(0.5)
        return 0, self.pay, True, False, {}
"""
SEARCH = """
algorithms = "dqn"
envs = "paid:Paid"
flags = { final_step = 900, evaluate_interval = 100, checkpoint_interval = 0 }
[search]
trials = 6
final_seeds = 2
space.env_kwargs = [{pay = 0}, {pay = 1}, {pay = 2}, {pay = 3}, {pay = 4}, {pay = 5}]
"""


def test_a_search_goes_on_after_sigterm_to_its_whole_group_and_stops_a_pruned_trial(twinrl):
    # Two runs at once, where there are the cores for them.
    seeds = [0, 1][: usable_cpus()]
    Path("paid.py").write_text(PAID)
    Path("sweep.toml").write_text(f"seeds = {seeds}{SEARCH}")
    folder = Path("é $(x)", twinrl("sweep sweep.toml --dry-run").out.split()[0])
    folder.mkdir(parents=True)
    # Format 1, as the manual gives it. Only the trial that pays nothing is left to sample.
    trials = [
        {"number": pay - 1, "settings": {"env_kwargs": {"pay": pay}}, "state": "finished"}
        | {"note": "", "curve": [[100, pay], [900, pay]], "runs": []}
        for pay in range(1, 6)
    ]
    record = {"format_version": 1, "seeds": seeds, "trials": trials, "best": None, "final_runs": []}
    (folder / "search.json").write_text(json.dumps(record))
    runs = [folder / f"trial005_seed{seed}" for seed in seeds]
    with sweep(env=os.environ | {"SLOW_AFTER": "20"}) as first:
        wait_for(lambda: all(map(latest_record, runs)), first)
        assert_stops_in_order(first, runs)
    with sweep(env=os.environ | {"SLOW_AFTER": "310"}) as second:
        out = second.communicate(timeout=240)[0]
    assert second.returncode == 0, out
    assert "pruned: at step 300" in out
    for run in runs:
        assert 300 <= load_checkpoint(run / "checkpoint")["step"] < 900
        assert not (run / "error.txt").exists()
    assert "trial 4 on 2 fresh seeds: mean 5.0, standard deviation 0.0" in out
    assert """--env-kwargs '{"pay": 5}' --seed 1000""" in out


def test_sighup_is_held_until_the_trials_can_be_stopped():
    held = []

    def hang_up():
        with holding_signals():
            signal.raise_signal(signal.SIGHUP)
            held.append(True)

    with pytest.raises(SystemExit, match="129"):
        hang_up()
    assert held


def test_sighup_stays_ignored_under_nohup():
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with holding_signals():
            assert signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    finally:
        signal.signal(signal.SIGHUP, before)


@pytest.mark.cluster
def test_a_trial_outlives_its_worker_and_then_its_node(twinrl):
    Path("sweep.toml").write_text(sweep_file(LONG))
    with cluster() as nodes:
        first = nodes.add_node(num_cpus=1, **SMALL)
        raylet = psutil.Process(first.all_processes["raylet"][0].process.pid)
        with sweep("--address", nodes.address) as driver:
            run = wait_for(lambda: run_past(1500), driver)
            assert_on_loopback(psutil.Process())
            (worker,) = [p for p in raylet.children(True) if "run_trial" in "".join(p.cmdline())]
            worker.kill()
            wait_for(lambda: run_past(4500), driver)
            kill_tree(raylet)
            assert not json.loads((run / "config.json").read_text())["finished"]
            nodes.remove_node(first, allow_graceful=False)
            # Ray takes a node's word for its GPUs.
            nodes.add_node(num_cpus=1, num_gpus=1, **SMALL)
            out = driver.communicate(timeout=240)[0]
        assert_only_gpu_trials_get_new_workers(nodes.address)
    assert driver.returncode == 0, out
    assert_equal(load_file(run / "model.safetensors"), unbroken(LONG))


@pytest.mark.cluster
def test_the_embedded_ray_counts_only_the_cores_that_it_may_use(twinrl):
    Path("sweep.toml").write_text("cpus = 2\n" + sweep_file(LONG))
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        with sweep() as process:
            out = process.communicate(timeout=180)[0]
    finally:
        os.sched_setaffinity(0, allowed)
    assert "cpus = 2, but Ray finds 1 on this machine" in out
