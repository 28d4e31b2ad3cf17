"""For verbs that draw the curves of runs."""

import argparse
import math
from pathlib import Path

from twinrl.common.commands.arguments import Parser, count
from twinrl.common.reports.plots import Style
from twinrl.errors import UsageError

#: In inches. A larger picture would take gigabytes to draw.
_LONGEST_SIDE = 100


def add_figure_arguments(parser: Parser, metric_help: str) -> None:
    parser.add_argument(
        "folders",
        type=Path,
        nargs="+",
        metavar="DIR",
        help="runs, or folders with runs at any depth",
    )
    parser.add_argument("--metric", nargs="+", action="extend", metavar="NAME", help=metric_help)
    group = parser.add_argument_group("the figure")
    group.add_argument(
        "--smooth", type=count, default=1, metavar="N", help="average N of a curve's 100 points [1]"
    )
    group.add_argument("--labels", nargs="+", metavar="TEXT", help="the legend's names, in order")
    group.add_argument("--title", metavar="TEXT", help="above the whole figure")
    group.add_argument(
        "--xlabel", metavar="TEXT", default="environment steps", help="[%(default)s]"
    )
    group.add_argument("--ylabel", nargs="+", metavar="TEXT", help="one for each metric")
    group.add_argument("--size", nargs=2, type=float, metavar=("WIDTH", "HEIGHT"), help="in inches")


def metrics_of(args: argparse.Namespace) -> list[str]:
    return list(dict.fromkeys(args.metric or ()))


def style_of(args: argparse.Namespace) -> Style:
    if args.smooth < 1:
        raise UsageError(f"--smooth must be at least 1, not {args.smooth}")
    if not all(math.isfinite(x) and 1 <= x <= _LONGEST_SIDE for x in args.size or ()):
        raise UsageError(f"--size takes from 1 to {_LONGEST_SIDE} inches each way")
    return Style(args.labels, args.title, args.xlabel, args.ylabel, args.size)
