"""Steps a second while learning: twinrl against its peers, in turn and on the same work."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import median

import replay_memory

PONG = {
    "env": "PongNoFrameskip-v4",
    "batch_size": 32,
    "buffer_size": 10_000,
    "update_start": 400,
    "update_interval": 4,
    "target_update_interval": 10_000,
    "epsilon": 0.1,
    "lr": 2.5e-4,
    "decay": 0.95,
    "eps": 1e-2,
}
# The work's name and settings, twinrl's backend, and the peer.
PAIRS = [
    ("DQN, Pong", PONG, "torch", "stable_baselines3"),
    ("DQN, Pong", PONG, "nnabla", "nnabla_rl"),
]


def measure(python, contender, work):
    script = Path(__file__).with_name("contenders") / f"with_{contender}.py"
    done = subprocess.run([python, script, json.dumps(work)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{contender} failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def best_threads(python, contender, work):
    short = work | {"seconds": work["seconds"] / 3}
    counts = {1, len(os.sched_getaffinity(0))}
    return max(counts, key=lambda n: measure(python, contender, short | {"threads": n})["rate"])


def compare(sides, work, rounds):
    threads = [best_threads(*side, work) for side in sides]
    results = [
        [measure(*side, work | {"threads": n}) for side, n in zip(sides, threads, strict=True)]
        for _ in range(rounds)
    ]
    for (_, name), n, runs in zip(sides, threads, zip(*results, strict=True), strict=True):
        rate, peak = median(run["rate"] for run in runs), max(run["peak_mb"] for run in runs)
        print(f"  {name:<18}{rate:8.1f} steps/s  {peak:6.0f} MB peak  threads: {n}")
    ratios = [ours["rate"] / theirs["rate"] for ours, theirs in results]
    print(f"  ratio {median(ratios):.2f} (from {min(ratios):.2f} to {max(ratios):.2f})", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers-python", required=True, help="Python that has the peers")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=10, help="timed in each run")
    args = parser.parse_args()
    for name, work, backend, peer in PAIRS:
        print(f"{name}, on {backend}:")
        sides = [(sys.executable, "twinrl"), (args.peers_python, peer)]
        compare(sides, work | {"backend": backend, "seconds": args.seconds}, args.rounds)
    replay_memory.main()


if __name__ == "__main__":
    main()
