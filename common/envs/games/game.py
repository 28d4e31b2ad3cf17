"""One copy of a game, with all that is done in the process where it lives."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from twinrl.backends.state import State
from twinrl.common.core import masks, seeding
from twinrl.common.core.actions import random_actions, read_actions
from twinrl.common.core.values import BadValue, shown
from twinrl.common.envs.games.lineup import Player
from twinrl.common.envs.simulators.attributes import Attributes
from twinrl.common.envs.simulators.carried import Carried
from twinrl.common.envs.simulators.chance import ChanceWatch
from twinrl.common.envs.simulators.outputs import (
    PLAIN_FLAGS,
    PLAIN_NUMBERS,
    kept,
    read_ends,
    read_rewards,
)


class Turn(NamedTuple):
    """What a player is shown when it is to move, or as it leaves. It is not yet encoded."""

    seat: int
    obs: Any
    mask: Any
    #: What a central critic sees, if there is one.
    state: Any
    #: All that it has got since its latest move.
    reward: float
    terminal: bool
    #: It leaves the game. Otherwise it is to move now.
    last: bool
    info: Mapping[str, Any]


class Opening(NamedTuple):
    seed: int
    #: What the game carried into this episode.
    carried: State
    #: Those of the players that are to move.
    turns: list[Turn]
    #: Each seat's rewards so far.
    scores: list[float]


def broken(rule: str, found: str) -> BadValue:
    return BadValue(f"the game breaks PettingZoo's rule that {rule}: {found}")


class Game(ABC):
    """It is over when a `step` gives no turn to a player that is to move."""

    def __init__(
        self,
        env: Any,
        players: Sequence[Player],
        central_state: str | None = None,
        watch: ChanceWatch | None = None,
    ) -> None:
        """`central_state` is "state" or "observations", for a central critic."""
        self.env, self._players, self._central_state = env, players, central_state
        self.carried, self.attributes, self._watch = Carried(env), Attributes(env), watch
        self._reset_env, self._step_env = (
            watch.watching(method) if watch else method for method in (env.reset, env.step)
        )
        self._seats = {agent: seat for seat, agent in enumerate(env.possible_agents)}
        self._mask_keys = [masks.key_in_observations(x.observation, x.action) for x in players]
        self._actions = [read_actions(player.action) for player in players]
        #: The players that have had a turn in this episode, and whether each has left.
        self._has_left: dict[Any, bool] = {}

    @abstractmethod
    def _begin(self, seed: int) -> list[Turn]: ...

    @abstractmethod
    def step(self, actions: Sequence[Any]) -> list[Turn]:
        """Given an action for each of the latest turns that was not a player's last."""

    @abstractmethod
    def _observations(self) -> Mapping[Any, Any]:
        """Those of all the players that are in the game."""

    def reset(self, seed: int, openings: int = 0) -> Opening:
        """Begin an episode, and play up to `openings` random moves of it. The seed decides all.

        An opening that would end the game stops one move short.
        """
        carried = self.carried.state_before_reset(seed) if self.carried.has_state else {}
        turns, scores, played = self._play_opening(seed, seed % (openings + 1))
        if played and all(turn.last for turn in turns):
            turns, scores, _ = self._play_opening(seed, played - 1)
        if not (movers := [turn for turn in turns if not turn.last]):
            raise broken("agents holds the players after a reset", "no player is to move")
        return Opening(seed, carried, movers, scores)

    def _play_opening(self, seed: int, length: int) -> tuple[list[Turn], list[float], int]:
        """Return the turns that it leads to, each seat's rewards, and how long it has lasted."""
        so_far = [self._first_turns(seed)]
        if length:
            rng = seeding.generator(seed, "opening")
            while len(so_far) <= length and (moves := self.random_moves(so_far[-1], rng)):
                so_far.append(self.step(moves))
        scores = [0.0] * len(self._players)
        for turns in so_far:
            for turn in turns:
                scores[turn.seat] += turn.reward
        return so_far[-1], scores, len(so_far) - 1

    def _first_turns(self, seed: int) -> list[Turn]:
        self._has_left = {}
        try:
            turns = self._begin(seed)
        except TypeError as error:
            if "unexpected keyword argument 'seed'" in str(error):
                raise broken("reset takes seed= and options=", str(error)) from error
            raise
        if self._watch:
            self._watch.inspect(self.env)
        return turns

    def random_moves(self, turns: Sequence[Turn], rng: np.random.Generator) -> list[Any]:
        moves = []
        for turn in turns:
            if not turn.last:
                actions = self._actions[turn.seat]
                moves += actions.decode(
                    random_actions(actions, actions.legal(turn.mask)[None], rng)
                )
        return moves

    def _state(self) -> Any:
        if self._central_state == "state":
            return _copied(self.env.state())
        seen = self._observations()
        return np.concatenate(
            [
                spaces.flatten(player.observation, seen[agent])
                if agent in seen
                else np.zeros(spaces.flatdim(player.observation))
                for agent, player in zip(self._seats, self._players, strict=True)
            ]
        )

    def _turn(self, agent: Any, outputs: Sequence[Any], state: Any) -> Turn:
        """`outputs` are the agent's observation, reward, terminated, truncated and info."""
        obs, reward, terminated, truncated, info = outputs
        if (seat := self._seats.get(agent)) is None:
            raise broken("every agent is in possible_agents", f"{agent!r} is not")
        if self._has_left.get(agent):
            raise broken("an agent that is done does not come back", f"{agent!r} has")
        if type(terminated) not in PLAIN_FLAGS or type(truncated) not in PLAIN_FLAGS:
            terminated = read_ends("terminated", terminated).item()
            truncated = read_ends("truncated", truncated).item()
        if type(info) is not dict and not isinstance(info, Mapping):
            raise broken("each agent's info is a dict", f"that of {agent!r} is {shown(info)}")
        self._has_left[agent] = last = terminated or truncated
        obs, info, key = _copied(obs), kept(info) if info else {}, self._mask_keys[seat]
        # An observation that lacks its mask is refused when it is encoded.
        mask = masks.offered(obs, info, key if isinstance(obs, dict) and key in obs else None)
        return Turn(seat, obs, mask, state, as_reward(reward), terminated, last, info)


def as_reward(value: Any) -> float:
    return float(value if isinstance(value, PLAIN_NUMBERS) else read_rewards(value))


def _copied(value: Any) -> Any:
    """A game may fill the same arrays again."""
    if type(value) is np.ndarray:
        return value.copy()
    if isinstance(value, dict):
        return {k: x.copy() if type(x) is np.ndarray else _copied(x) for k, x in value.items()}
    return [_copied(part) for part in value] if isinstance(value, list | tuple) else value
