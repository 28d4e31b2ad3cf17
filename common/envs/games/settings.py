"""The settings of games, and what they cannot be used with."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from twinrl.common.core.config import Config
from twinrl.common.core.settings import flag, in_games, playing, setting
from twinrl.common.envs.games.lineup import Lineup
from twinrl.errors import UsageError

#: The opponents that are not runs.
RANDOM, SELF = "random", "self"
_NOT_IN_GAMES = {
    "dataset": "recorded steps do not say whose they are",
    "collectors": "use --workers",
    "policy_lag": "a copy of the policy cannot play it elsewhere",
    "hindsight": "its players have no goals",
    "render": "watch the run with twinrl eval --render",
}


def _equal_spaces(config: "GameConfig", env_spec: Any) -> str | None:
    game = env_spec.game
    has_them = len(game.groups(share=True)) < len(game.players)
    return None if has_them else f"on {env_spec.id}, where no two players have the same spaces"


@dataclass(frozen=True, kw_only=True)
class GameConfig(Config):
    share: bool = setting(
        True,
        "in a game, give players with the same spaces one policy",
        on_load="match",
        needs=[playing, in_games, _equal_spaces],
    )
    openings: int = setting(
        0,
        "in a game, most random moves with which a training episode begins",
        at_least=0,
        at_most=1000,
        needs=[playing, in_games],
    )
    opponent: str | None = setting(
        None,
        "who takes a game's other seats in evaluations: random, self or a run; by default "
        "random if the players compete",
        needs=[playing, in_games],
    )


def require_fit_for_game(game: Lineup, name: str, config: Any) -> None:
    for setting_name, reason in _NOT_IN_GAMES.items():
        if getattr(config, setting_name, None):
            raise UsageError(f"{flag(setting_name)} cannot be used with the game {name}: {reason}")
    if game.takes_turns and getattr(config, "noise_correlation", None):
        raise UsageError(
            f"--noise-correlation cannot be used with {name}, whose players take turns"
        )


def game_defaults(game: Lineup, preset: Mapping[str, Any]) -> dict[str, Any]:
    """What a game changes in a preset."""
    defaults: dict[str, Any] = {"evaluate_episodes": 100}
    if game.has_time_limit and preset.get("gamma") == 1:
        # Values are bootstrapped there, and so would grow without end.
        defaults["gamma"] = 0.99
    if game.takes_turns:
        defaults |= {"noise_correlation": 0, "epsilon_streak": 1}
    if game.is_competitive:
        defaults["evaluate_greedy"] = not game.needs_mixing
    return defaults


def presets_for(game: Lineup, has_images: bool) -> list[str]:
    """Best first."""
    if game.is_competitive and not game.needs_mixing:
        return ["board", "self-play"] if has_images else ["self-play"]
    if has_images:
        return []
    if game.is_competitive:
        return ["small-mixed" if game.is_small else "mixed", "self-play"]
    return ["team"]
