"""Write a page, tables and figures for a sweep, or any folders of runs."""

from collections.abc import Sequence
from pathlib import Path

from twinrl.cli.figure_arguments import add_figure_arguments, metrics_of, style_of
from twinrl.common.commands.arguments import Parser
from twinrl.common.core.writing import write_atomically
from twinrl.common.reports import formats, pictures, results
from twinrl.common.reports.tables import curves_table, make_tables, runs_table
from twinrl.errors import UsageError


def main(argv: Sequence[str]) -> None:
    parser = Parser(prog="twinrl report", description=__doc__)
    add_figure_arguments(parser, "logged metrics to draw; the first is the score [the returns]")
    parser.add_argument("--output", type=Path, metavar="DIR", help="for the files [DIR/report]")
    args = parser.parse_args(argv)
    (first, *others), metrics, style = args.folders, metrics_of(args), style_of(args)
    if others and not args.output:
        raise UsageError("a report on several folders needs an --output")
    runs, searches = results.read_runs(args.folders, metrics)
    groups = results.group(runs)
    tables = make_tables(runs, groups, searches, metrics[0] if metrics else None)
    shown = [table for table in tables if table.rows]
    chart = style.applied_to(pictures.chart_of(groups, metrics, args.smooth))
    title = ", ".join(folder.resolve().name for folder in args.folders)
    texts = {
        "report.html": formats.as_html(title, shown, pictures.for_the_page(chart, style)),
        "report.md": formats.as_markdown(shown),
    }
    tables += [runs_table(runs), curves_table(chart)]
    texts |= {f"{table.name}.csv": formats.as_csv(table) for table in tables if table.rows}
    files = {name: text.encode(errors="replace") for name, text in texts.items()}
    files |= pictures.as_files(chart, style)
    output = args.output or first / "report"
    for path in (output / name for name in files):
        if path.exists() and not formats.is_from_a_report(path):
            raise UsageError(f"{path} is not from an earlier report; choose another --output")
    output.mkdir(parents=True, exist_ok=True)
    for name, data in files.items():
        write_atomically(output / name, data)
    # An earlier report's list of unfinished runs must not outlive them.
    for path in filter(
        formats.is_from_a_report, (output / x for x in formats.FILES - files.keys())
    ):
        path.unlink()
    print(f"{texts['report.md']}\nwrote {', '.join(files)} in {output}")
