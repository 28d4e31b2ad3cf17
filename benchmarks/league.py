"""Time to a score: seconds from typing the command to an evaluation that solves the task.

Every run has one core. All the libraries are evaluated alike, and a run fails if it reaches its
own step limit, or five minutes. Results are kept in --storage, so a league that is run again goes
on where it stopped.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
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
    "LunarLander-v3": Task("ppo", 200, 50_000),
}
LIBRARIES = ("twinrl", "stable_baselines3", "sbx")
MOST_SECONDS = 300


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
        line, started = command(library, peers_python, env, seed, folder), time.perf_counter()
        with suppress(subprocess.TimeoutExpired):
            run = subprocess.run(line, capture_output=True, text=True, timeout=MOST_SECONDS)
            if run.returncode:
                sys.exit(f"{library} broke down on {env}:\n{run.stderr}")
        seconds = time.perf_counter() - started
        records = map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())
        *_, last = (record for record in records if "eval_return" in record)
    return {"seconds": seconds, "step": last["step"], "return": last["eval_return"]}


def time_to_solve(result, env):
    return result["seconds"] if result["return"] >= TASKS[env].target else math.inf


def report(results):
    """A failure counts as the slowest of the seeds. In a ratio, a peer's has the time it took."""
    medians = {}
    for (env, library), runs in results.items():
        times = [time_to_solve(run, env) for run in runs]
        spent = [run["seconds"] for run in runs]
        medians[env, library] = median(times if library == "twinrl" else spent)
        each = ", ".join("failed" if x == math.inf else f"{x:.1f}" for x in times)
        steps = median(run["step"] for run in runs)
        print(f"{env:<15} {library:<18}{median(times):7.1f} s {steps:10,.0f} steps  ({each})")
    envs = {env for env, library in medians if library == "twinrl"}
    for peer in LIBRARIES[1:]:
        if envs and all((env, peer) in medians for env in envs):
            ratios = [medians[env, peer] / medians[env, "twinrl"] for env in envs]
            mean = geometric_mean(ratios) if all(ratios) else 0
            print(f"twinrl is at least {mean:.2f} times as fast as {peer}, in the geometric mean")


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
