"""Play episodes with a run's latest weights, or its best."""

import dataclasses
import json
import statistics
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from twinrl.cli.run_argument import add_run, open_run
from twinrl.common.commands.arguments import Parser, count
from twinrl.common.commands.flags import add_setting
from twinrl.common.core.config import Config
from twinrl.common.core.values import figure
from twinrl.common.envs.catalog import MILESTONES
from twinrl.common.envs.games.settings import GameConfig
from twinrl.common.training.evaluator import Evaluation, Evaluator
from twinrl.common.training.progress import showing_evaluation
from twinrl.errors import UsageError


def main(argv: Sequence[str]) -> None:
    parser = Parser(prog="twinrl eval", description=__doc__, epilog="The defaults are the run's.")
    add_run(parser)
    parser.add_argument("--episodes", type=count, metavar="N", help="episodes to play")
    for name in (
        "backend",
        "env",
        "env_kwargs",
        "wrapper",
        "seed",
        "evaluate_max_steps",
        "threads",
    ):
        add_setting(parser, Config, name)
    add_setting(parser, GameConfig, "opponent")
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    watching = parser.add_mutually_exclusive_group()
    watching.add_argument("--video", type=Path, metavar="FILE", help="record an .mp4 or a .gif")
    watching.add_argument("--render", action="store_true", help="play in a window")
    settings = vars(parser.parse_args(argv))
    episodes, as_json, video, render = map(settings.pop, ("episodes", "json", "video", "render"))
    if episodes is not None and episodes < 1:
        raise UsageError(f"--episodes must be at least 1, not {episodes}")
    if episodes is not None:
        settings["evaluate_episodes"] = episodes
    agent = open_run(**settings)
    evaluator, show = Evaluator(agent.policy, agent.config), _as_json if as_json else _as_table
    try:
        with showing_evaluation(evaluator):
            if video or render:
                result = agent.referee.watch(evaluator, video)
            else:
                result = agent.referee.play(evaluator)
    except KeyboardInterrupt:
        print(f"stopped: {evaluator.status}", file=sys.stderr)
        if evaluator.so_far().episodes:
            print("those that ended first may be the shorter ones", file=sys.stderr)
            print(show(evaluator.so_far()))
        raise
    print(show(result))


def _as_json(result: Evaluation) -> str:
    summary = {"mean_return": result.mean_return, "returns": result.returns}
    return json.dumps(summary | dataclasses.asdict(result))


def _as_table(result: Evaluation) -> str:
    width = max(16, *map(len, result.means))
    lines = [
        f"{len(result.episodes)} episodes".ljust(width) + "".join(f"{x:>11}" for x in _COLUMNS)
    ]
    for name in result.means:
        values = [episode[name] for episode in result.episodes if name in episode]
        lines.append(
            f"{name:<{width}}" + "".join(f" {figure(f(values)):>10}" for f in _COLUMNS.values())
        )
    for name, title in MILESTONES.items():
        reached = Counter(episode[name] for episode in result.episodes if name in episode)
        if reached:
            rates = (f"{x:.0f} in {reached[x] / reached.total():.0%}" for x in sorted(reached))
            lines.append(f"{title}: {', '.join(rates)}")
    if result.capped:
        lines.append(f"{result.capped} stopped at --evaluate-max-steps")
    return "\n".join(lines)


_COLUMNS: dict[str, Callable[[list[float]], float]] = {
    "mean": statistics.fmean,
    "std": statistics.pstdev,
    "lowest": min,
    "best": max,
}
