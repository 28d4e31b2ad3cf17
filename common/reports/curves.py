"""Learning curves, read from run folders and averaged over seeds."""

import json
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from twinrl.backends.tensor import Array
from twinrl.common.core.settings import suggestion
from twinrl.common.envs.catalog import MILESTONES
from twinrl.common.reports.estimates import mean
from twinrl.common.runs.experiments import INCIDENTAL, identity
from twinrl.common.runs.folder import read_config
from twinrl.common.runs.metrics import read_metrics
from twinrl.errors import UsageError

_POINTS = 100
RETURNS = {"episode_return": "training return", "eval_return": "evaluation return"}
#: A game that has one of these also gets a panel of its actions' shares.
_MILESTONES = {f"episode_{name}": title for name, title in MILESTONES.items()}
_USUAL = {"episode_return": "training return", "loss": "loss", **RETURNS, **_MILESTONES}


class Band(NamedTuple):
    steps: Array
    value: Array
    low: Array
    high: Array


class Panel(NamedTuple):
    title: str
    metric: str
    #: By the place of their names among the chart's `labels`, or else among its own.
    bands: dict[int, Band]
    env: str = ""
    ylabel: str = ""
    labels: Sequence[str] = ()


class Chart(NamedTuple):
    panels: list[Panel]
    labels: Sequence[str]
    columns: int = 3

    @property
    def shown(self) -> list[int]:
        """The places of the labels that have a curve."""
        return sorted({number for x in self.panels if not x.labels for number in x.bands})


class PlotGroup(NamedTuple):
    """Runs that differ only in their seed."""

    label: str
    runs: list[list[dict[str, Any]]]

    def metrics(self) -> set[str]:
        return {name for run in self.runs for record in run for name in record}

    def runs_with(self, metric: str) -> int:
        return sum(any(metric in record for record in run) for run in self.runs)

    def band(self, metric: str, smooth: int = 1) -> Band | None:
        """The mean over runs, and its interval. A run counts only at the steps that it covers."""
        curves = [points for run in self.runs if (points := _points(run, metric)).size]
        if not curves:
            return None
        width = max(steps[-1] for steps, _ in curves) / _POINTS
        curves = [smoothed(_binned(steps, values, width), smooth) for steps, values in curves]
        grid = np.unique(np.concatenate([steps for steps, _ in curves]))
        # Steps that some run has, so that none lies in a gap between runs.
        grid = grid[np.unique(np.linspace(0, len(grid) - 1, 2 * _POINTS).round().astype(int))]
        table = np.array([np.interp(grid, x, y, left=np.nan, right=np.nan) for x, y in curves]).T
        estimates = np.empty((3, len(grid)))
        coverages, kinds = np.unique(~np.isnan(table), axis=0, return_inverse=True)
        for kind, covering in enumerate(coverages):
            at = kinds.ravel() == kind
            values = table[at][:, covering]
            value, low, high = mean(values)
            # That of two runs is their range.
            ends = (values.min(axis=1), values.max(axis=1)) if low is None else (low, high)
            estimates[:, at] = value, *ends
        return Band(grid, *estimates)


def chart_of(groups: Sequence[PlotGroup], chosen: Sequence[str], smooth: int) -> Chart:
    """Of the `chosen` metrics, or else of the usual ones."""
    present = [group.metrics() - {"step"} for group in groups]
    logged = set().union(*present)
    titles = {metric: title for metric, title in _USUAL.items() if metric in logged}
    if chosen and logged:
        require_logged(chosen, logged)
        titles = {metric: _title_of(metric, groups) for metric in chosen}
    if not titles:
        raise UsageError(
            "there is nothing to draw yet: no episode has ended, and no update was made"
        )
    panels = []
    for metric, title in titles.items():
        bands = (group.band(metric, smooth) for group in groups)
        panels.append(Panel(title, metric, {k: x for k, x in enumerate(bands) if x}))
    for group, metrics in zip(groups, present, strict=True):
        shares = sorted(name for name in metrics if name.startswith("action_share/"))
        if not chosen and shares and metrics & _MILESTONES.keys():
            title = "share of each action\n" + textwrap.fill(group.label, 45)
            own = {k: x for k, name in enumerate(shares) if (x := group.band(name, smooth))}
            names = [f"action {name.partition('/')[2]}" for name in shares]
            panels.append(Panel(title, "action_share", own, labels=names))
    return Chart(panels, [group.label for group in groups])


def require_logged(chosen: Sequence[str], logged: set[str]) -> None:
    for metric in chosen:
        if metric not in logged:
            hint = suggestion(metric.lower(), logged) or "."
            raise UsageError(
                f"no run has logged {metric!r}{hint} These are logged: {', '.join(sorted(logged))}"
            )


def _title_of(metric: str, groups: Sequence[PlotGroup]) -> str:
    having = sum(group.runs_with(metric) for group in groups)
    total = sum(len(group.runs) for group in groups)
    return textwrap.fill(metric, 45) + (f"\n({having} of {total} runs)" if having < total else "")


def smoothed(curve: Array, points: int) -> Array:
    """Each value becomes the mean of the latest so many, or of as many as there are."""
    if points == 1:
        return curve
    steps, values = curve
    means = [values[max(end - points, 0) : end].mean() for end in range(1, len(values) + 1)]
    return np.array([steps, means])


def curve(records: Sequence[dict[str, Any]], metric: str) -> Array:
    """Return one run's steps and values, averaged down to about a hundred points."""
    steps, values = _points(records, metric)
    return _binned(steps, values, steps[-1] / _POINTS)


def group_runs(folders: Sequence[Path]) -> list[PlotGroup]:
    runs = defaultdict(list)
    for folder in folders:
        config = read_config(folder)
        settings = {k: v for k, v in identity(config).items() if k not in INCIDENTAL}
        key = json.dumps(settings, sort_keys=True)
        runs[key].append(read_metrics(folder))
    described = [json.loads(key) for key in runs]
    return [
        PlotGroup(_label(own, described, len(members)), members)
        for own, members in zip(described, runs.values(), strict=True)
    ]


def _label(own: dict[str, Any], described: list[dict[str, Any]], count: int) -> str:
    """Name the algorithm and the environment, and what sets this group apart from its like."""
    shown = [k for k in ("backend", "preset") if len({other.get(k) for other in described}) > 1]
    alike = [
        o for o in described if all(o.get(k) == own.get(k) for k in ("algorithm", "env", "preset"))
    ]
    shown += [k for k in own if k not in shown and any(other.get(k) != own[k] for other in alike)]
    details = "".join(f", {key}={own[key]}" for key in shown)
    return f"{own['algorithm']} on {own['env']}{details}" + (
        f" ({count} runs)" if count > 1 else ""
    )


def _points(records: Sequence[dict[str, Any]], metric: str) -> Array:
    return np.array([(r["step"], r[metric]) for r in records if metric in r], np.float64).T


def _binned(steps: Array, values: Array, width: float) -> Array:
    _, bins, counts = np.unique(
        np.ceil(steps / (width or 1)), return_inverse=True, return_counts=True
    )
    return np.array([np.bincount(bins, x) / counts for x in (steps, values)])
