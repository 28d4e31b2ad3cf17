"""Keeps the pool busy until there is nothing left to run."""

import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from twinrl.common.sweeps.display import Display
from twinrl.common.sweeps.outcomes import outcome
from twinrl.common.sweeps.plan import Trial
from twinrl.common.sweeps.pool import Pool
from twinrl.common.sweeps.search import Search


def run_trials(pool: Pool, trials: Sequence[Trial], storage: Path) -> int:
    """Return how many failed."""
    failed = 0
    with closing(Display(storage, len(trials))) as display:
        for trial in trials:
            pool.start(trial)
            display.watch(trial)
        while pool:
            for trial, failure in pool.wait(1):
                failed += failure is not None
                display.forget(trial)
                display.tell(f"{trial.name}: {outcome(storage / trial.name, failure)}")
            display.refresh()
    return failed


def run_searches(pool: Pool, searches: Sequence[Search], storage: Path) -> None:
    """A trial is sampled only when it can start, so that it draws on every result so far."""
    block = searches[0].plan.fixed.block
    owners: dict[str, Search] = {}
    with closing(Display(storage, sum(x.outcomes_to_come for x in searches))) as display:
        while True:
            while pool.has_room(block.cpus, block.gpus) and (search := _next_to_run(searches)):
                run = search.take()
                owners[run.name] = search
                pool.start(run)
                display.watch(run)
            began = time.monotonic()
            for search in searches:
                for run in search.review():
                    pool.stop(run)
                while search.news:
                    display.tell(search.news.pop(0))
            if not pool:
                return
            display.refresh()
            # Long runs take long to review, and that must not cost the trials a core.
            seconds = min(max(20 * (time.monotonic() - began), 0.2), 10)
            for run, failure in pool.wait(seconds):
                display.forget(run)
                owners.pop(run.name).end(run, failure)


def _next_to_run(searches: Sequence[Search]) -> Search | None:
    least_busy_first = sorted(searches, key=lambda search: len(search.running))
    return next((search for search in least_busy_first if search.next_run()), None)
