"""Time and memory for a log of 50 columns, with interleaved episodes, to be loaded."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb
from dataset_loading import megabytes

from twinrl.algorithms.cql import CQL
from twinrl.common.commands.arguments import count

COLUMNS = {"obs_columns": "s*", "action_columns": "a", "reward_column": "r"}
COLUMNS |= {"episode_column": "episode", "terminated_column": "done"}


def table(rows):
    observations = ", ".join(f"round(2 * random() - 1, 6) AS s{n}" for n in range(46))
    return duckdb.sql(
        f"SELECT range % 50 + 50 * (range // 20000) AS episode, {observations}, "
        "(3 * random())::INT AS a, round(random(), 3) AS r, random() < 0.001 AS done "
        f"FROM range({rows})"
    )


def load(path):
    CQL(dataset=table(1000).df(), **COLUMNS).prepare()
    before, started = megabytes("VmRSS"), time.perf_counter()
    CQL(dataset=path, **COLUMNS).prepare()
    seconds, peak = time.perf_counter() - started, megabytes("VmHWM") - before
    print(f"{path.name} of {path.stat().st_size / 1e6:.0f} MB: {seconds:.1f} s, {peak:.0f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=count, default=1_000_000)
    parser.add_argument("--load", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.load:
        return load(args.load)
    with tempfile.TemporaryDirectory() as folder:
        table(args.rows).write_csv(f"{folder}/log.csv")
        table(args.rows).write_parquet(f"{folder}/log.parquet")
        for path in sorted(Path(folder).iterdir()):
            subprocess.run([sys.executable, __file__, "--load", path], check=True)


if __name__ == "__main__":
    main()
