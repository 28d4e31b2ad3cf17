"""Run every combination in a TOML file on Ray. Run it again to finish what is left."""

import gc
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import filelock

from twinrl import algorithms, runs
from twinrl.common.commands.arguments import Parser
from twinrl.common.runs import folder
from twinrl.common.runs.files import FORMAT_VERSION, write_atomically
from twinrl.common.sweeps.file import read_sweep
from twinrl.common.sweeps.plan import Planner, Trial
from twinrl.common.sweeps.pool import open_pool
from twinrl.common.sweeps.schedule import run_trials
from twinrl.common.sweeps.signals import hear_sigterm
from twinrl.errors import UsageError


def main(argv: Sequence[str]) -> None:
    parser = Parser(prog="twinrl sweep", description=__doc__)
    parser.add_argument("file", type=Path, metavar="FILE", help="see docs/sweeps.md")
    parser.add_argument(
        "--storage", type=Path, metavar="DIR", help="holds the run folders (logs/<file's name>)"
    )
    parser.add_argument("--address", help="of a Ray cluster; by default one starts on this machine")
    parser.add_argument("--dry-run", action="store_true", help="check the file and list its trials")
    args = parser.parse_args(argv)
    try:
        blocks, named, _ = read_sweep(args.file)
        trials = Planner(algorithms.find, args.file.parent).trials(blocks)
    except UsageError as error:
        raise UsageError(f"{args.file}: {error}") from error
    storage = (args.storage or named or Path("logs", args.file.stem)).expanduser().resolve()
    left = [trial for trial in trials if not folder.is_finished(storage / trial.name)]
    if args.dry_run:
        for trial in left:
            print(f"{trial.name} {trial.flags}".rstrip())
    print(f"{len(left):,} of {len(trials):,} trials to run, in {storage}", flush=True)
    if args.dry_run:
        return
    storage.mkdir(parents=True, exist_ok=True)
    try:
        with filelock.FileLock(storage / ".sweep.lock", blocking=False):
            listed = {"format_version": FORMAT_VERSION, "trials": [t.name for t in trials]}
            write_atomically(storage / folder.SWEEP, json.dumps(listed, indent=1).encode())
            if not left:
                return
            with open_pool(run_trial, storage, args.address, left) as pool:
                failed = run_trials(pool, left, storage)
    except filelock.Timeout:
        raise UsageError(f"another sweep is running in {storage}") from None
    if failed:
        sys.exit(f"{failed:,} of {len(trials):,} trials failed; each has an {folder.ERROR}")


def run_trial(
    trial: Trial, storage: Path, working_folder: str, environment: dict[str, str]
) -> None:
    """Start the trial, or go on with it. Ray calls this in a worker."""
    if not (storage / folder.SWEEP).exists():
        raise UsageError(f"this node cannot see {storage}; a cluster needs a shared folder")
    hear_sigterm()
    os.environ.update(environment)
    if working_folder not in sys.path:
        sys.path.append(working_folder)
    # A worker goes from trial to trial, and the last one's replay buffer may still be in memory.
    gc.collect()
    run = storage / trial.name
    resources: dict[str, Any] = {"threads": trial.cpus, "gpu": trial.gpus > 0}
    folder.wait_for_writer(run)
    if (run / folder.CONFIG).exists():
        runs.resume(run, quiet=True, **resources).close()
    else:
        with algorithms.find(trial.algorithm)(**trial.settings, **resources) as agent:
            agent.train(logdir=run, quiet=True)
