"""Write a run's policy, or its weights, as a file that needs no twinrl."""

from collections.abc import Sequence
from pathlib import Path

from twinrl.cli.run_argument import add_run, open_run
from twinrl.common.agents.exporting import FORMATS, format_of
from twinrl.common.commands.arguments import Parser


def main(argv: Sequence[str]) -> None:
    parser = Parser(prog="twinrl export", description=__doc__)
    add_run(parser)
    parser.add_argument(
        "--output", required=True, type=Path, metavar="FILE", help=", ".join(FORMATS.values())
    )
    parser.add_argument("--format", choices=FORMATS, help="by default, that of the file's suffix")
    parser.add_argument(
        "--actions",
        action="store_true",
        help="take observations as the environment gives them, and return the agent's actions",
    )
    parser.add_argument(
        "--named-inputs", action="store_true", help="take each part of a Dict or a Tuple by itself"
    )
    parser.add_argument(
        "--player", metavar="NAME", help="in a game with several policies, whose is to be written"
    )
    args = parser.parse_args(argv)
    file_format = format_of(args.output, args.format)
    agent = open_run(args.run, args.best, args.trust)
    export = agent.exporter(file_format, args.named_inputs, args.actions, args.player)
    export.write(args.output, agent.origin())
    specs = export.inputs.specs
    listed = [f"{spec.dtype} {spec.shape}" for spec in specs.values()]
    if list(specs) != ["obs"]:
        listed = [f"{kind} as {name}" for name, kind in zip(specs, listed, strict=True)]
    takes = f": it takes a batch of {', '.join(listed)}" if file_format != "h5" else ""
    print(f"wrote {args.output}{takes}")
    if (group := export.env_spec.group) and len(group.names) > 1 and takes:
        place = "obs ends with a one-hot of" if "obs" in specs else "obs/seat is"
        print(f"{place} the player's place, from 0, among {', '.join(group.names)}")
    if export.env_spec.needs_mask and not args.actions:
        print("it learnt under action masks, so choose only among the legal actions' outputs")
