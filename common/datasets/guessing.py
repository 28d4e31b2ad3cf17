"""Spaces for arrays that come without an environment, from their types and their values."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from twinrl.backends.tensor import Array
from twinrl.common.core.actions import MAX_JOINT_ACTIONS
from twinrl.common.core.leaves import Space
from twinrl.common.core.values import BadValue
from twinrl.common.datasets.table import Column, StepTable
from twinrl.common.envs.traits import Spaces

_ROWS = 2**16


class _Extent(NamedTuple):
    low: Array
    high: Array
    is_whole: bool


def guess_spaces(table: StepTable, kinds: Sequence[str]) -> Spaces:
    """`kinds` are the kinds of action that the algorithm takes."""
    later = table.parts("next_observations")

    def observation(path: tuple[str, ...], column: Column) -> Space:
        return _observation_space([column, later[path]] if path in later else [column])

    return Spaces(
        _nested(table.parts("observations"), observation),
        _nested(table.parts("actions"), lambda _, column: _action_space(column, kinds)),
    )


def _nested(
    parts: Mapping[tuple[str, ...], Column],
    guess: Callable[[tuple[str, ...], Column], Space],
    path: tuple[str, ...] = (),
) -> Space:
    if path in parts:
        return guess(path, parts[path])
    keys = sorted({own[len(path)] for own in parts if own[: len(path)] == path})
    if set(keys) == set(map(str, range(len(keys)))):
        return spaces.Tuple(_nested(parts, guess, (*path, str(i))) for i in range(len(keys)))
    return spaces.Dict({key: _nested(parts, guess, (*path, key)) for key in keys})


def _observation_space(columns: Sequence[Column]) -> Space:
    shape, dtype = columns[0].shape[1:], columns[0].dtype
    if dtype.kind in "iu" and not shape:
        extents = [_extent(column) for column in columns]
        top = max(int(x.high) for x in extents)
        if min(x.low for x in extents) >= 0 and top < MAX_JOINT_ACTIONS:
            return spaces.Discrete(top + 1)
    if dtype == np.uint8 and shape:
        return spaces.Box(0, 255, shape, np.uint8)
    return spaces.Box(-np.inf, np.inf, shape or (1,), np.float32)


def _action_space(column: Column, kinds: Sequence[str]) -> Space:
    shape, (low, high, is_whole) = column.shape[1:], _extent(column)
    # Some libraries store a discrete action as one float.
    could_count = is_whole and low.min() >= 0 and math.prod(shape) == 1
    could_count |= is_whole and "bounded" not in kinds
    if "discrete" in kinds and (column.dtype.kind != "f" or could_count):
        start = np.minimum(low, 0).astype(np.int64)
        counts = high.astype(np.int64) - start + 1
        if "bounded" in kinds and math.prod(counts.ravel().tolist()) > MAX_JOINT_ACTIONS:
            raise BadValue(
                "its actions are integers, and too many to be choices. If they are continuous, "
                "store them as floats"
            )
        if math.prod(shape) == 1:
            return spaces.Discrete(counts.item(), start=start.item())
        return spaces.MultiDiscrete(counts, start=start)
    low, high = (np.atleast_1d(x).astype(np.float32) for x in (low, high))
    return spaces.Box(low, high)


def _extent(column: Column) -> _Extent:
    """What is not finite is passed over here, and refused with its row once it is read."""
    lows, highs, is_whole = [], [], True
    for start in range(0, len(column), _ROWS):
        piece = column[start : start + _ROWS].astype(np.float64)
        piece[~(abs(piece) <= np.finfo(np.float32).max)] = 0
        lows.append(piece.min(axis=0))
        highs.append(piece.max(axis=0))
        is_whole = is_whole and np.array_equal(piece, np.floor(piece))
    return _Extent(np.min(lows, axis=0), np.max(highs, axis=0), is_whole)
