"""Steps a second while learning: twinrl against its peers, in turn and on the same work."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import median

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
# These two take Stable-Baselines3's defaults.
PPO = {"algorithm": "ppo", "env": "CartPole-v1", "update_interval": 2048, "warm_up": 2048}
PPO |= {"num_envs": 1, "batch_size": 64, "epochs": 10}
SAC = {"algorithm": "sac", "env": "Pendulum-v1", "update_interval": 1, "warm_up": 300}
WIDE_PPO = PPO | {"num_envs": 256, "batch_size": 2048, "epochs": 2, "threads": 1}
WIDE_PPO |= {"update_interval": 32 * 256, "warm_up": 32 * 256}

TORCH, NNABLA = {"backend": "torch"}, {"backend": "nnabla"}
BF16 = TORCH | {"precision": "bf16"}
# For each name: the work, the peer, and twinrl's ways of doing it.
CONTESTS = {
    "dqn-pong": (PONG, "stable_baselines3", [TORCH, BF16]),
    "dqn-pong-nnabla": (PONG, "nnabla_rl", [NNABLA]),
    "dqn-cartpole": (CARTPOLE, "stable_baselines3", [TORCH, NNABLA]),
    "ppo-cartpole": (PPO, "stable_baselines3", [TORCH, NNABLA]),
    "ppo-256-cartpoles": (WIDE_PPO, "stable_baselines3", [TORCH, NNABLA]),
    "ppo-vector-cartpole": (WIDE_PPO | {"vector": True}, "stable_baselines3", [TORCH, NNABLA]),
    "ppo-256-idle": (WIDE_PPO | {"env": "idle:Idle-v0"}, "stable_baselines3", [TORCH, NNABLA]),
    "sac-pendulum": (SAC, "stable_baselines3", [TORCH, NNABLA]),
}


def measure(python, contender, work):
    script = Path(__file__).with_name("contenders") / f"with_{contender}.py"
    done = subprocess.run([python, script, json.dumps(work)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{contender} failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def at_best_threads(python, contender, work):
    if "threads" in work:
        return python, contender, work
    short = work | {"seconds": work["seconds"] / 3}
    counts = {1, len(os.sched_getaffinity(0))}
    best = max(counts, key=lambda n: measure(python, contender, short | {"threads": n})["rate"])
    return python, contender, work | {"threads": best}


def compare(sides, rounds):
    """The first side is the peer."""
    sides = [at_best_threads(*side) for side in sides]
    results = list(zip(*([measure(*side) for side in sides] for _ in range(rounds)), strict=True))
    for (_, name, work), runs in zip(sides, results, strict=True):
        rate, peak = median(run["rate"] for run in runs), max(run["peak_mb"] for run in runs)
        line = f"  {runs[0].get('label', name):<22}{rate:8.1f} steps/s {peak:6.0f} MB peak"
        line += f"  threads: {work['threads']}"
        if runs is not results[0]:
            ratios = [a["rate"] / b["rate"] for a, b in zip(runs, results[0], strict=True)]
            line += f"  ratio {median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        print(line, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers-python", default=sys.executable, help="Python that has the peers")
    parser.add_argument("--only", nargs="+", choices=CONTESTS, default=CONTESTS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=6, help="timed in each run")
    parser.add_argument("--gpu", action="store_true", help="put both sides on it; torch only")
    args = parser.parse_args()
    for name in args.only:
        work, peer, ways = CONTESTS[name]
        work = work | {"seconds": args.seconds, "gpu": args.gpu}
        ours = [(sys.executable, "twinrl", work | {"way": way}) for way in ways]
        ours = [side for side, way in zip(ours, ways, strict=True) if not args.gpu or way != NNABLA]
        if ours:
            print(f"{name}:")
            compare([(args.peers_python, peer, work), *ours], args.rounds)


if __name__ == "__main__":
    main()
