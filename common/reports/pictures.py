"""A report's learning curves: a row of panels for each environment."""

from collections.abc import Sequence

import numpy as np

from twinrl.common.reports import plots
from twinrl.common.reports.curves import RETURNS, Band, Chart, Panel, smoothed
from twinrl.common.reports.estimates import iqm
from twinrl.common.reports.formats import CREATOR
from twinrl.common.reports.results import Group

_POINTS = 50


def chart_of(groups: Sequence[Group], metrics: Sequence[str], smooth: int) -> Chart:
    drawn = [group for group in groups if group.finished]
    labels = [f"{group.label} ({len(group.finished)})" for group in drawn]
    distinct, panels = list(dict.fromkeys(labels)), []
    for env in dict.fromkeys(group.env for group in drawn):
        for metric in metrics or RETURNS:
            bands = {
                distinct.index(label): _band(group, metric, smooth)
                for label, group in zip(labels, drawn, strict=True)
                if group.env == env
            }
            title = metric if metrics else RETURNS[metric]
            panels.append(Panel(title, metric, {k: x for k, x in bands.items() if x}, env))
    return Chart(panels, distinct, columns=len(metrics or RETURNS))


def for_the_page(chart: Chart, style: plots.Style) -> dict[str, bytes]:
    """An SVG picture for each environment."""
    pictures = {}
    for env in dict.fromkeys(panel.env for panel in chart.panels):
        own = chart._replace(panels=[x._replace(env="") for x in chart.panels if x.env == env])
        figure = plots.draw(
            own, style._replace(size=style.size or (11, 3.6 + 0.25 * len(own.shown)))
        )
        pictures[env] = plots.render(figure, "svg", CREATOR, browser_draws_text=True)
    return pictures


def as_files(chart: Chart, style: plots.Style) -> dict[str, bytes]:
    if not chart.panels:
        return {}
    figure = plots.draw(chart, style)
    return {f"curves.{kind}": plots.render(figure, kind, CREATOR) for kind in ("pdf", "svg")}


def _band(group: Group, metric: str, smooth: int) -> Band | None:
    """Over the steps that every run covers."""
    curves = [
        smoothed(run.curves[metric], smooth) for run in group.finished if metric in run.curves
    ]
    if not curves:
        return None
    first, last = max(steps[0] for steps, _ in curves), min(steps[-1] for steps, _ in curves)
    if first > last:
        return None
    grid = np.linspace(first, last, min(_POINTS, *(len(steps) for steps, _ in curves)))
    value, low, high = iqm(np.array([np.interp(grid, *curve) for curve in curves]).T)
    return Band(grid, value, value if low is None else low, value if high is None else high)
