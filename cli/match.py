"""Play runs of a game against each other, on every side, and rate them."""

import dataclasses
import itertools
import json
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from twinrl.cli.run_argument import open_game_run
from twinrl.common.agents.agent import Agent
from twinrl.common.agents.games import require_same_game
from twinrl.common.commands.arguments import Parser, count
from twinrl.common.commands.flags import add_setting
from twinrl.common.commands.trust import TRUST_HELP
from twinrl.common.core.config import Config
from twinrl.common.core.values import figure
from twinrl.common.envs.games.settings import RANDOM
from twinrl.common.reports.estimates import Estimate
from twinrl.common.reports.ratings import Pairing, elo_ratings, mean_of, share
from twinrl.common.runs.folder import numbered_weights
from twinrl.common.training.evaluator import Evaluator
from twinrl.common.training.games.arena import Entrant
from twinrl.common.training.games.evaluation import random_entrant
from twinrl.common.training.progress import showing_evaluation
from twinrl.errors import UsageError

_OUTCOMES = {"wins": "win", "draws": "draw", "losses": "loss"}


def main(argv: Sequence[str]) -> None:
    settings = vars(_parser().parse_args(argv))
    names, episodes, openings, as_json = map(settings.pop, ("runs", "episodes", "openings", "json"))
    if episodes < 1 or openings < 0:
        raise UsageError("--episodes must be at least 1, and --openings at least 0")
    if len(names) == 1:
        names = [str(file) for file in numbered_weights(Path(names[0]))]
    if len(names) < 2 or set(names) == {RANDOM}:
        raise UsageError("a match needs two entrants, or one run that has two numbered weights")
    agents = {name: open_game_run(Path(name), **settings) for name in names if name != RANDOM}
    host = next(iter(agents.values()))
    assert host.env_spec.game
    if not host.env_spec.game.is_competitive:
        raise UsageError(
            f"the players of {host.env_spec.id} do not compete, so nobody wins. For mixed teams, "
            "use twinrl eval --opponent"
        )
    for name, agent in agents.items():
        require_same_game(host.env_spec, agent.env_spec, name)
    entrants = [agents[x].entrant if x in agents else random_entrant(host.env_spec) for x in names]
    numbers = list(itertools.combinations(range(len(names)), 2))
    played = [_play(host, entrants[a], entrants[b], episodes, openings) for a, b in numbers]
    # Where stakes vary, as in poker, the player who wins more often may be the one who loses money.
    stake = max(abs(lead) for _, leads in played for lead in leads) or 1
    pairs, pairings = [], []
    for (first, second), (found, leads) in zip(numbers, played, strict=True):
        pairs.append({"first": names[first], "second": names[second], **found})
        score = (1 + statistics.fmean(leads) / stake) / 2
        pairings.append(Pairing(first, second, score, found["independent_episodes"]))
    ratings = [
        {"name": name, "rating": rating.value, "interval": rating[1:]}
        for name, rating in zip(names, elo_ratings(len(names), pairings), strict=True)
    ]
    ratings.sort(key=lambda entry: -entry["rating"])
    print(json.dumps({"pairs": pairs, "ratings": ratings}) if as_json else _as_text(pairs, ratings))


def _parser() -> Parser:
    parser = Parser(prog="twinrl match", description=__doc__, epilog="Intervals are 95% ones.")
    add = parser.add_argument
    entrants = f"run folder, weights in one, or {RANDOM}; a run alone means its numbered weights"
    add("runs", nargs="+", metavar="RUN", help=entrants)
    add("--episodes", type=count, default=200, metavar="N", help="for each pair [200]")
    add("--openings", type=count, default=0, metavar="N", help="most random first moves [0]")
    add("--best", action="store_true", help="use each run's best weights, not its latest")
    add("--trust", action="store_true", help=TRUST_HELP)
    add("--json", action="store_true", help="print JSON instead of tables")
    for name in ("backend", "env", "env_kwargs", "seed", "evaluate_max_steps", "threads"):
        add_setting(parser, Config, name)
    return parser


def _play(
    host: Agent[Any], first: Entrant, second: Entrant, episodes: int, openings: int
) -> tuple[dict[str, Any], list[float]]:
    """In the game of `host`. Return the results of `first`, and its lead in each episode."""
    evaluator = Evaluator(host.policy, dataclasses.replace(host.config, evaluate_episodes=episodes))
    with showing_evaluation(evaluator):
        match = host.referee.play_match(evaluator, first, second, openings)
    result = evaluator.so_far()
    played = len(result.episodes)
    trials = len(match.sides) if match.only_repeats else played
    totals = {key: int(sum(x[name] for x in result.episodes)) for key, name in _OUTCOMES.items()}
    by_seed = np.reshape(result.returns, (-1, len(match.sides))).mean(axis=1)
    intervals = {key: share(total / played, trials)[1:] for key, total in totals.items()}
    intervals["mean_return"] = mean_of(by_seed[:1] if match.only_repeats else by_seed)[1:]
    return {
        "episodes": played,
        "independent_episodes": trials,
        "capped": result.capped,
        **totals,
        "mean_return": statistics.fmean(by_seed),
        "intervals": intervals,
    }, match.leads


def _as_text(pairs: Sequence[dict[str, Any]], ratings: Sequence[dict[str, Any]]) -> str:
    lines = []
    for pair in pairs:
        intervals = pair["intervals"]
        lines.append(f"{pair['first']} against {pair['second']}, {pair['episodes']:,} episodes")
        for key in _OUTCOMES:
            low, high = intervals[key]
            fraction = pair[key] / pair["episodes"]
            lines.append(f"  {key:<7}{pair[key]:>7,} {fraction:>7.1%}  ({low:.1%} to {high:.1%})")
        lines.append(f"  return {_shown(Estimate(pair['mean_return'], *intervals['mean_return']))}")
        if pair["independent_episodes"] < pair["episodes"]:
            lines.append("  each side played the same episode every time; vary it with --openings")
        if pair["capped"]:
            lines.append(f"  {pair['capped']} were stopped at --evaluate-max-steps")
    lines.append("\nElo ratings")
    for entry in ratings:
        low, high = entry["interval"]
        lines.append(f"{entry['rating']:>+7.0f}  ({low:+.0f} to {high:+.0f})  {entry['name']}")
    return "\n".join(lines)


def _shown(estimate: Estimate) -> str:
    interval = (
        "" if estimate.low is None else f"  ({figure(estimate.low)} to {figure(estimate.high)})"
    )
    return f"{figure(estimate.value):>15}{interval}"
