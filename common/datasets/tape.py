"""Keeps what passes through an environment, an episode at a time."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from twinrl.backends.tensor import Array
from twinrl.common.core import masks
from twinrl.common.core.leaves import Space, leaves, put_together, take_apart
from twinrl.common.core.values import as_numbers


class Taped(NamedTuple):
    """An episode under Minari's names. It has one more observation and info than it has steps."""

    seed: int | None
    observations: Any
    actions: Any
    rewards: Array
    terminations: Array
    truncations: Array
    infos: dict[str, Any]


class Tape(gym.Wrapper[Any, Any, Any, Any]):
    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        obs, info = outputs = self.env.reset(seed=seed, options=options)
        self._seed = seed
        self._seen: list[Any] = [(copy.deepcopy(obs), _numbers_in(info))]
        self._steps: list[Any] = []
        return outputs

    def step(self, action: Any) -> Any:
        # An environment may write into the action that it is given, and reuse its own arrays.
        taken = copy.deepcopy(action)
        obs, reward, terminated, truncated, info = outputs = self.env.step(action)
        self._seen.append((copy.deepcopy(obs), _numbers_in(info)))
        numbers = (np.asarray(x).ravel()[0] for x in (reward, terminated, truncated))
        self._steps.append((taken, *numbers))
        return outputs

    @property
    def has_ended(self) -> bool:
        return any(self._steps[-1][2:])

    def episode(self, legal: Sequence[Array]) -> Taped:
        """The steps since the reset, with a mask for each observation. A cut is a truncation."""
        observations, infos = zip(*self._seen, strict=True)
        actions, rewards, terminations, truncations = zip(*self._steps, strict=True)
        columns = _common_columns(infos)
        # Masks come in many forms, and are all stored in one.
        offered = [columns.pop(key) for key in masks.KEYS if key in columns]
        if offered or not np.all(legal):
            columns[masks.KEYS[0]] = np.array(legal, np.int8)
        return Taped(
            self._seed,
            _stacked(self.observation_space, observations),
            _stacked(self.action_space, actions),
            np.array(rewards, np.float64),
            np.array(terminations, bool),
            np.array([*truncations[:-1], truncations[-1] or not self.has_ended], bool),
            columns,
        )


def _stacked(space: Space, values: Sequence[Any]) -> Any:
    rows = [take_apart(space, value, "a value") for value in values]
    columns = []
    for (_, leaf), column in zip(leaves(space), zip(*rows, strict=True), strict=True):
        array = np.array([np.reshape(x, leaf.shape or ()) for x in column])
        # Some environments give more precise numbers than their space declares.
        declared = array.astype(leaf.dtype)
        columns.append(declared if np.array_equal(declared, array) else array)
    return put_together(space, iter(columns))


def _numbers_in(info: Mapping[Any, Any]) -> dict[str, Any]:
    found = {}
    for key, value in info.items():
        own = _numbers_in(value) if isinstance(value, Mapping) else as_numbers(value)
        if own is not None and isinstance(key, str) and key.strip(".") and "/" not in key:
            found[key] = copy.copy(own)
    return found


def _common_columns(infos: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The entries that every step's info has, in one shape. Those that the reset's lacks are 0."""
    columns: dict[str, Any] = {}
    for key, example in infos[-1].items():
        values: list[Any] = [info.get(key) for info in infos]
        if key not in infos[0]:
            values[0] = {} if isinstance(example, dict) else np.zeros_like(example)
        if all(isinstance(value, dict) for value in values):
            columns[key] = _common_columns(values)
        elif all(isinstance(x, np.ndarray) and x.shape == np.shape(example) for x in values):
            columns[key] = np.array(values)
    return columns
