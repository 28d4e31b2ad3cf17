"""Stops runs at random moments, resumes them, and compares each with a run that never stopped.

It needs Linux.
"""

import argparse
import ctypes
import hashlib
import json
import multiprocessing
import os
import random
import resource
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import gymnasium as gym
import numpy as np
from safetensors.numpy import load_file

from twinrl.backends.registry import BACKENDS, installed_or_default
from twinrl.cli.main import main as twinrl
from twinrl.common.runs.checkpoint import load_checkpoint
from twinrl.common.runs.folder import is_finished
from twinrl.common.runs.metrics import latest_record, read_metrics
from twinrl.common.runs.weights import read_stamp

STEPS = 1200
FLAGS = f"--final-step {STEPS} --hidden 16 16 --log-interval 50 --evaluate-interval 300"
FLAGS += " --evaluate-episodes 2 --evaluate-max-steps 60 --save-interval 500 --threads 1"
FLAGS += " --checkpoint-interval 250 --checkpoint-minutes 0.003 --wrapper interruptions:Fragile"
REPLAY = "--update-start 100 --batch-size 16 --buffer-size 700"
ROLLOUTS = "--rollout-steps 96 --batch-size 32 --epochs 2"
ALGORITHMS = {
    "dqn": f"--env CartPole-v1 {REPLAY}",
    "rainbow": f"--env Acrobot-v1 {REPLAY}",
    "iqn": f"--env CartPole-v1 {REPLAY}",
    "bootstrapped_dqn": f"--env CartPole-v1 {REPLAY}",
    "lookahead": "--env twinrl/2048-v0 --preset vector --batch-size 16 --learn-iterations 5",
    "pqn": f"--env CartPole-v1 {ROLLOUTS}",
    "a2c": f"--env CartPole-v1 {ROLLOUTS}",
    "ppo": f"--env Pendulum-v1 {ROLLOUTS}",
    "td3": f"--env Pendulum-v1 {REPLAY} --update-interval 3",
    "sac": f"--env Pendulum-v1 {REPLAY} --update-interval 3",
    "r2d2": f"--env CartPole-v1 {REPLAY} --sequence-length 6 --burn-in 2",
    "ppo --recurrent gru": f"--env CartPole-v1 {ROLLOUTS}",
    "ddpg --hindsight": f"--env gymnasium_robotics:PointMaze_UMaze-v3 {REPLAY} --update-interval 3",
}
ENVS = ("--num-envs 1", "--num-envs 3", "--num-envs 4 --workers 2", "--num-envs 2 --policy-lag 1")
WAYS = ("SIGKILL", "SIGTERM", "environment error", "full disk")
STATUS = {"SIGKILL": -9, "SIGTERM": 143, "environment error": 1, "full disk": 1}
CLONE_NEWNS, MS_REC, MS_PRIVATE = 0x20000, 0x4000, 0x40000


class Fragile(gym.Wrapper):
    """Fails, in training or in evaluation, once the file that BREAK_WHEN names exists."""

    def step(self, action):
        if os.path.exists(os.environ.get("BREAK_WHEN", "")):
            raise ConnectionError("the simulator has gone")
        return self.env.step(action)


def command(line, log, fuse):
    """Runs in a process of its own."""
    os.environ["BREAK_WHEN"] = str(fuse)
    # A pipe, since a limit on file sizes would also fall on a log file.
    for stream in (1, 2):
        os.dup2(log.fileno(), stream)
    twinrl(line.split())


class Disk:
    """A small file system that can really be filled up, or else a limit on file sizes."""

    def __init__(self, folder):
        self._folder, self._libc = folder, ctypes.CDLL(None)
        # Only root may. In a namespace of its own, the mount cannot outlast this program.
        self.is_real = (
            self._libc.unshare(CLONE_NEWNS) == 0
            and self._libc.mount(b"none", b"/", None, MS_REC | MS_PRIVATE, None) == 0
            and self._libc.mount(b"tmpfs", bytes(folder), b"tmpfs", 0, b"size=32m") == 0
        )

    def fill(self, process, rng):
        if not self.is_real:
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, [rng.randrange(4000)] * 2)
            return
        with open(self._folder / "ballast", "wb", buffering=0) as ballast:
            try:
                while True:
                    ballast.write(bytes(2**20))
            except OSError:
                return

    def make_room(self):
        (self._folder / "ballast").unlink(missing_ok=True)

    def close(self):
        if self.is_real:
            self._libc.umount(bytes(self._folder))


