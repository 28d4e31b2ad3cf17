"""A sweep's progress, read from its run folders: bars on a terminal, plain lines anywhere else."""

import os
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from twinrl.common.runs.metrics import latest_record
from twinrl.common.sweeps.plan import Trial

_SECONDS_BETWEEN_LINES = 30
_MAX_BARS = 20


class Display:
    def __init__(self, storage: Path, trials: Sequence[Trial]) -> None:
        self.failed = 0
        self._storage = storage
        self._left = {trial.name: trial for trial in trials}
        self._total = len(trials)
        self._bars: dict[str, tqdm[Any]] = {}
        self._overall = tqdm(total=len(trials), unit="trial", disable=not sys.stderr.isatty())
        self._said = self._drawn = time.monotonic()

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

    def end(self, trial: Trial, error: str | None) -> None:
        del self._left[trial.name]
        if trial.name in self._bars:
            self._bars.pop(trial.name).close()
        self.failed += error is not None
        score = latest_record(self._storage / trial.name).get("eval_return")
        done = "finished" if score is None else f"evaluation return {score:.1f}"
        count = f"[{self._total - len(self._left)}/{self._total}]"
        self._say(f"{count} {trial.name}: {done if error is None else f'FAILED: {error}'}")
        self._overall.update()

    def close(self) -> None:
        for bar in (*self._bars.values(), self._overall):
            bar.close()

    def _begun(self) -> list[tuple[Trial, int]]:
        names = sorted(self._left.keys() & os.listdir(self._storage))
        return [(self._left[x], latest_record(self._storage / x).get("step", 0)) for x in names]

    def _say(self, line: str) -> None:
        tqdm.write(line)
        sys.stdout.flush()
