"""Draw the curves of one or many runs. Runs that differ only in their seed share a band."""

from collections.abc import Sequence
from pathlib import Path

from twinrl.common.commands.arguments import Parser
from twinrl.common.reports.curves import group_runs
from twinrl.common.reports.plots import plot_runs


def main(argv: Sequence[str]) -> None:
    parser = Parser(prog="twinrl plot", description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+", metavar="RUN", help="run folders")
    parser.add_argument(
        "--output", required=True, type=Path, metavar="FILE", help=".png, .svg or .pdf"
    )
    parser.add_argument(
        "--metric",
        nargs="+",
        action="extend",
        metavar="NAME",
        help="logged metrics to draw, a panel each [the returns and the loss]",
    )
    args = parser.parse_args(argv)
    groups, metrics = group_runs(args.runs), list(dict.fromkeys(args.metric or ()))
    plot_runs(groups, args.output, metrics)
    for metric in metrics:
        for group in groups:
            if lacking := len(group.runs) - group.runs_with(metric):
                which = f"{lacking} of " if lacking < len(group.runs) else ""
                print(f"note: {metric} was not logged by {which}{group.label}")
    print(f"wrote {args.output}")
