"""`twinrl COMMAND`: hands the rest of the line to an algorithm or a verb."""

import argparse
import importlib
from collections.abc import Sequence

from twinrl import __version__, algorithms
from twinrl.common.arguments import Parser, command

VERBS = {
    "resume": "go on with a run, on either backend",
    "eval": "play episodes with a run's weights",
    "plot": "draw learning curves",
    "export": "write a run's policy as ONNX, torch or nnabla files",
    "parity": "compare the two backends on an algorithm's training",
    "graph": "draw an algorithm's training graph",
}


def main(argv: Sequence[str] | None = None) -> None:
    summaries = {name: summary for name, (_, summary) in algorithms.ALGORITHMS.items()}
    parser = Parser(
        prog="twinrl",
        usage="%(prog)s COMMAND [flags]",
        description=f"train with:\n{_listing(summaries)}\n\nother commands:\n{_listing(VERBS)}",
        epilog="`twinrl COMMAND --help` lists a command's flags.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"twinrl {__version__}")
    parser.add_argument("command", nargs="?", choices=[*summaries, *VERBS], help=argparse.SUPPRESS)
    parser.add_argument("flags", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    args = parser.parse_args(argv)
    if args.command is None:
        parser.exit(2, parser.format_help())
    with command(f"twinrl {args.command}"):
        if args.command in VERBS:
            importlib.import_module(f"twinrl.cli.{args.command}").main(args.flags)
        else:
            from twinrl.common import script

            script.main(algorithms.find(args.command), args.flags)


def _listing(summaries: dict[str, str]) -> str:
    return "\n".join(f"  {name:<18}{summary}" for name, summary in summaries.items())
