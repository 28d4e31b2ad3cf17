"""How a trial ended, and what it scored, as its folder shows it."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from twinrl.common.core.values import figure
from twinrl.common.runs import folder
from twinrl.common.runs.metrics import Curve, latest_record, read_curve


class TrialFailure(NamedTuple):
    summary: str
    diverged: bool = False


def outcome(run: Path, failure: TrialFailure | None) -> str:
    if failure:
        return f"FAILED: {failure.summary}"
    if not folder.is_finished(run):
        return f"unfinished at step {latest_record(run).get('step', 0):,}"
    score = final_score(run)
    return "finished" if score is None else f"evaluation return {figure(score)}"


def final_score(run: Path) -> float | None:
    curve = read_curve(run) if folder.is_finished(run) else {}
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
