"""Steps a second while learning: twinrl against its peers, in turn and on the same work."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median

from limits import limit

from twinrl.backends import get_backend

PONG = {
    "algorithm": "dqn",
    "env": "PongNoFrameskip-v4",
    "batch_size": 32,
    "buffer_size": 10_000,
    "update_start": 400,
    "update_interval": 4,
    "warm_up": 440,
    "target_update_interval": 10_000,
    "epsilon": 0.1,
    "optimizer": "rmsprop",
    "lr": 2.5e-4,
    "decay": 0.95,
    "eps": 1e-2,
}
CARTPOLE = PONG | {
    "env": "CartPole-v1",
    "batch_size": 128,
    "update_interval": 1,
    "target_update_interval": 500,
    "optimizer": "adam",
    "eps": 1e-8,
}
# PPO and SAC take Stable-Baselines3's defaults for what is not named here.
# Its PPO reports a step before it learns from it, so a warm-up of two rollouts has one update.
PPO = {"algorithm": "ppo", "env": "CartPole-v1", "update_interval": 2048, "warm_up": 2 * 2048}
PPO |= {"num_envs": 1, "batch_size": 64, "epochs": 10}
WIDE_PPO = PPO | {"num_envs": 256, "batch_size": 2048, "epochs": 2, "threads": 1}
WIDE_PPO |= {"update_interval": 32 * 256, "warm_up": 2 * 32 * 256}
PONG_PPO = PPO | {"env": PONG["env"], "num_envs": 8, "batch_size": 256, "epochs": 4}
PONG_PPO |= {"update_interval": 128 * 8, "warm_up": 2 * 128 * 8}
SAC = {"algorithm": "sac", "env": "Pendulum-v1", "update_interval": 1, "warm_up": 300}
SAC |= {"hidden": [256, 256], "batch_size": 256, "update_start": 256}
SMALL_SAC = SAC | {"hidden": [64, 64], "batch_size": 100}

TORCH, NNABLA = {"backend": "torch"}, {"backend": "nnabla"}
BF16, COMPILE = TORCH | {"precision": "bf16"}, {"compile": True}
ON_TORCH = [TORCH, TORCH | COMPILE]
ON_BOTH = [*ON_TORCH, NNABLA]
IN_BF16 = [BF16, BF16 | COMPILE]
# To save trials, twinrl gets one thread for small networks. The peers still get their best count.
ON_ONE_THREAD = [way | {"threads": 1} for way in ON_BOTH]

SB3 = "stable_baselines3"
SAC_PEERS = ["sbx", SB3, "rltools"]
# For each name: the work, the peers, and twinrl's ways of doing it. Ratios are to the first peer.
CONTESTS = {
    "dqn-cartpole": (CARTPOLE, [SB3], ON_ONE_THREAD),
    "ppo-cartpole": (PPO, [SB3], ON_ONE_THREAD),
    "sac-pendulum": (SAC, SAC_PEERS, ON_BOTH),
    "sac-pendulum-64": (SMALL_SAC, SAC_PEERS, ON_ONE_THREAD),
    "ppo-vector-cartpole": (WIDE_PPO | {"vector": True}, [SB3], ON_BOTH),
    "dqn-pong": (PONG, [SB3], [*ON_TORCH, *IN_BF16, NNABLA]),
    "ppo-pong": (PONG_PPO, [SB3], [*ON_TORCH, *IN_BF16]),
    "dqn-pong-nnabla": (PONG, ["nnabla_rl"], [NNABLA]),
    "ppo-256-cartpoles": (WIDE_PPO, [SB3], ON_BOTH),
    "ppo-256-idle": (WIDE_PPO | {"env": "idle:Idle-v0"}, [SB3], ON_BOTH),
}
# RLtools needs MKL, a C++ compiler and Python's headers.
OPTIONAL_PEERS = {"rltools"}
TRIAL_SECONDS = 1


class ContenderError(Exception):
    pass


class Contender:
    """A process that warms up once, and then learns only while it is being timed."""

    def __init__(self, python, name, work):
        self.name, self.work, self.threads = name, work, work["threads"]
        script = Path(__file__).with_name("contenders") / f"with_{name}.py"
        self.log = tempfile.TemporaryFile("w+")  # noqa: SIM115  `close` closes it.
        started = time.perf_counter()
        self.process = subprocess.Popen(
            [python, script, json.dumps(work)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            text=True,
        )
        self.label = self.next_report()["label"]
        self.seconds_to_start = time.perf_counter() - started

    def measure(self, seconds):
        print(seconds, file=self.process.stdin, flush=True)
        return self.next_report()

    def next_report(self):
        for line in self.process.stdout:
            # Compiled libraries write here too.
            if line.startswith("{"):
                return json.loads(line)
        self.log.seek(0)
        raise ContenderError(f"{self.name} failed:\n{self.log.read()}")

    def close(self):
        self.process.kill()
        self.process.communicate()
        self.log.close()


def at_best_threads(python, name, work):
    if "threads" in work:
        return Contender(python, name, work)
    counts = sorted({1, len(os.sched_getaffinity(0))})
    tried = [Contender(python, name, work | {"threads": count}) for count in counts]
    if len(tried) == 1:
        return tried[0]
    slower, faster = sorted(tried, key=lambda one: one.measure(TRIAL_SECONDS)["rate"])
    slower.close()
    # The second may have found in a cache what the first had to compile.
    faster.seconds_to_start = max(one.seconds_to_start for one in tried)
    return faster


def compare(sides, rounds, seconds):
    """Ratios are to the first side."""
    with ExitStack() as stack:
        contenders = []
        for python, name, work in sides:
            try:
                contenders.append(stack.enter_context(closing(at_best_threads(python, name, work))))
            except ContenderError as error:
                if name not in OPTIONAL_PEERS:
                    raise
                print(f"  {name} is left out: {str(error).splitlines()[-1]}")
        by_round = [[one.measure(seconds) for one in contenders] for _ in range(rounds)]
    results = list(zip(*by_round, strict=True))
    for one, runs in zip(contenders, results, strict=True):
        rate, peak = median(run["rate"] for run in runs), max(run["peak_mb"] for run in runs)
        line = f"  {one.label:<30}{rate:9.1f} steps/s {peak:5.0f} MB peak"
        line += f" {one.seconds_to_start:5.1f} s to start  threads: {one.threads}"
        if not one.work["gpu"]:
            line += f"  {rate / limit(one.work, one.threads):4.0%} of the limit"
        if runs is not results[0]:
            ratios = [a["rate"] / b["rate"] for a, b in zip(runs, results[0], strict=True)]
            line += f"  ratio {median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        print(line, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers-python", default=sys.executable, help="Python that has the peers")
    parser.add_argument("--only", nargs="+", choices=CONTESTS, default=CONTESTS)
    parser.add_argument("--backend", choices=["torch", "nnabla"], help="leave out the other")
    parser.add_argument("--first-peer", action="store_true", help="leave out any other peers")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2, help="timed in each round")
    parser.add_argument("--gpu", action="store_true", help="torch against Stable-Baselines3 on it")
    args = parser.parse_args()
    backend = "torch" if args.gpu else args.backend
    has_bf16 = args.gpu or get_backend("torch", precision="bf16").precision == "bf16"
    for name in args.only:
        work, peers, ways = CONTESTS[name]
        work = work | {"gpu": args.gpu}
        peers = [SB3] if args.gpu else peers[:1] if args.first_peer else peers
        theirs = [(args.peers_python, peer, work) for peer in peers]
        ways = [way for way in ways if backend in (None, way["backend"])]
        ways = [way for way in ways if has_bf16 or way not in IN_BF16]
        ways = [way for way in ways if not (args.gpu and way.get("compile"))]
        if ours := [(sys.executable, "twinrl", work | way) for way in ways]:
            print(f"{name}:", flush=True)
            try:
                compare([*theirs, *ours], args.rounds, args.seconds)
            except ContenderError as error:
                sys.exit(str(error))


if __name__ == "__main__":
    main()
