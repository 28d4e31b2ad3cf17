"""Pictures. They are drawn without pyplot, so they need no display and change no global state."""

import io
import textwrap
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from twinrl.backends.tensor import Array
from twinrl.common.core.settings import suggestion
from twinrl.common.core.writing import replacing
from twinrl.common.envs.catalog import MILESTONES
from twinrl.common.reports.curves import Band, PlotGroup
from twinrl.errors import UsageError

#: A game that has one of these also gets a panel of its actions' shares.
_MILESTONES = {f"episode_{name}": title for name, title in MILESTONES.items()}
_PANELS = {
    "episode_return": "training return",
    "loss": "loss",
    "eval_return": "evaluation return",
    **_MILESTONES,
}


@matplotlib.rc_context({"text.parse_math": False})
def plot_runs(groups: Sequence[PlotGroup], path: Path, chosen: Sequence[str] = ()) -> None:
    """Draw the `chosen` metrics, or else the usual ones."""
    present = [group.metrics() - {"step"} for group in groups]
    logged = set().union(*present)
    panels = {metric: title for metric, title in _PANELS.items() if metric in logged}
    games = [g for g, metrics in zip(groups, present, strict=True) if metrics & _MILESTONES.keys()]
    if chosen and logged:
        _require_logged(chosen, logged)
        panels, games = {metric: _title_of(metric, groups) for metric in chosen}, []
    if not panels:
        raise UsageError(
            "there is nothing to draw yet: no episode has ended, and no update was made"
        )
    count = len(panels) + len(games)
    rows, columns = -(-count // 3), min(count, 3)
    figure = Figure((max(4.4 * columns, 8), 3.2 * rows + 0.25 * len(groups)), layout="constrained")
    places = (figure.add_subplot(rows, columns, number + 1) for number in range(count))
    for metric, title in panels.items():
        axes = _titled(next(places), title)
        for number, group in enumerate(groups):
            _draw_band(axes, group.band(metric), number)
    for group in games:
        axes = _titled(next(places), "share of each action\n" + textwrap.fill(group.label, 45))
        shares = sorted(name for name in group.metrics() if name.startswith("action_share/"))
        for number, name in enumerate(shares):
            _draw_band(axes, group.band(name), 9 - number, label=f"action {number}")
        if shares:
            axes.legend(fontsize="small")
    _legend(figure, [group.label for group in groups])
    _save(figure, path)


def _require_logged(chosen: Sequence[str], logged: set[str]) -> None:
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


@matplotlib.rc_context({"text.parse_math": False, "svg.fonttype": "none"})
def bands_as_svg(labels: Sequence[str], panels: Mapping[str, Sequence[Band | None]]) -> bytes:
    """Each panel has a band, or None, for each label."""
    columns = max(1, min(4, 110 // (max(map(len, labels)) + 6)))
    figure = Figure((11, 3.6 + 0.25 * -(-len(labels) // columns)), layout="constrained")
    for place, (title, bands) in enumerate(panels.items(), 1):
        axes = _titled(figure.add_subplot(1, len(panels), place), title)
        for number, band in enumerate(bands):
            _draw_band(axes, band, number)
    _legend(figure, labels, columns)
    svg = io.BytesIO()
    with warnings.catch_warnings():
        # The browser draws the text, with its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return svg.getvalue()


def _legend(figure: Figure, labels: Sequence[str], columns: int = 1) -> None:
    handles = [Line2D([], [], **_style(number)) for number in range(len(labels))]
    printable = ("".join(c if c.isprintable() else " " for c in label) for label in labels)
    texts = [textwrap.fill(label, 100) for label in printable]
    figure.legend(handles, texts, loc="outside lower center", frameon=False, ncols=columns)


def _style(number: int) -> dict[str, Any]:
    """There are only ten colours."""
    return {"color": f"C{number % 10}", "linestyle": ("-", "--", ":", "-.")[number // 10 % 4]}


def plot_distributions(atoms: Array, probabilities: Array, path: Path) -> None:
    if probabilities.ndim != 2:
        raise UsageError("a return distribution is drawn for one observation, not for a batch")
    figure = Figure((7, 4), layout="constrained")
    axes = figure.subplots()
    for action, row in enumerate(probabilities):
        label = f"action {action}: mean {row @ atoms:.3g}"
        axes.bar(atoms, row, atoms[1] - atoms[0], alpha=0.5, label=label)
    axes.set(xlabel="discounted return", ylabel="probability")
    axes.legend()
    _save(figure, path)


def _titled(axes: Axes, title: str) -> Axes:
    axes.set_title(title, fontsize="medium")
    axes.set_xlabel("environment steps")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.3)
    return axes


def _draw_band(axes: Axes, band: Band | None, number: int, label: str | None = None) -> None:
    if band is not None:
        style = _style(number)
        marker = "o" if len(band.steps) <= 20 else None
        axes.plot(band.steps, band.mean, marker=marker, markersize=4, label=label, **style)
        axes.fill_between(
            band.steps, band.low, band.high, color=style["color"], alpha=0.2, linewidth=0
        )


def _save(figure: Figure, path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise UsageError(f"{path} must end in .png, .svg or .pdf")
    with replacing(path) as partial:
        figure.savefig(partial, format=path.suffix[1:].lower(), dpi=120)
