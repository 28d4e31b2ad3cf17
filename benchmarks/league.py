"""Time to a score: seconds from typing the command to an evaluation that solves the task.

Every run has one core. All the libraries are evaluated alike, and stop at their own step limits.
Results are kept in --storage, so a league that is run again goes on where it stopped.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean, median
from typing import NamedTuple


class Task(NamedTuple):
    algorithm: str
    #: The mean return over 10 episodes that counts as solved.
    target: float
    evaluate_interval: int


# The targets are Gymnasium's own, but for Pendulum, which has none.
TASKS = {
    "CartPole-v1": Task("ppo", 475, 10_000),
    "Acrobot-v1": Task("ppo", -100, 10_000),
    "Pendulum-v1": Task("sac", -200, 1_000),
    "LunarLander-v3": Task("ppo", 200, 20_000),
}
SB3 = "stable_baselines3"
LIBRARIES = ("twinrl", SB3, "sbx")


def command(library, peers_python, env, seed, folder):
    algorithm, target, interval = TASKS[env]
    flags = ["--env", env, "--seed", seed, "--logdir", folder]
    flags += ["--stop-at-return", target, "--evaluate-interval", interval]
    if library == "twinrl":
        return [sys.executable, "-m", "twinrl", algorithm, *map(str, flags)]
    script = Path(__file__).with_name("contenders") / "with_zoo_settings.py"
    return [peers_python, script, library, algorithm, *map(str, flags)]


def race(library, peers_python, env, seed):
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        run = subprocess.run(
            command(library, peers_python, env, seed, folder), capture_output=True, text=True
        )
        seconds = time.perf_counter() - started
        if run.returncode:
            sys.exit(f"{library} failed on {env}:\n{run.stderr}")
        records = map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())
        *_, last = (record for record in records if "eval_return" in record)
    return {"seconds": seconds, "step": last["step"], "return": last["eval_return"]}


def time_to_solve(result, env):
    return result["seconds"] if result["return"] >= TASKS[env].target else math.inf


def report(results):
    """A failure counts as the slowest of the seeds."""
    medians = {}
    for (env, library), runs in results.items():
        times = [time_to_solve(run, env) for run in runs]
        medians[env, library] = median(times)
        each = ", ".join("failed" if x == math.inf else f"{x:.1f}" for x in times)
        steps = median(run["step"] for run in runs)
        print(f"{env:<15} {library:<18}{median(times):7.1f} s {steps:10,.0f} steps  ({each})")
    envs = {env for env, library in medians if library == "twinrl"}
    for peer in LIBRARIES[1:]:
        if envs and all((env, peer) in medians for env in envs):
            ratio = geometric_mean(medians[env, peer] / medians[env, "twinrl"] for env in envs)
            print(f"twinrl is {ratio:.2f} times as fast as {peer}, in the geometric mean")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers-python", default=sys.executable, help="Python that has the peers")
    parser.add_argument("--only", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--libraries", nargs="+", choices=LIBRARIES, default=LIBRARIES)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(101, 106))
    parser.add_argument("--storage", type=Path, default=Path("logs/league"))
    args = parser.parse_args()
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    args.storage.mkdir(parents=True, exist_ok=True)
    results = {}
    for env in args.only:
        for seed in args.seeds:
            for library in args.libraries:
                file = args.storage / f"{env} {library} {seed}.json"
                if not file.exists():
                    print(f"running {file.stem}", file=sys.stderr)
                    file.write_text(json.dumps(race(library, args.peers_python, env, seed)))
                results.setdefault((env, library), []).append(json.loads(file.read_text()))
    report(results)


if __name__ == "__main__":
    main()
