"""Who plays a game, what kind of game it is, and which players share a policy."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from twinrl.common.core import stored_spaces
from twinrl.common.core.leaves import Space
from twinrl.common.core.values import shown
from twinrl.errors import UsageError

#: The key of a run's facts that holds the lineup.
GAME = "game"
#: The keys of what a group's networks see. An observation that is a Dict keeps its own keys.
OBSERVATION, SEAT, STATE = "observation", "seat", "central_state"


class Player(NamedTuple):
    name: str
    observation: Space
    action: Space
    has_masks: bool = False

    def spaces_record(self) -> dict[str, Any]:
        both = {"observation": self.observation, "action": self.action}
        return {kind: stored_spaces.describe(space) for kind, space in both.items()}


@dataclass(frozen=True)
class Lineup:
    """A seat is the number of a player, in the order of `possible_agents`."""

    players: Sequence[Player]
    #: That of `env.state()`, if the game has one.
    state: Space | None
    takes_turns: bool
    is_competitive: bool
    #: Chance, hidden information or moves at the same time let a rival exploit a fixed strategy.
    needs_mixing: bool
    #: A little random play shows nearly all that its players can see.
    is_small: bool
    #: The seats that win or lose together.
    sides: Sequence[Sequence[int]]
    has_time_limit: bool

    @property
    def names(self) -> list[str]:
        return [player.name for player in self.players]

    def seat_of(self, player: Any) -> int:
        if player is None or str(player) not in self.names:
            found = "" if player is None else f", not {player!r}"
            raise UsageError(f"this is a game, so name the player: {shown(self.names)}{found}")
        return self.names.index(str(player))

    def groups(self, share: bool, central_critic: bool = False) -> list["PlayerGroup"]:
        seats: dict[object, list[int]] = {}
        for seat, player in enumerate(self.players):
            seats.setdefault(repr(player.spaces_record()) if share else seat, []).append(seat)
        state = self.central_state if central_critic else None
        return [PlayerGroup(self, own, state) for own in seats.values()]

    @property
    def central_state(self) -> Space:
        size = sum(spaces.flatdim(player.observation) for player in self.players)
        return spaces.Box(-np.inf, np.inf, (size,)) if self.state is None else self.state

    def difference_from(self, expected: "Lineup") -> str | None:
        """Why what was learnt in the `expected` game cannot play this one, if it cannot."""
        if self.names != expected.names:
            return f"has the players {shown(self.names)}, not {shown(expected.names)}"
        for own, other in zip(self.players, expected.players, strict=True):
            for kind in ("observation", "action"):
                pair = getattr(other, kind), getattr(own, kind)
                if problem := stored_spaces.difference(*pair, for_actions=kind == "action"):
                    return f"gives {own.name} an {kind} space that {problem}"
            if other.has_masks and not own.has_masks:
                return f"gives {own.name} no action masks"
        return None

    def record(self) -> dict[str, Any]:
        players = [
            {"name": x.name, "has_masks": x.has_masks, **x.spaces_record()} for x in self.players
        ]
        state = None if self.state is None else stored_spaces.describe(self.state)
        plain = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return plain | {"players": players, "state": state}

    @classmethod
    def recorded_in(cls, facts: Mapping[str, Any]) -> "Lineup | None":
        if GAME not in facts:
            return None
        record, rebuild = facts[GAME], stored_spaces.rebuild
        try:
            players = [
                Player(x["name"], rebuild(x["observation"]), rebuild(x["action"]), x["has_masks"])
                for x in record["players"]
            ]
            state = record["state"] and rebuild(record["state"])
            return cls(**record | {"players": players, "state": state})
        except (LookupError, TypeError, ValueError, AssertionError) as error:
            raise UsageError(f"the record of the game's players is damaged: {error!r}") from error


class PlayerGroup:
    """Players with one policy and one learner. Each is shown its seat, if there are several."""

    def __init__(self, lineup: Lineup, seats: Sequence[int], state: Space | None) -> None:
        self.seats, self.state = seats, state
        players = [lineup.players[seat] for seat in seats]
        self.names = [player.name for player in players]
        self.has_masks = any(player.has_masks for player in players)
        #: A player's spaces, as the game has them.
        self.own, self.action = players[0].observation, players[0].action
        added: dict[str, Space] = {SEAT: spaces.Discrete(len(seats))} if len(seats) > 1 else {}
        added |= {} if state is None else {STATE: state}
        self._added = list(added)
        parts = self.own.spaces if isinstance(self.own, spaces.Dict) else {OBSERVATION: self.own}
        if taken := parts.keys() & added.keys():
            raise UsageError(
                f"the observations of {self.names[0]} have the key {min(taken)!r}, which twinrl "
                "adds to them; rename it"
            )
        #: What its networks see. It is built from pairs, since Gymnasium would sort a dict.
        self.observation = spaces.Dict([*parts.items(), *added.items()]) if added else self.own

    def completed(self, obs: Any, places: Any, state: Any = None) -> Any:
        """From the game's `obs` to its networks'. `places` are positions in `seats`."""
        if not self._added:
            return obs
        parts = obs if isinstance(self.own, spaces.Dict) else {OBSERVATION: obs}
        added = {SEAT: places, STATE: state}
        return {**parts, **{key: added[key] for key in self._added}}
