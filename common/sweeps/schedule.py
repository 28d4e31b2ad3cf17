"""Keeps the pool busy until there is nothing left to run."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from twinrl.common.sweeps.display import Display
from twinrl.common.sweeps.outcomes import outcome
from twinrl.common.sweeps.plan import Trial
from twinrl.common.sweeps.pool import Pool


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
