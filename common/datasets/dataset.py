"""What every kind of dataset offers: its spaces, its size, and its steps a piece at a time."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import flatdim

from twinrl.backends.state import State
from twinrl.backends.tensor import Array
from twinrl.common.core.leaves import Space
from twinrl.common.core.values import first_row, shown
from twinrl.common.datasets.recorded_env import RecordedEnv
from twinrl.common.envs.traits import Spaces
from twinrl.errors import UsageError

#: A piece has about this many numbers in its observations, so reading takes little memory.
_PIECE = 2**17
_MOST_ROWS = 2**14


class Rows(NamedTuple):
    """Consecutive steps as the environment gave them. Values have an array for each leaf."""

    observations: list[Array]
    next_observations: list[Array]
    actions: list[Array]
    rewards: Array
    first: Array
    terminal: Array
    #: Nothing that follows is part of this episode.
    last: Array
    #: From a row to the words that lead a user to it.
    place: Callable[[int], str]
    masks: Array | None = None
    next_masks: Array | None = None
    #: The rows to leave out, since what they led to is not known.
    unfinished: Array | None = None
    infos: Sequence[dict[str, Any]] = ()
    next_infos: Sequence[dict[str, Any]] = ()


class Dataset(ABC):
    #: It finds the dataset again from any folder, unless it is in angle brackets.
    name: str
    #: How many steps it holds.
    size: int
    #: Its own, if it has any.
    spaces: Spaces | None = None
    #: twinrl made it, so it lacks masks only where every action was legal.
    is_a_recording = False
    #: Its observations have been through NormalizeObservation.
    is_normalized = False
    #: That wrapper's statistics, and its epsilon if it can be undone.
    moments: State | None = None
    epsilon: float | None = None
    #: How many of an Atari game's frames a step lasts, if it says.
    frame_skip: Any = None

    def environment(self, for_evaluation: bool) -> RecordedEnv | None:
        return None

    def guess_spaces(self, kinds: Sequence[str]) -> Spaces:
        """For one that has none, given the kinds of action that the algorithm takes."""
        raise self.refusal("it does not record its spaces, so it needs --env")

    @abstractmethod
    def rows(self, spaces: Spaces) -> Iterator[Rows]:
        """Its steps, in order. They are aligned, but their values have yet to be checked."""

    def refusal(self, problem: str) -> UsageError:
        return UsageError(f"cannot use the dataset {self.name}: {problem}")

    def numbers(self, column: str, values: Array) -> Array:
        """Check a column that has one number for each row."""
        if values.dtype.kind not in "biuf" or values.size != len(values):
            raise self.refusal(
                f"{column} must hold one number a step, but is {values.dtype} of shape "
                f"{values.shape}"
            )
        return values.reshape(-1)

    def flags(self, column: str, values: Array, place: Callable[[int], str]) -> Array:
        numbers = self.numbers(column, values)
        flags = numbers.astype(bool)
        if np.any(wrong := flags != numbers):
            row = first_row(wrong)
            raise self.refusal(
                f"{column} holds {shown(numbers[row])} at {place(row)}, but must be true or "
                "false, or 1 or 0"
            )
        return flags


def rows_in_a_piece(observation_space: Space) -> int:
    return min(math.ceil(_PIECE / flatdim(observation_space)), _MOST_ROWS)
