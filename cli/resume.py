"""Go on with a run from its checkpoint, on either backend."""

from collections.abc import Sequence
from pathlib import Path

from twinrl import runs
from twinrl.common.agents.optimization import OptimizerConfig
from twinrl.common.commands.arguments import Parser
from twinrl.common.commands.script import add_setting
from twinrl.common.commands.trust import TRUST_HELP


def main(argv: Sequence[str]) -> None:
    parser = Parser(prog="twinrl resume", description=__doc__, epilog="The defaults are the run's.")
    parser.add_argument("run", type=Path, metavar="RUN", help="run folder")
    parser.add_argument("--trust", action="store_true", help=TRUST_HELP)
    for name in runs.CHANGEABLE:
        if name in OptimizerConfig.__dataclass_fields__:
            add_setting(parser, OptimizerConfig, name)
    runs.resume(**vars(parser.parse_args(argv))).close()
