"""Resume a run from its checkpoint, on either backend."""

from collections.abc import Sequence
from pathlib import Path

from twinrl import runs
from twinrl.common.commands.arguments import Parser
from twinrl.common.commands.flag_groups import grouped
from twinrl.common.commands.flags import add_setting
from twinrl.common.commands.trust import TRUST_HELP
from twinrl.common.learners.optimization import OptimizerConfig


def main(argv: Sequence[str]) -> None:
    parser = Parser(
        prog="twinrl resume",
        usage="%(prog)s RUN [flags]",
        description=f"{__doc__} The defaults are the run's.",
    )
    parser.add_argument("run", type=Path, metavar="RUN", help="run folder")
    parser.add_argument("--trust", action="store_true", help=TRUST_HELP)
    parser.add_argument(
        "--without-callbacks",
        action="store_true",
        help="go on though the run had callbacks, which only Python can give",
    )
    settings = [name for name in runs.CHANGEABLE if name in OptimizerConfig.__dataclass_fields__]
    for title, names in grouped(settings).items():
        group = parser.add_argument_group(title)
        for name in names:
            add_setting(group, OptimizerConfig, name)
    runs.resume(**vars(parser.parse_args(argv))).close()
