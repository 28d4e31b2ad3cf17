"""Draw the curves of runs. Those that differ only in their seed give a mean and its interval."""

from collections.abc import Sequence
from pathlib import Path

from twinrl.cli.figure_arguments import add_figure_arguments, metrics_of, style_of
from twinrl.common.commands.arguments import Parser
from twinrl.common.core.writing import write_atomically
from twinrl.common.reports import formats, plots
from twinrl.common.reports.curves import chart_of, group_runs
from twinrl.common.reports.finding import started_runs
from twinrl.common.reports.tables import curves_table


def main(argv: Sequence[str]) -> None:
    parser = Parser(prog="twinrl plot", description=__doc__)
    add_figure_arguments(parser, "logged metrics to draw, a panel each [the returns and the loss]")
    parser.add_argument(
        "--output", required=True, type=Path, metavar="FILE", help=".png, .svg or .pdf; or .csv"
    )
    args = parser.parse_args(argv)
    metrics, style = metrics_of(args), style_of(args)
    groups = group_runs([run.path for run in started_runs(args.folders)])
    chart = style.applied_to(chart_of(groups, metrics, args.smooth))
    if args.output.suffix.lower() == ".csv":
        write_atomically(args.output, formats.as_csv(curves_table(chart)).encode(errors="replace"))
    else:
        plots.save(plots.draw(chart, style), args.output)
    for metric in metrics:
        for group in groups:
            if lacking := len(group.runs) - group.runs_with(metric):
                which = f"{lacking} of " if lacking < len(group.runs) else ""
                print(f"note: {metric} was not logged by {which}{group.label}")
    print(f"wrote {args.output}")
