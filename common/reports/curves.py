"""Learning curves, read from run folders and averaged over seeds."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from twinrl.backends.tensor import Array
from twinrl.common.runs.experiments import INCIDENTAL, identity
from twinrl.common.runs.folder import read_config
from twinrl.common.runs.metrics import read_metrics

_POINTS = 100


class Band(NamedTuple):
    steps: Array
    mean: Array
    low: Array
    high: Array


class PlotGroup(NamedTuple):
    """Runs that differ only in their seed."""

    label: str
    runs: list[list[dict[str, Any]]]

    def metrics(self) -> set[str]:
        return {name for run in self.runs for record in run for name in record}

    def runs_with(self, metric: str) -> int:
        return sum(any(metric in record for record in run) for run in self.runs)

    def band(self, metric: str) -> Band | None:
        """The mean over runs, and their range. A run counts only at the steps that it covers."""
        curves = [points for run in self.runs if (points := _points(run, metric)).size]
        if not curves:
            return None
        width = max(steps[-1] for steps, _ in curves) / _POINTS
        curves = [_binned(steps, values, width) for steps, values in curves]
        grid = np.unique(np.concatenate([steps for steps, _ in curves]))
        table = np.array([np.interp(grid, x, y, left=np.nan, right=np.nan) for x, y in curves])
        return Band(grid, np.nanmean(table, 0), np.nanmin(table, 0), np.nanmax(table, 0))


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
    _, bins, counts = np.unique(np.ceil(steps / width), return_inverse=True, return_counts=True)
    return np.array([np.bincount(bins, x) / counts for x in (steps, values)])
