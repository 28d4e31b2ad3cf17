"""A sweep's progress, read from its run folders: bars on a terminal, plain lines anywhere else."""

import os
import sys
import time
from pathlib import Path
from typing import Any

from tqdm import tqdm

from twinrl.common.runs.metrics import latest_record
from twinrl.common.sweeps.plan import Trial

_SECONDS_BETWEEN_LINES = 30
_MAX_BARS = 20


class Display:
    """`total` is how many outcomes are to come."""

    def __init__(self, storage: Path, total: int) -> None:
        self._storage = storage
        self._watched: dict[str, Trial] = {}
        self._told, self._total = 0, total
        self._bars: dict[str, tqdm[Any]] = {}
        self._overall = tqdm(total=total, unit="trial", disable=not sys.stderr.isatty())
        self._said = self._drawn = time.monotonic()

    def watch(self, trial: Trial) -> None:
        self._watched[trial.name] = trial

    def forget(self, trial: Trial) -> None:
        del self._watched[trial.name]
        if trial.name in self._bars:
            self._bars.pop(trial.name).close()

    def refresh(self) -> None:
        now = time.monotonic()
        if self._overall.disable and now - self._said >= _SECONDS_BETWEEN_LINES:
            self._said = now
            for trial, step in self._begun():
                self._say(f"{trial.name}: step {step:,} of {trial.final_step:,}")
        elif not self._overall.disable and now - self._drawn >= 1:
            self._drawn = now
            for trial, step in self._begun():
                if trial.name not in self._bars and len(self._bars) < _MAX_BARS:
                    self._bars[trial.name] = tqdm(
                        desc=trial.name, total=trial.final_step, initial=step, leave=False, unit=""
                    )
                if trial.name in self._bars:
                    self._bars[trial.name].update(step - self._bars[trial.name].n)
            self._overall.refresh()

    def tell(self, outcome: str) -> None:
        self._told += 1
        self._say(f"[{self._told}/{self._total}] {outcome}")
        self._overall.update()

    def close(self) -> None:
        for bar in (*self._bars.values(), self._overall):
            bar.close()

    def _begun(self) -> list[tuple[Trial, int]]:
        there = set(os.listdir(self._storage))
        names = sorted(name for name in self._watched if name.partition("/")[0] in there)
        return [(self._watched[x], latest_record(self._storage / x).get("step", 0)) for x in names]

    def _say(self, line: str) -> None:
        tqdm.write(line)
        sys.stdout.flush()
