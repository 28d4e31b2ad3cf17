"""Write episodes of a run's play, or of random play, as a Minari dataset."""

import argparse
import math
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from twinrl.cli.run_argument import add_run, open_run
from twinrl.common.commands.arguments import Parser, count
from twinrl.common.commands.flags import add_setting
from twinrl.common.commands.recording import Behaviour, Recording
from twinrl.common.core.settings import flag
from twinrl.common.datasets.minari_folder import WAITING, waiting
from twinrl.common.envs.catalog import EnvironmentConfig, find_env_spec
from twinrl.common.training.signals import exiting_on_signals
from twinrl.errors import UsageError

_SETTINGS = ("env", "env_kwargs", "wrapper", "seed", "evaluate_max_steps", "backend", "threads")
#: The flags that mean nothing without a run.
_FOR_RUNS = ("best", "trust", "sample", "epsilon", "noise", "backend", "threads")


def main(argv: Sequence[str]) -> None:
    args = _parser().parse_args(argv)
    _check(args)
    settings: dict[str, Any] = {name: getattr(args, name) for name in _SETTINGS if name in args}
    settings["evaluate_episodes"] = args.episodes
    with ExitStack() as stack:
        if args.run is None:
            config = EnvironmentConfig(**settings)
            env_spec, policy = find_env_spec(config), None
        else:
            agent = stack.enter_context(open_run(args.run, args.best, args.trust, **settings))
            stack.enter_context(agent.backend.own_threads())
            config, env_spec, policy = agent.config, agent.env_spec, agent.policy
        name = agent.name if args.run else "random"
        behaviour = Behaviour(name, env_spec.actions, policy, args.sample, args.epsilon, args.noise)
        recording = Recording(env_spec, config, behaviour, args.dataset, args.append)
        try:
            with exiting_on_signals():
                result = recording.play()
        except BaseException:
            _say_what_is_kept(recording, args.dataset)
            raise
    totals = recording.writer.metadata
    print(f"recorded {args.episodes:,} episodes, with a mean return of {result.mean_return:.6g}")
    if result.capped:
        print(f"{result.capped} were truncated at --evaluate-max-steps")
    print(
        f"{args.dataset} has {totals['total_episodes']:,} episodes and "
        f"{totals['total_steps']:,} steps, in {recording.writer.folder}"
    )


def _say_what_is_kept(recording: Recording, name: str) -> None:
    writer = recording.writer
    line = f"stopped after adding {writer.saved:,} episodes to {name}"
    if waiting(writer.folder):
        line += f". The newest wait in {writer.folder / WAITING} for the next --append"
    if writer.saved:
        print(line, file=sys.stderr)


def _parser() -> Parser:
    parser = Parser(
        prog="twinrl record",
        description=__doc__,
        epilog="A run plays as in its evaluations. Without RUN, --env is played at random.",
    )
    add_run(parser, required=False)
    add = parser.add_argument
    add("--dataset", required=True, metavar="ID", help="such as hopper/mixed-v0, or ./folder-v0")
    add("--episodes", type=count, required=True, metavar="N", help="episodes to play")
    add("--append", action="store_true", help="add to the dataset if it exists")
    add("--sample", action="store_true", help="sample the policy, as act(sample=True) does")
    add("--epsilon", type=float, default=0, metavar="X", help="chance of a random action [0]")
    noise_help = "size of Gaussian noise on continuous actions, in halves of their range [0]"
    add("--noise", type=float, default=0, metavar="X", help=noise_help)
    for name in _SETTINGS:
        add_setting(parser, EnvironmentConfig, name)
    return parser


def _check(args: argparse.Namespace) -> None:
    if args.episodes < 1:
        raise UsageError(f"--episodes must be at least 1, not {args.episodes}")
    if not 0 <= args.epsilon <= 1:
        raise UsageError(f"--epsilon must be from 0 to 1, not {args.epsilon}")
    if not 0 <= args.noise < math.inf:
        raise UsageError(f"--noise must be finite and at least 0, not {args.noise}")
    if args.run is None:
        if "env" not in args:
            raise UsageError("name a RUN whose agent is to play, or an --env to play at random")
        if given := [name for name in _FOR_RUNS if getattr(args, name, None)]:
            raise UsageError(f"{flag(given[0])} needs a RUN; without one, all play is random")
