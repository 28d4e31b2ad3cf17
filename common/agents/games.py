"""What an agent needs only in a game: its groups' settings and logs, and its opponent."""

import dataclasses
import pkgutil
from pathlib import Path
from typing import Any, NamedTuple

from twinrl.common.distributed.remote import Log
from twinrl.common.envs.games.settings import RANDOM, SELF
from twinrl.common.envs.spec import EnvironmentSpec
from twinrl.common.training.games.arena import Entrant
from twinrl.common.training.games.evaluation import random_entrant
from twinrl.errors import UsageError

#: By name, as an algorithm is found, since only the layer above knows all the algorithms.
_OPENS_RUNS = "twinrl.runs:load_to_play"


def group_specs(env_spec: EnvironmentSpec, config: Any) -> list[EnvironmentSpec]:
    """One for each policy that is learnt."""
    if not env_spec.game:
        return [env_spec]
    groups = env_spec.game.groups(config.share, getattr(config, "central_critic", False))
    return [env_spec.for_group(group) for group in groups]


def group_config(config: Any, env_spec: EnvironmentSpec) -> Any:
    """To a policy and a learner, each of their players in each copy is an environment."""
    if not env_spec.group:
        return config
    return dataclasses.replace(config, num_envs=config.num_envs * len(env_spec.group.seats))


def group_log(log: Log, env_spec: EnvironmentSpec) -> Log:
    """A group's metrics are named after its first player. The plain names get the mean."""
    assert env_spec.group
    name = env_spec.group.names[0]
    return lambda metrics: log({**metrics, **{f"{key}/{name}": x for key, x in metrics.items()}})


class Opponent(NamedTuple):
    #: It is empty if the agent takes every seat.
    entrant: Entrant
    #: That of its weights, if it has any.
    checksum: str | None = None


def find_opponent(given: Any, env_spec: EnvironmentSpec, backend: str) -> Opponent:
    """`given` is None for the default, a name, a path or an agent."""
    if not env_spec.game:
        raise UsageError(f"an opponent needs a game, and {env_spec.id} has one player")
    if given == SELF or (given is None and not env_spec.game.is_competitive):
        return Opponent(())
    if given in (None, RANDOM):
        return Opponent(random_entrant(env_spec))
    rival = given
    if not hasattr(given, "entrant"):
        try:
            rival = pkgutil.resolve_name(_OPENS_RUNS)(Path(given).expanduser(), backend=backend)
        except UsageError as error:
            raise UsageError(f"the opponent is not {RANDOM}, {SELF} or a run: {error}") from error
    require_same_game(env_spec, rival.env_spec, "the opponent")
    return Opponent(rival.entrant, rival.weights.loaded_checksum)


def require_same_game(env_spec: EnvironmentSpec, other: EnvironmentSpec, who: str) -> None:
    assert env_spec.game
    if not other.game:
        raise UsageError(f"{who} was trained on {other.id}, which is not a game")
    if problem := env_spec.game.difference_from(other.game):
        raise UsageError(f"{who} cannot play {env_spec.id}, which {problem}")
