"""For verbs that use a run's weights."""

import sys
from pathlib import Path
from typing import Any

from twinrl import runs
from twinrl.common.agents.agent import Agent
from twinrl.common.agents.weights import origin_of
from twinrl.common.commands.arguments import Parser
from twinrl.common.commands.trust import TRUST_HELP
from twinrl.common.runs.weights import weights_in
from twinrl.errors import UsageError


def add_run(parser: Parser, required: bool = True) -> None:
    nargs: Any = None if required else "?"
    parser.add_argument(
        "run", type=Path, nargs=nargs, metavar="RUN", help="run folder, or a saved agent"
    )
    parser.add_argument(
        "--best", action="store_true", help="use the weights of its best evaluation, not the latest"
    )
    parser.add_argument("--trust", action="store_true", help=TRUST_HELP)


def open_run(run: Path, best: bool, trust: bool, **settings: Any) -> Agent[Any]:
    """Return its agent, and say which weights that has."""
    agent = runs.load_to_play(run, best=best, trust=trust, **settings)
    print(f"using {origin_of(weights_in(run, best))}", file=sys.stderr)
    return agent


def open_game_run(run: Path, best: bool, trust: bool, **settings: Any) -> Agent[Any]:
    agent = open_run(run, best, trust, **settings)
    if not agent.env_spec.game:
        raise UsageError(f"{run} was trained on {agent.env_spec.id}, which is not a game")
    return agent
