"""`metrics.jsonl` and its TensorBoard copy."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from twinrl.common.runs.tensorboard import EventFile
from twinrl.errors import UsageError

METRICS = "metrics.jsonl"
#: The evaluation return by step, in the order of the steps.
Curve = dict[int, float]


class MetricsLog:
    """Goes on after the first `lines` lines. Any later ones will be written again, so they go."""

    def __init__(self, run: Path, lines: int, step: int) -> None:
        self.lines = 0
        self._file = (run / METRICS).open("ab+")
        self._file.seek(0)
        kept = 0
        while self.lines < lines and (line := self._file.readline()).endswith(b"\n"):
            self.lines += 1
            kept += len(line)
        self._file.truncate(kept)
        self._events = EventFile(run / "tensorboard", first_step=step + 1)

    def log(self, step: int, seconds: float, metrics: Mapping[str, Any]) -> None:
        line = json.dumps({"step": step, "time": round(seconds, 3), **metrics})
        self._file.write(f"{line}\n".encode())
        self._file.flush()
        self.lines += 1
        self._events.log(step, metrics)

    def sync(self) -> None:
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()
        self._events.close()


def latest_record(run: Path) -> dict[str, Any]:
    """The last whole line, or nothing. It costs the same however long the run is."""
    with suppress(OSError, ValueError, IndexError), (run / METRICS).open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - 2**14, 0))
        return dict(json.loads(file.read().split(b"\n")[-2]))
    return {}


def read_metrics(run: Path) -> list[dict[str, Any]]:
    """Read every whole line. The last one may be unfinished, if the run is going or was killed."""
    path = run / METRICS
    records = []
    for number, line in enumerate(path.read_bytes().splitlines(keepends=True), 1):
        try:
            record = json.loads(line)
        except ValueError:
            if not line.endswith(b"\n") or line.isspace():
                continue
            record = None
        if not isinstance(record, dict) or "step" not in record:
            raise UsageError(f"line {number} of {path} is damaged: it is not a record with a step")
        records.append(record)
    return records


def read_curve(run: Path) -> Curve:
    """The evaluations of a run that may still be going."""
    curve = {}
    with suppress(FileNotFoundError), (run / METRICS).open("rb") as file:
        # Most lines are episodes, and parsing them all again at every look would take a core.
        for line in (x for x in file if b'"eval_return"' in x):
            # The line may be half written.
            with suppress(ValueError, KeyError):
                record = json.loads(line)
                curve[record["step"]] = record["eval_return"]
    return curve
