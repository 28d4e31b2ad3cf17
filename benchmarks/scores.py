"""Final evaluation returns of algorithms over seeds, each run through the `twinrl` command."""

import argparse
import itertools
import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median


def final_record(algorithm, backend, seed, flags):
    with tempfile.TemporaryDirectory() as run:
        command = [sys.executable, "-m", "twinrl", algorithm, "--backend", backend, *flags]
        command += ["--seed", str(seed), "--logdir", run]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return json.loads(Path(run, "metrics.jsonl").read_text().splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other flags go to the algorithm.", allow_abbrev=False
    )
    parser.add_argument("algorithms", nargs="+")
    parser.add_argument("--backends", nargs="+", default=["torch"])
    parser.add_argument("--seeds", type=int, default=3, help="runs seeds 0, 1, ...")
    parser.add_argument("--jobs", type=int, default=2)
    args, flags = parser.parse_known_args()
    with ThreadPoolExecutor(args.jobs) as pool:
        rows = {
            row: [pool.submit(final_record, *row, seed, flags) for seed in range(args.seeds)]
            for row in itertools.product(args.algorithms, args.backends)
        }
        print("| Algorithm | Backend | Return by seed | Median | Seconds |\n|---|---|---|---|---|")
        for (algorithm, backend), runs in rows.items():
            returns = [run.result()["eval_return"] for run in runs]
            seconds = median(run.result()["time"] for run in runs)
            listed = ", ".join(f"{value:.0f}" for value in returns)
            print(
                f"| `{algorithm}` | {backend} | {listed} | {median(returns):.0f} | {seconds:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