class Bench:
    def __init__(self, folder, rng):
        self.rng, self.runs, self.fuse = rng, folder / "runs", folder / "fuse"
        self.runs.mkdir()
        self.disk = Disk(self.runs)
        # Forking from a process that has only imported the frameworks saves seconds each time.
        self.processes = multiprocessing.get_context("forkserver")
        self.processes.set_forkserver_preload([*BACKENDS, "twinrl.runs", "twinrl.kit"])

    def run(self, line, run, way=None):
        """Return the exit status and the output. With a `way`, stop it that way, at random."""
        output, log = self.processes.Pipe(duplex=False)
        process = self.processes.Process(target=command, args=(line, log, self.fuse))
        process.start()
        log.close()
        if way:
            self._wait_for_a_moment(process, run)
            self._stop(process, way)
        with output, open(output.fileno(), closefd=False) as file:
            text = file.read()
        process.join()
        self.fuse.unlink(missing_ok=True)
        self.disk.make_room()
        return process.exitcode, text

    def _wait_for_a_moment(self, process, run):
        """Any step, and then any point of what follows it: an update, a save, an evaluation."""
        step = self.rng.randrange(-50, STEPS)
        while process.is_alive() and not (
            (run / "config.json").exists() and latest_record(run).get("step", 0) >= step
        ):
            time.sleep(0.001)
        time.sleep(self.rng.uniform(0, 0.04))

    def _stop(self, process, way):
        if not process.is_alive():
            return
        if way == "environment error":
            self.fuse.touch()
        elif way == "full disk":
            self.disk.fill(process, self.rng)
        else:
            os.kill(process.pid, getattr(signal, way))

    def check(self, line, way):
        """Return what differs from the unbroken run, and the step that it was resumed from."""
        whole, run = self.runs / "whole", self.runs / "stopped"
        for folder in (whole, run):
            shutil.rmtree(folder, ignore_errors=True)
        status, text = self.run(f"{line} --logdir {whole}", whole)
        assert status == 0, text
        while True:
            status, text = self.run(f"{line} --logdir {run}", run, way)
            if not is_finished(run):
                break
            # It had ended before the stop came, which tests nothing.
            shutil.rmtree(run)
        if status != STATUS[way]:
            return [f"the exit status {status}:\n{text}"], None
        has_checkpoint = (run / "checkpoint/manifest.json").exists()
        step = load_checkpoint(run / "checkpoint")["step"] if has_checkpoint else 0
        status, text = self.run(f"resume {run}", run)
        if status or "not an exact" in text:
            return [f"the resume:\n{text}"], step
        found, expected = outcome(run), outcome(whole)
        return [name for name in expected if found[name] != expected[name]], step


def outcome(run):
    timeless = {"time": 0, "steps_per_second": 0}
    state = load_checkpoint(run / "checkpoint")
    weights = ("model", "model_500", "model_1000", "best")
    files = {name: run / f"{name}.safetensors" for name in weights}
    return {
        **{name: (read_stamp(file), digest(load_file(file))) for name, file in files.items()},
        "metrics": [record | timeless for record in read_metrics(run)],
        "state": digest([state["agent"], state["steering"]["scores"]]),
    }


def digest(tree):
    def as_text(data):
        return hashlib.sha256(np.asarray(data).tobytes()).hexdigest()

    return as_text(json.dumps(tree, sort_keys=True, default=as_text).encode())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    rng = random.Random(args.seed)
    backends = sorted({installed_or_default(name) for name in BACKENDS})
    kinds = [(name, way, b) for name in ALGORITHMS for way in WAYS for b in backends]
    rng.shuffle(kinds)
    counts, failures = Counter(), 0
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), rng)
        print("the disk is", "really filled" if bench.disk.is_real else "a limit on file sizes")
        try:
            for number in range(args.runs):
                name, way, backend = kinds[number % len(kinds)]
                envs = rng.choice(ENVS[:-1] if name == "lookahead" else ENVS)
                own = f"--backend {backend} {envs} --seed {number}"
                wrong, step = bench.check(f"{name} {ALGORITHMS[name]} {FLAGS} {own}", way)
                verdict = f"DIFFERS in {', '.join(wrong)}" if wrong else "the same"
                print(f"{name} {own}: {way}, resumed from {step}: {verdict}", flush=True)
                counts.update([way, backend, envs])
                failures += bool(wrong)
        finally:
            bench.disk.close()
    print(f"{args.runs - failures} of {args.runs} resumed bit for bit: {dict(counts)}")
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
