"""Reads the evaluations of runs that may still be going."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean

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


def score_at(curve: Curve, step: int) -> float:
    """A run that has ended early keeps its last score. Before its first, it has that one."""
    return curve[step if step in curve else max((x for x in curve if x < step), default=min(curve))]


def mean_curve(going: Sequence[Curve], finished: Sequence[Curve]) -> Curve:
    """Over the steps that every run which is still going has reached."""
    curves = [*going, *finished]
    if not all(curves):
        return {}
    steps = set.intersection(*map(set, going)) if going else set().union(*finished)
    return {step: fmean(score_at(curve, step) for curve in curves) for step in sorted(steps)}
