"""Write a run's policy, or its weights, as a file that needs no twinrl."""

from collections.abc import Sequence
from pathlib import Path

from twinrl.cli.run_argument import add_run, open_run
from twinrl.common.commands.arguments import Parser
from twinrl.common.runs.export import FORMATS


def main(argv: Sequence[str]) -> None:
    parser = Parser(prog="twinrl export", description=__doc__)
    add_run(parser)
    parser.add_argument("--format", required=True, choices=FORMATS)
    parser.add_argument("--output", required=True, type=Path, metavar="FILE")
    parser.add_argument(
        "--named-inputs", action="store_true", help="take each part of a Dict or a Tuple by itself"
    )
    parser.add_argument(
        "--player", metavar="NAME", help="in a game with several policies, whose is to be written"
    )
    args = parser.parse_args(argv)
    agent = open_run(args.run, args.best, args.trust)
    agent.export(args.output, args.format, named_inputs=args.named_inputs, player=args.player)
    weights = agent.weights_to_export(args.format, args.player)
    specs = weights.export_inputs(args.named_inputs).specs
    listed = [f"{spec.dtype} {spec.shape}" for spec in specs.values()]
    if args.named_inputs or agent.builder.recurrence:
        listed = [f"{kind} as {name}" for name, kind in zip(specs, listed, strict=True)]
    takes = f": it takes a batch of {', '.join(listed)}" if args.format != "h5" else ""
    print(f"wrote {args.output}{takes}")
    if (group := weights.env_spec.group) and len(group.names) > 1 and takes:
        place = "obs/seat is" if args.named_inputs else "obs ends with a one-hot of"
        print(f"{place} the player's place, from 0, among {', '.join(group.names)}")
    if weights.env_spec.needs_mask:
        print("it learnt under action masks, so choose only among the legal actions' outputs")
