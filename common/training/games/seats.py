"""A policy's players in every copy of a game. Their turns become ordinary `Steps` here."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from twinrl.backends.state import State, check_arrays
from twinrl.backends.tensor import Array
from twinrl.common.core.actions import DiscreteActions
from twinrl.common.core.leaves import Space, leaves, put_together
from twinrl.common.core.observations import Observations
from twinrl.common.core.steps import Episode, Steps
from twinrl.common.core.values import AtRow, as_numbers, require_finite
from twinrl.common.envs.games.game import Turn
from twinrl.common.envs.spec import EnvironmentSpec
from twinrl.common.policies.policy import EXPLORE, Mode, Policy


class Member(NamedTuple):
    """A policy, with the spec of the group that it plays for."""

    env_spec: EnvironmentSpec
    policy: Policy


class Seen(NamedTuple):
    """Some turns, encoded."""

    rows: Array
    frames: Array
    mask: Array
    reward: Array
    terminal: Array
    last: Array


class Seats:
    """It has a row for each of the group's players in each copy. To a memory, that is an `env`.

    A player's step stays open from its move until its next turn.
    """

    def __init__(self, member: Member, copies: int, has_recurrence: bool = False) -> None:
        env_spec, self._policy = member
        self._env_spec = env_spec
        assert env_spec.group
        self._group, self._has_recurrence = env_spec.group, has_recurrence
        self._observations, self._actions = env_spec.observations, env_spec.actions
        #: The place of each of the group's seats among a copy's rows.
        self.places = {seat: place for place, seat in enumerate(self._group.seats)}
        self.width = len(self.places)
        count = copies * self.width
        self._initial = self._policy.initial_state(count)
        obs, action = self._observations.spec, self._actions.spec
        #: What each player saw at its latest turn, and what it did then.
        self.obs = np.zeros((count, *obs.resolve()), obs.dtype)
        self._mask = np.ones((count, self._actions.size), bool)
        self._action = np.zeros((count, *action.resolve()), action.dtype)
        self._extras: dict[str, Array] = {}
        #: The policy's state before that move, and after it.
        self._before, self._after = self._initial.copy(), self._initial.copy()
        #: Whether it is in an episode, and whether that move was its first there.
        self.is_playing, self._is_first = np.zeros((2, count), bool)

    def forget(self, copy: int) -> None:
        """That copy's episode has been broken off."""
        self.is_playing[copy * self.width : (copy + 1) * self.width] = False

    def explore(self, rows: Array) -> None:
        """Choose for these rows. A policy that explores has a row for every player at all times."""
        action, after, extras = self._policy.act(
            self.obs.copy(), self._mask.copy(), self._before, EXPLORE
        )
        self._action[rows], self._after[rows] = np.asarray(action)[rows], np.asarray(after)[rows]
        for name, column in extras.items():
            given = np.asarray(column)
            self._extras.setdefault(name, np.zeros_like(given))[rows] = given[rows]

    def play(self, rows: Array, rngs: Sequence[np.random.Generator]) -> None:
        """Choose for these rows as in an evaluation."""
        self._action[rows], self._after[rows], _ = self._policy.act(
            self.obs[rows], self._mask[rows], self._before[rows], Mode("evaluate", rngs)
        )

    def moves(self, rows: Array) -> list[Any]:
        """What has been chosen, as the game takes it."""
        return self._actions.decode(self._action[rows])

    def encode(self, turns: Mapping[int, Turn]) -> Seen:
        """Given the turns by row. It changes nothing, and so may fail."""
        rows = sorted(turns)
        _, obs, masks, states, reward, terminal, last, _ = zip(*map(turns.get, rows), strict=True)
        numbers = np.array(rows)
        try:
            frames = self._frames(obs, numbers % self.width, states)
            mask = self._legal(masks)
            rewards = require_finite(np.array(reward), "a reward is")
        except AtRow as error:
            error.args, error.row = (f"for {self._to_blame(turns)}, {error}",), 0
            raise
        return Seen(numbers, frames, mask, rewards, np.array(terminal), np.array(last))

    def _frames(self, obs: Sequence[Any], places: Array, states: Sequence[Any]) -> Array:
        group, state = self._group, None
        if group.state is not None:
            # Only training asks the game for its state.
            is_given = states[0] is not None
            state = _batch_of(group.state, states if is_given else [_blank(group.state)] * len(obs))
        try:
            batch = group.completed(_batch_of(group.own, obs), places, state)
            return self._observations.encode_rows(batch, len(obs))
        except (AtRow, LookupError, TypeError, ValueError):
            # One at a time, the error is about an observation as the game gave it.
            own = Observations(group.own)
            own.stack([own.encode(one) for one in obs])
            raise

    def _legal(self, masks: Sequence[Any]) -> Array:
        """The usual masks, plain flags for one choice, are read all at once."""
        given = as_numbers(masks) if type(self._actions) is DiscreteActions else None
        if given is not None and given.shape == (len(masks), self._actions.size):
            legal = given.astype(bool)
            if np.array_equal(legal, given):
                legal[~legal.any(axis=1)] = True
                return legal
        return np.array([self._actions.legal(one) for one in masks])

    def _to_blame(self, turns: Mapping[int, Turn]) -> str:
        return " or ".join(self._group.names[x] for x in sorted({x % self.width for x in turns}))

    def steps_to(self, seen: Seen, episodes: Mapping[int, Episode]) -> Steps | None:
        """The steps that these turns complete, with the `episodes` that end at some rows."""
        is_open = self.is_playing[seen.rows]
        if not len(rows := seen.rows[is_open]):
            return None
        # Random play may not have come across a mask.
        self._env_spec.needs_mask = self._env_spec.needs_mask or not self._mask[rows].all()
        extras = {name: column[rows] for name, column in self._extras.items()}
        return Steps(
            env=rows,
            obs=(obs := self.obs[rows]),
            mask=self._mask[rows],
            action=self._action[rows],
            reward=seen.reward[is_open],
            next_obs=self._observations.with_frames(seen.frames[is_open], obs),
            next_mask=seen.mask[is_open],
            first=self._is_first[rows],
            terminal=seen.terminal[is_open],
            last=seen.last[is_open],
            infos=[{}] * len(rows),
            episodes=[episodes.get(row) for row in rows.tolist()],
            extras=extras | ({"state": self._before[rows]} if self._has_recurrence else {}),
        )

    def move_on(self, seen: Seen) -> None:
        rows, obs = seen.rows, self._observations.with_frames(seen.frames)
        goes_on = self.is_playing[rows]
        if self._observations.frames > 1:
            obs[goes_on] = self._observations.with_frames(seen.frames, self.obs[rows])[goes_on]
        if self._initial.size:
            self._before[rows] = np.where(goes_on[:, None], self._after[rows], self._initial[rows])
        self.obs[rows], self._mask[rows] = obs, seen.mask
        self._is_first[rows], self.is_playing[rows] = ~goes_on, ~seen.last

    def _arrays(self) -> dict[str, Array]:
        return {
            "obs": self.obs,
            "mask": self._mask,
            "action": self._action,
            "before": self._before,
            "after": self._after,
            "is_playing": self.is_playing,
            "is_first": self._is_first,
        }

    def state(self) -> State:
        arrays = {name: array.copy() for name, array in self._arrays().items()}
        return {"arrays": arrays, "extras": {name: x.copy() for name, x in self._extras.items()}}

    def load_state(self, state: State) -> None:
        check_arrays(state["arrays"], {name: x.shape for name, x in self._arrays().items()})
        for name, array in self._arrays().items():
            array[:] = state["arrays"][name]
        self._extras = {name: column.copy() for name, column in state["extras"].items()}


def _batch_of(space: Space, values: Sequence[Any]) -> Any:
    """Nested as the space is, with a list in the place of each leaf."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return values
    if any(len(value) != len(space.spaces) for value in values):
        raise ValueError("an observation has other parts than its space")
    if isinstance(space, spaces.Tuple):
        return tuple(_batch_of(part, [x[i] for x in values]) for i, part in enumerate(space))
    return {key: _batch_of(part, [x[key] for x in values]) for key, part in space.items()}


def _blank(space: Space) -> Any:
    lowest = (getattr(x, "start", np.zeros(x.shape or (), x.dtype)) for _, x in leaves(space))
    return put_together(space, lowest)
