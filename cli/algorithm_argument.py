"""For verbs of the form `twinrl VERB ALGORITHM [flags of the algorithm]`."""

import argparse
from collections.abc import Sequence
from typing import Any

from twinrl import algorithms
from twinrl.common.agents.agent import Agent
from twinrl.common.commands.arguments import Parser
from twinrl.common.commands.flags import settings_parser


def split_algorithm(
    verb: str, description: str | None, argv: Sequence[str]
) -> tuple[type[Agent[Any]], Parser, list[str]]:
    """Return the algorithm, a parser of its settings, and the flags that are left to parse."""
    parser = Parser(prog=f"twinrl {verb}", description=description)
    parser.add_argument("algorithm", help="one that `twinrl --help` lists, or FILE.py")
    parser.add_argument("flags", nargs=argparse.REMAINDER, help="the algorithm's flags; try --help")
    args = parser.parse_args(argv)
    algorithm = algorithms.find(args.algorithm)
    prog = f"twinrl {verb} {args.algorithm}"
    return algorithm, settings_parser(algorithm, prog, description), args.flags
