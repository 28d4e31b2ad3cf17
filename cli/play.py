"""Play a game against a run, in the terminal. The game must have the render mode "ansi"."""

import dataclasses
import secrets
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from twinrl.backends.tensor import Array
from twinrl.cli.run_argument import add_run, open_game_run
from twinrl.common.commands.arguments import Parser
from twinrl.common.commands.flags import add_setting
from twinrl.common.core.config import Config
from twinrl.common.core.values import figure
from twinrl.common.envs.opening import make
from twinrl.common.envs.spec import EnvironmentSpec
from twinrl.common.policies.policy import Decision, Mode, Policy
from twinrl.common.training.evaluator import Evaluator
from twinrl.common.training.games.evaluation import Match, as_game
from twinrl.common.training.games.seats import Member
from twinrl.errors import UsageError


class Person(Policy):
    def __init__(self, env: Any, env_spec: EnvironmentSpec) -> None:
        self._env, self._actions = env, env_spec.actions

    def act(self, obs: Array, mask: Array, state: Array, mode: Mode) -> Decision:
        legal = np.flatnonzero(mask[0])
        options = dict(zip(map(str, self._actions.decode(legal)), legal, strict=True))
        print(self._env.render())
        while (typed := _ask(f"your move ({', '.join(options)}): ")) not in options:
            print(f"{typed!r} is not one of those")
        return Decision(np.array([options[typed]]), state)


def _ask(prompt: str) -> str:
    try:
        return input(prompt).strip()
    except EOFError:
        raise UsageError("the input ended before the game did") from None


def main(argv: Sequence[str]) -> None:
    parser = Parser(prog="twinrl play", description=__doc__)
    add_run(parser)
    parser.add_argument("--player", metavar="NAME", help="the player that you are [the first]")
    add_setting(parser, Config, "seed", " [a new one each time]")
    for name in ("backend", "env", "env_kwargs"):
        add_setting(parser, Config, name)
    settings = vars(parser.parse_args(argv))
    player = settings.pop("player")
    settings.setdefault("seed", secrets.randbits(31))
    agent = open_game_run(**settings)
    env_spec, game = agent.env_spec, agent.env_spec.game
    assert game
    seat = 0 if player is None else game.seat_of(player)
    specs = [env_spec.for_group(group) for group in game.groups(share=False)]
    if not specs[seat].is_discrete:
        raise UsageError(f"only Discrete actions can be typed, and {game.names[seat]} has others")
    with ExitStack() as stack:
        env = make(env_spec.eval_traits, {}, stack, "ansi")
        person = [Member(spec, Person(env, spec)) for spec in specs]
        match = Match([as_game(env_spec, env)], person, agent.entrant, sides=[[seat]])
        print(f"you are {game.names[seat]}")
        match.play(Evaluator(agent.policy, dataclasses.replace(agent.config, evaluate_episodes=1)))
        print(env.render())
    returns = zip(game.names, match.tables[0].scores, strict=True)
    print("returns: " + ", ".join(f"{name} {figure(score)}" for name, score in returns))
