"""Gymnasium's goal convention: where an observation holds its goals, and what judges them."""

from collections.abc import Mapping
from numbers import Number
from typing import Any, Protocol

import numpy as np

from twinrl.backends.tensor import Array
from twinrl.common.core.leaves import Space, children
from twinrl.common.core.observation_parts import Part
from twinrl.common.core.observations import Observations
from twinrl.common.core.values import shown
from twinrl.errors import UsageError

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
#: A larger entry of an `info`, such as a picture, is not kept.
MAX_INFO_NUMBERS = 64


class Judge(Protocol):
    """It takes batches of encoded goals, and the steps' `info`s as a dict of columns."""

    def rewards(self, achieved: Array, desired: Array, info: Mapping[str, Array]) -> Array: ...

    def terminals(self, achieved: Array, desired: Array, info: Mapping[str, Array]) -> Array:
        """Which would end their episodes. None would, where the environment cannot say."""

    def check(self, achieved: Array, desired: Array, info: Mapping[str, Array], paid: Any) -> None:
        """Refuse real steps whose rewards are not those that it gives for any of these goals."""


def has_goals(space: Space) -> bool:
    return children(space).keys() >= {ACHIEVED, DESIRED}


class Goals:
    """Reads and replaces the goals in a batch of encoded observations."""

    def __init__(self, observations: Observations, name: str) -> None:
        space = observations.space
        if not has_goals(space):
            raise UsageError(
                f"--hindsight needs Dict observations with an {ACHIEVED} and a {DESIRED}, but "
                f"those of {name} are {shown(space)}"
            )
        parts = {part.path: part for part in observations.parts}
        achieved, desired = parts.get((ACHIEVED,)), parts.get((DESIRED,))
        if not (achieved and desired and _encoding(achieved) == _encoding(desired)):
            both = " and ".join(shown(children(space)[key]) for key in (ACHIEVED, DESIRED))
            raise UsageError(
                f"--hindsight puts an {ACHIEVED} in the place of the {DESIRED}, so they must be "
                f"arrays or choices of one kind and shape. In {name} they are {both}"
            )
        self._part, self._frames = achieved, observations.frames
        self._achieved = observations.columns_of(achieved)
        self._desired = observations.columns_of(desired)

    def achieved(self, obs: Array) -> Array:
        return obs[..., self._achieved][..., -self._part.size :]

    def desired(self, obs: Array) -> Array:
        return obs[..., self._desired][..., -self._part.size :]

    def replace(self, obs: Array, rows: Array, goals: Array) -> None:
        """In every frame of these rows."""
        obs[rows, ..., self._desired] = np.tile(goals, self._frames)

    def decode(self, goals: Array) -> Array:
        """Return a batch of goals in the form in which the environment gave them."""
        part = self._part
        if part.counts is not None:
            places = goals.nonzero()[1].reshape(len(goals), -1)
            goals = places - (part.counts.cumsum() - part.counts) + part.lowest
        elif part.top != 1:
            goals = np.rint(goals * part.top)
        return goals.reshape(len(goals), *part.shape).astype(part.space.dtype)


def _encoding(part: Part) -> tuple[Any, ...]:
    counts = None if part.counts is None else part.counts.tolist()
    return part.shape, part.top, counts, part.lowest.tolist()


def numbers_in(info: Mapping[Any, Any]) -> dict[str, Array]:
    """What hindsight keeps of an `info`: its numbers, and its small arrays of them."""
    numeric = (Number, np.bool_, np.ndarray)
    arrays = {key: np.array(x) for key, x in info.items() if isinstance(x, numeric)}
    return {
        key: array
        for key, array in arrays.items()
        if isinstance(key, str) and array.dtype.kind in "biuf" and array.size <= MAX_INFO_NUMBERS
    }
