"""`twinrl COMMAND`: hands the rest of the line to an algorithm or a verb."""

import argparse
import difflib
import importlib
from collections.abc import Sequence

from twinrl import __version__, algorithms
from twinrl.common.commands.arguments import Parser, command
from twinrl.common.commands.sources import is_source

VERBS = {
    "resume": "continue a run from its checkpoint, on either backend",
    "eval": "evaluate a run's weights, or record a video",
    "match": "play runs of a game against each other, and rate them",
    "exploit": "train a best response to a run of a game",
    "play": "play a game against a run, in the terminal",
    "record": "write a run's play, or random play, as a Minari dataset",
    "plot": "draw learning curves",
    "sweep": "run a grid of algorithms, environments, seeds and flags on Ray",
    "report": "write tables and curves, with intervals, for a folder of runs",
    "export": "write a run's policy as ONNX, torch or nnabla files",
    "import": "turn a model of Stable-Baselines3 into a run",
    "parity": "compare the two backends on an algorithm's training",
    "graph": "draw an algorithm's training graph",
}
_EXAMPLE = """to begin:
  twinrl ppo --env CartPole-v1 --stop-at-return 500 --logdir logs/first
  twinrl eval logs/first"""


def main(argv: Sequence[str] | None = None) -> None:
    summaries = {name: summary for name, (_, summary) in algorithms.ALGORITHMS.items()}
    summaries["FILE.py"] = "an algorithm of your own"
    parser = Parser(
        prog="twinrl",
        usage="%(prog)s COMMAND [flags]",
        description=f"{_EXAMPLE}\n\ncommands:\n{_listing(VERBS)}\n\n"
        f"commands that train:\n{_listing(summaries)}",
        epilog="`twinrl COMMAND --help` lists a command's flags.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"twinrl {__version__}")
    parser.add_argument("command", nargs="?", help=argparse.SUPPRESS)
    parser.add_argument("flags", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    args = parser.parse_args(argv)
    if args.command is None:
        parser.exit(2, parser.format_help())
    if args.command not in [*summaries, *VERBS] and not is_source(args.command):
        close = difflib.get_close_matches(args.command.lower(), [*summaries, *VERBS], n=1)
        hint = f"did you mean {close[0]}?" if close else "`twinrl --help` lists them"
        parser.error(f"unknown command {args.command!r}; {hint}")
    with command(f"twinrl {args.command}"):
        if args.command in VERBS:
            # A module cannot be named after a keyword.
            module = "import_model" if args.command == "import" else args.command
            importlib.import_module(f"twinrl.cli.{module}").main(args.flags)
        else:
            from twinrl.common.commands import script

            script.main(algorithms.find(args.command), args.flags)


def _listing(summaries: dict[str, str]) -> str:
    return "\n".join(f"  {name:<18}{summary}" for name, summary in summaries.items())
