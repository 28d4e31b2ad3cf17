"""Pictures. They are drawn without pyplot, so they need no display and change no global state."""

import io
import textwrap
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from twinrl.backends.tensor import Array
from twinrl.common.core.writing import write_atomically
from twinrl.common.reports.curves import Chart, Panel
from twinrl.errors import UsageError

#: Users' text stays text, and a PDF gets TrueType fonts, since many venues refuse Type 3.
_SETTINGS: dict[Any, Any] = {"text.parse_math": False, "pdf.fonttype": 42}
_WITHOUT_DATE: dict[str, Any] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}, "png": {}}


class Style(NamedTuple):
    """What the user has chosen."""

    labels: Sequence[str] | None = None
    title: str | None = None
    xlabel: str = "environment steps"
    ylabels: Sequence[str] | None = None
    size: tuple[float, float] | None = None

    def applied_to(self, chart: Chart) -> Chart:
        """With the user's names for its curves and its metrics."""
        metrics = list(dict.fromkeys(panel.metric for panel in chart.panels))
        for flag, given, own in (
            ("--labels", self.labels, chart.labels),
            ("--ylabel", self.ylabels, metrics),
        ):
            if given and len(given) != len(own):
                raise UsageError(f"{flag} needs a name for each of these: {'; '.join(own)}")
        ylabels = dict(zip(metrics, self.ylabels or (), strict=False))
        panels = [
            x._replace(title="", ylabel=ylabels[x.metric]) if ylabels else x for x in chart.panels
        ]
        return chart._replace(panels=panels, labels=self.labels or chart.labels)


@matplotlib.rc_context(_SETTINGS)
def draw(chart: Chart, style: Style) -> Figure:
    columns = min(len(chart.panels), chart.columns)
    rows, labels = -(-len(chart.panels) // columns), [chart.labels[x] for x in chart.shown]
    width, height = style.size or (max(4.4 * columns, 8), 3.2 * rows + 0.25 * len(labels))
    figure = Figure((width, height), layout="constrained")
    for place, panel in enumerate(chart.panels, 1):
        _draw_panel(figure.add_subplot(rows, columns, place), panel, style)
    if style.title:
        figure.suptitle(style.title)
    if labels:
        # About so many characters fit on a line.
        room = round(11 * width)
        figure.legend(
            [Line2D([], [], **_line(number)) for number in chart.shown],
            [textwrap.fill(_printable(label), room) for label in labels],
            loc="outside lower center",
            frameon=False,
            ncols=max(1, min(4, room // (max(map(len, labels)) + 8))),
        )
    return figure


def _draw_panel(axes: Axes, panel: Panel, style: Style) -> None:
    lines = filter(None, [_printable(panel.env), panel.title])
    axes.set_title("\n".join(lines), fontsize="medium")
    axes.set(xlabel=style.xlabel, ylabel=panel.ylabel)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.3)
    for number, (steps, value, low, high) in panel.bands.items():
        # A panel's own curves take the colours from the other end.
        line = _line(9 - number if panel.labels else number)
        label = panel.labels[number] if panel.labels else None
        marker = "o" if len(steps) <= 20 else None
        axes.plot(steps, value, marker=marker, markersize=4, label=label, **line)
        axes.fill_between(steps, low, high, color=line["color"], alpha=0.2, linewidth=0)
    if panel.labels:
        axes.legend(fontsize="small")


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else " " for c in text)


def _line(number: int) -> dict[str, Any]:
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
    save(figure, path)


def save(figure: Figure, path: Path) -> None:
    if (kind := path.suffix[1:].lower()) not in _WITHOUT_DATE:
        raise UsageError(f"{path} must end in .png, .svg or .pdf")
    write_atomically(path, render(figure, kind, "twinrl"))


def render(figure: Figure, kind: str, creator: str, browser_draws_text: bool = False) -> bytes:
    file, fonts = io.BytesIO(), {"svg.fonttype": "none" if browser_draws_text else "path"}
    with matplotlib.rc_context(_SETTINGS | fonts), warnings.catch_warnings():
        if browser_draws_text:
            warnings.filterwarnings("ignore", "Glyph .* missing")
        metadata = {"Creator": creator, **_WITHOUT_DATE[kind]}
        figure.savefig(file, format=kind, dpi=120, metadata=metadata)
    return file.getvalue()
