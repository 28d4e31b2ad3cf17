"""Reads the evaluations of runs that may still be going."""

import json
from contextlib import suppress
from pathlib import Path

from twinrl.common.runs.metrics import METRICS

#: The evaluation return by step, in the order of the steps.
Curve = dict[int, float]


def read_curve(run: Path) -> Curve:
    curve = {}
    with suppress(FileNotFoundError), (run / METRICS).open("rb") as file:
        # Most lines are episodes, and parsing them all again at every look would take a core.
        for line in (x for x in file if b'"eval_return"' in x):
            # The line may be half written.
            with suppress(ValueError, KeyError):
                record = json.loads(line)
                curve[record["step"]] = record["eval_return"]
    return curve


def last_score(curve: Curve) -> float | None:
    return curve[max(curve)] if curve else None
