"""Tables as CSV, Markdown and HTML. In each, text from a run stays text."""

import base64
import csv
import io
import re
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any

from twinrl.common.core.values import figure
from twinrl.common.reports.estimates import Estimate
from twinrl.common.reports.tables import ReportTable

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; margin: 2em auto; max-width: 72em; padding: 0 1em }
p { color: #555; max-width: 52em }
div { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { border-bottom: 1px solid #ddd; padding: .3em .5em; text-align: left }
th { vertical-align: bottom }
td { vertical-align: top; overflow-wrap: anywhere }
.number { text-align: right; overflow-wrap: normal }
small { display: block; color: #555; white-space: nowrap }
img { max-width: 100% }
"""


#: How each file of a report begins.
_OPENINGS: dict[str, str | tuple[str, ...]] = {
    "report.html": '<!doctype html><html lang="en"><meta charset="utf-8">\n<meta name="viewport" '
    'content="width=device-width">\n<meta http-equiv="Content-Security-Policy"',
    "report.md": ("## Final scores\n", "## Searches\n", "## Not counted\n"),
    "scores.csv": "Environment,Algorithm,Backend,Settings,",
    "aggregate.csv": "Scale,Algorithm,Backend,Settings,Environments,",
    "backends.csv": "Environment,Algorithm,Settings,Runs,",
    "searches.csv": "Search,Trials,Chosen settings",
    "left_out.csv": "Run,State,Step,Note",
    "runs.csv": "Run,State,Environment,Algorithm,",
    "curves.csv": "Environment,Metric,Curve,Step,",
}
#: What its figures name as their maker.
CREATOR = "twinrl report"
FILES = {*_OPENINGS, "curves.pdf", "curves.svg"}


def is_from_a_report(path: Path) -> bool:
    """Only such a file may be replaced or deleted."""
    if not path.is_file():
        return False
    if path.name not in _OPENINGS:
        return CREATOR.encode() in path.read_bytes()
    with path.open(encoding="utf-8", errors="replace") as file:
        return file.read(256).startswith(_OPENINGS[path.name])


def as_csv(table: ReportTable) -> str:
    """Numbers keep all their digits, and an interval's ends get columns of their own."""
    names = list(table.rows[0])
    split = {name for row in table.rows for name in names if isinstance(row[name], Estimate)}
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(
        x + end for x in names for end in ("", " low", " high")[: 3 if x in split else 1]
    )
    for row in table.rows:
        cells = ((row[x] or Estimate(None)) if x in split else [row[x]] for x in names)
        writer.writerow(_inert(value) for cell in cells for value in cell)
    return text.getvalue()


def _inert(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+@-]|[\t\r]", value) else value


def as_markdown(tables: Sequence[ReportTable]) -> str:
    parts = []
    for table in tables:
        names = _columns(table)
        rule = ["---:" if _is_numeric(table, name) else "---" for name in names]
        body = [[_markdown_cell(row[name]) for name in names] for row in table.rows]
        lines = "".join(f"| {' | '.join(cells)} |\n" for cells in (names, rule, *body))
        parts.append(f"## {table.title}\n\n{_markdown_cell(table.caption)}\n\n{lines}")
    return "\n".join(parts)


def _markdown_cell(value: Any) -> str:
    if not isinstance(value, str):
        return _shown(value)
    printable = "".join(c if c.isprintable() else " " for c in value)
    # An underscore inside a word means nothing. The last cases would turn into links.
    special = r"[\\`*\[\]<>|&~$@:]|(?<![^\W_])_|_(?![^\W_])|(?<=www)\."
    return re.sub(special, r"\\\g<0>", printable)


def as_html(title: str, tables: Sequence[ReportTable], pictures: Mapping[str, bytes]) -> str:
    """`pictures` holds each environment's curves, as SVG."""
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width">',
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">",
        f"<title>{escape(title)}</title><style>{_STYLE}</style><h1>{escape(title)}</h1>",
        *map(_html_table, tables),
    ]
    if pictures:
        parts.append(
            "<h2>Learning curves</h2><p>The IQM of finished runs, and its 95% interval.</p>"
        )
    for env, svg in pictures.items():
        source = f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"
        parts.append(f'<h3>{escape(env)}</h3><img alt="curves on {escape(env)}" src="{source}">')
    return "\n".join([*parts, "</html>\n"])


def _html_table(table: ReportTable) -> str:
    styles = {x: ' class="number"' if _is_numeric(table, x) else "" for x in _columns(table)}
    rows = ["".join(f"<th{style}>{name}</th>" for name, style in styles.items())]
    rows += [
        "".join(f"<td{style}>{_html_cell(row[name])}</td>" for name, style in styles.items())
        for row in table.rows
    ]
    body = "".join(f"<tr>{row}</tr>\n" for row in rows)
    return f"<h2>{table.title}</h2><p>{escape(table.caption)}</p><div><table>{body}</table></div>"


def _html_cell(value: Any) -> str:
    """An interval goes below its value, which keeps the table narrow."""
    if isinstance(value, Estimate) and value.low is not None:
        return f"{_shown(value.value)} <small>{_interval(value)}</small>"
    return escape(_shown(value))


def _columns(table: ReportTable) -> list[str]:
    return [name for name in table.rows[0] if any(_shown(row[name]) for row in table.rows)]


def _is_numeric(table: ReportTable, name: str) -> bool:
    return not any(isinstance(row[name], str) for row in table.rows)


def _interval(estimate: Estimate) -> str:
    return f"({_shown(estimate.low)} to {_shown(estimate.high)})"


def _shown(value: Any) -> str:
    if isinstance(value, Estimate):
        return _shown(value.value) + ("" if value.low is None else f" {_interval(value)}")
    if isinstance(value, float):
        return figure(value, thousands=",")
    return f"{value:,}" if isinstance(value, int) else value or ""
