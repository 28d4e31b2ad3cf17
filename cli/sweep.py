"""Run a TOML file's combinations, or its search, on Ray. Run it again to finish what is left."""

import argparse
import gc
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

from twinrl import algorithms, runs
from twinrl.common.commands.arguments import Parser
from twinrl.common.core.secrets import secrets_in
from twinrl.common.distributed.cluster import hear_sigterm
from twinrl.common.runs import folder
from twinrl.common.runs.files import read_versioned_json, write_versioned_json
from twinrl.common.sweeps.file import read_sweep
from twinrl.common.sweeps.plan import Planner, Trial, at, listed
from twinrl.common.sweeps.pool import open_pool
from twinrl.common.sweeps.schedule import run_searches, run_trials
from twinrl.common.sweeps.search import Search, require_optuna
from twinrl.common.sweeps.search_plan import SearchPlan, plan_searches
from twinrl.errors import UsageError

#: Digests of the user's code and data, for the start of each run folder's name.
Contents = dict[str, dict[str, str]]


def main(argv: Sequence[str]) -> None:
    parser = Parser(prog="twinrl sweep", description=__doc__)
    parser.add_argument("file", type=Path, metavar="FILE", help="see docs/sweeps.md and tuning.md")
    parser.add_argument(
        "--storage", type=Path, metavar="DIR", help="holds the run folders (logs/<file's name>)"
    )
    parser.add_argument("--address", help="of a Ray cluster; by default one starts on this machine")
    parser.add_argument("--dry-run", action="store_true", help="check the file and list its trials")
    args = parser.parse_args(argv)
    with at(str(args.file)):
        blocks, named, search = read_sweep(args.file)
        planner = Planner(algorithms.find, args.file.parent)
        trials = planner.trials(blocks) if search is None else []
        plans = [] if search is None else plan_searches(planner, blocks[0], search)
    storage = (args.storage or named or Path("logs", args.file.stem)).expanduser().resolve()
    contents = _unchanged_contents(planner.contents, storage)
    if plans:
        _search(plans, storage, contents, args)
    else:
        _sweep(trials, storage, contents, args)


def _unchanged_contents(contents: Contents, storage: Path) -> Contents:
    """Add those that the folder knows. Its finished runs must be of the same code and data."""
    file = storage / folder.SWEEP
    earlier = read_versioned_json(file, "trials").get("contents", {}) if file.exists() else {}
    for stem in sorted(contents.keys() & earlier.keys()):
        changed = [name for name, x in contents[stem].items() if earlier[stem].get(name) != x]
        folders = [*storage.glob(f"{stem}_seed*"), *storage.glob(f"{stem}/*")] if changed else []
        if any(map(folder.is_finished, folders)):
            raise UsageError(
                f"the {changed[0]} of {stem} has changed since some of its runs finished. Start "
                f"anew with another --storage, or delete {file} to keep those runs as they are"
            )
    return {**earlier, **contents}


def _sweep(
    trials: Sequence[Trial], storage: Path, contents: Contents, args: argparse.Namespace
) -> None:
    left = [trial for trial in trials if not folder.is_finished(storage / trial.name)]
    if args.dry_run:
        for trial in left:
            print(f"{trial.name} {listed(trial.settings)}".rstrip())
    print(f"{len(left):,} of {len(trials):,} trials to run, in {storage}", flush=True)
    if args.dry_run:
        return
    with _claimed(storage, trials, contents):
        if not left:
            return
        with open_pool(run_trial, storage, args.address, left) as pool:
            failed = run_trials(pool, left, storage)
    if failed:
        sys.exit(f"{failed:,} of {len(trials):,} trials failed; each has an {folder.ERROR}")
    if unfinished := sum(not folder.is_finished(storage / trial.name) for trial in left):
        print(f"{unfinished:,} of {len(trials):,} trials are unfinished; the same command goes on")


def _search(
    plans: Sequence[SearchPlan], storage: Path, contents: Contents, args: argparse.Namespace
) -> None:
    with at(str(args.file)):
        print("\n".join(_outline(plans, storage)), flush=True)
    if args.dry_run:
        return
    require_optuna()
    with _claimed(storage, [], contents):
        searches = [Search(plan, storage) for plan in plans]
        if first_runs := [run for search in searches if (run := search.next_run())]:
            with open_pool(run_trial, storage, args.address, first_runs) as pool:
                run_searches(pool, searches, storage)
    for search in searches:
        print("", *search.news, *search.summary(), sep="\n")
    if wrong := [search.plan.name for search in searches if search.went_wrong]:
        sys.exit(f"not all went well in {', '.join(wrong)}; a failed run has an {folder.ERROR}")


def _outline(plans: Sequence[SearchPlan], storage: Path) -> Iterator[str]:
    """What the searches are going to do, and how far they have come."""
    for plan in plans:
        candidates = plan.read_record(storage).candidates
        left = plan.table.trials - sum(x.state not in ("unfinished", "failed") for x in candidates)
        yield f"{plan.name} {listed(plan.fixed.settings)}".rstrip()
        yield from (f"  {name}: {dimension}" for name, dimension in plan.space.items())
        yield (
            f"  {left:,} of {plan.table.trials:,} trials to run on seeds {plan.seeds}, "
            f"{'with' if plan.table.prune else 'without'} pruning, "
            f"and then the best on seeds {plan.final_seeds}"
        )
    yield f"in {storage}"
    stored = {path.parent.name for path in storage.glob(f"*/{folder.SEARCH}")}
    for name in sorted(stored - {plan.name for plan in plans}):
        yield f"the search {name} there has other fixed settings, and is left as it is"


@contextmanager
def _claimed(storage: Path, trials: Sequence[Trial], contents: Contents) -> Iterator[None]:
    storage.mkdir(parents=True, exist_ok=True)
    try:
        with filelock.FileLock(storage / ".sweep.lock", blocking=False):
            names, known = [t.name for t in trials], {stem: x for stem, x in contents.items() if x}
            write_versioned_json(storage / folder.SWEEP, {"trials": names, "contents": known})
            yield
    except filelock.Timeout:
        raise UsageError(f"another sweep is running in {storage}") from None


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
        if secrets_in(trial.settings.get("env_kwargs")):
            resources["env_kwargs"] = trial.settings["env_kwargs"]
        runs.resume(run, quiet=True, **resources).close()
    else:
        (run / folder.ERROR).unlink(missing_ok=True)
        with algorithms.find(trial.algorithm)(**trial.settings, **resources) as agent:
            agent.keeps_history = False
            agent.train(logdir=run, quiet=True)
