"""Translates between an action space and the numbers that networks work with.

Every kind of action is some `choices` among discrete options, followed by `num_continuous` numbers.
A network has an output for each option and each number, `size` in all, and so has a mask.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias, TypeGuard

import numpy as np
from gymnasium import spaces

from twinrl.backends import Spec, Tensor, ops
from twinrl.backends.tensor import Array
from twinrl.common.core.leaves import SUPPORTED, Space, bounds, leaves, put_together
from twinrl.common.core.masks import join_part_masks, read_flags
from twinrl.common.core.values import BadValue, as_numbers, first_row, require_finite, shown
from twinrl.errors import UsageError

#: The most combinations of choices that a Q-learner takes as one action.
MAX_JOINT_ACTIONS = 4096
#: The most values that an entry of a Box of integers may have.
MAX_INTEGER_OPTIONS = 1024
#: Some environments write float32's largest number for "no bound".
NO_BOUND = 1e30
#: A new policy's spread is 1, so this far from a bound only 2% of its actions are clipped.
_MARGIN = 2


class DiscreteActions:
    """These are numbered from 0, wherever the space starts."""

    kind = "discrete"
    spec = Spec((), "int64")
    num_continuous = 0

    def __init__(self, space: spaces.Discrete) -> None:
        self.space: Space = space
        self.size = int(space.n)
        self.choices = [self.size]
        self.all_legal = np.ones(self.size, bool)
        self._start = int(space.start)

    def decode(self, actions: Array) -> list[Any]:
        """Turn a batch into what an environment takes, one for each row."""
        return [self._start + int(action) for action in actions.tolist()]

    def decode_batch(self, actions: Array) -> Any:
        """Turn a batch into what a vector environment takes."""
        return actions.astype(np.int64) + self._start

    def encode(self, columns: Sequence[Array]) -> Array:
        """The reverse of `decode_batch`, given a batch for each leaf of the space."""
        return _whole_numbers(self.space, columns[0], self._start, self.size).reshape(-1)

    def legal(self, mask: Any) -> Array:
        """Read an action mask. No mask allows every action, and so does an empty one."""
        return self.all_legal if mask is None else read_flags(mask, self.size)

    def allows(self, mask: Array, action: Any) -> bool:
        return bool(mask[action])


class ContinuousActions:
    """An action is a flat vector, in which -1 and 1 stand for each dimension's bounds.

    A dimension that lacks a bound keeps the environment's own units. If `shifted`, its 0 moves to
    well inside its one bound, or a new policy's every action would be clipped.
    """

    choices: Sequence[int] = ()

    def __init__(self, space: spaces.Box, shifted: bool = True) -> None:
        self.space = space
        self.size = self.num_continuous = space.low.size
        self.spec = Spec((self.size,))
        self.all_legal = np.ones(self.size, bool)
        self._low, self._high = (x.reshape(-1).astype(np.float64) for x in (space.low, space.high))
        bounded = np.maximum(abs(self._low), abs(self._high)) < NO_BOUND
        self.kind = "bounded" if bounded.all() else "unbounded"
        low, high = np.where(bounded, self._low, -1), np.where(bounded, self._high, 1)
        self._centre, self._radius = (high + low) / 2, (high - low) / 2
        shift = np.where(bounded, 0, np.clip(0, self._low + _MARGIN, self._high - _MARGIN))
        self.can_be_shifted = bool(shift.any())
        if shifted:
            self._centre += shift

    def decode(self, actions: Array) -> list[Any]:
        return _rows_of(self.space, self.decode_batch(actions))

    def decode_batch(self, actions: Array) -> Any:
        rows = require_finite(actions.reshape(len(actions), self.size), "an action holds")
        scaled = self._centre + self._radius * rows
        inside = np.minimum(np.maximum(scaled, self._low), self._high).astype(self.space.dtype)
        return inside.reshape(len(rows), *self.space.shape)

    def encode(self, columns: Sequence[Array]) -> Array:
        rows = np.concatenate([x.reshape(len(x), -1) for x in columns], axis=1, dtype=np.float64)
        centred = rows.clip(self._low, self._high) - self._centre
        # A dimension whose bounds are equal has only one action.
        np.divide(centred, self._radius, out=centred, where=self._radius > 0)
        return np.asarray(centred, np.float32)

    def decode_in_graph(self, actions: Tensor) -> Tensor:
        """`decode` for an exported policy, but for the shape: it stays (batch, size)."""
        scaled = actions * self._radius[None] + self._centre[None]
        top = np.finfo(np.float32).max
        return ops.clip(scaled, self._low[None].clip(-top), self._high[None].clip(None, top))

    def legal(self, mask: Any) -> Array:
        return self.all_legal

    def allows(self, mask: Array, action: Any) -> bool:
        return True


class CompositeActions:
    """MultiDiscrete, MultiBinary, Dict and Tuple. An action is a vector of floats.

    It holds the number of each choice's option, and then the continuous parts.
    """

    def __init__(self, space: Space) -> None:
        self.space = space
        self._leaves = [leaf for _, leaf in leaves(space)]
        #: For each leaf, its choices' first options and their counts. None for a continuous one.
        self._ranges = [_options(leaf) for leaf in self._leaves]
        self.choices = [int(n) for found in self._ranges if found for n in found[1]]
        self._options_by_leaf = [int(found[1].sum()) if found else 0 for found in self._ranges]
        boxes = [x for x in self._leaves if is_continuous(x)]
        self._continuous = None
        if boxes:
            low = np.concatenate([box.low.ravel() for box in boxes], dtype=np.float64)
            high = np.concatenate([box.high.ravel() for box in boxes], dtype=np.float64)
            self._continuous = ContinuousActions(spaces.Box(low, high, dtype=np.float64))
        self.num_continuous = sum(box.low.size for box in boxes)
        self.kind = self._continuous.kind if self._continuous and not self.choices else "composite"
        self.size = sum(self.choices) + self.num_continuous
        self.spec = Spec((len(self.choices) + self.num_continuous,))
        self.all_legal = np.ones(self.size, bool)
        #: Where each choice's options begin, among a network's outputs or in a mask.
        self.first_outputs = np.cumsum([0, *self.choices])[:-1]

    def decode(self, actions: Array) -> list[Any]:
        columns = map(_rows_of, self._leaves, self._decode_leaves(actions))
        return [put_together(self.space, iter(row)) for row in zip(*columns, strict=True)]

    def decode_batch(self, actions: Array) -> Any:
        return put_together(self.space, iter(self._decode_leaves(actions)))

    def encode(self, columns: Sequence[Array]) -> Array:
        parts = list(zip(self._leaves, columns, self._ranges, strict=True))
        encoded = [_whole_numbers(leaf, x, *options) for leaf, x, options in parts if options]
        if self._continuous:
            encoded.append(self._continuous.encode([x for _, x, options in parts if not options]))
        return np.concatenate(encoded, axis=1, dtype=np.float32)

    def _decode_leaves(self, actions: Array) -> list[Array]:
        chosen, numbers = _cut(actions, len(self.choices))
        if self._continuous:
            numbers = self._continuous.decode_batch(numbers)
        columns = []
        for leaf, options in zip(self._leaves, self._ranges, strict=True):
            shape = leaf.shape or ()
            if options:
                own, chosen = _cut(chosen, math.prod(shape))
                own = own.astype(np.int64) + options[0]
            else:
                own, numbers = _cut(numbers, math.prod(shape))
            columns.append(own.astype(leaf.dtype).reshape(len(actions), *shape))
        return columns

    def decode_in_graph(self, numbers: Tensor) -> Tensor:
        """The continuous parts alone, joined, in the environment's units."""
        assert self._continuous
        return self._continuous.decode_in_graph(numbers)

    def legal(self, mask: Any) -> Array:
        if mask is None or not self.choices:
            return self.all_legal
        flags = join_part_masks(mask, self.space, self._options_by_leaf)
        has_an_option = np.logical_or.reduceat(flags, self.first_outputs)
        if not has_an_option.all():
            flags |= np.repeat(~has_an_option, self.choices)
        return np.concatenate([flags, self.all_legal[len(flags) :]])

    def allows(self, mask: Array, action: Any) -> bool:
        return bool(mask[self.first_outputs + np.int64(action[: len(self.choices)])].all())


class JointActions(DiscreteActions):
    """Every combination of some choices as one discrete action. The last choice counts fastest."""

    def __init__(self, parts: CompositeActions) -> None:
        count = math.prod(parts.choices)
        if count > MAX_JOINT_ACTIONS:
            raise UsageError(
                f"the action space {shown(parts.space)} has {count:,} combinations, and a "
                f"Q-learner takes at most {MAX_JOINT_ACTIONS:,}. Use ppo or a2c."
            )
        super().__init__(spaces.Discrete(count))
        self.space, self._parts = parts.space, parts
        #: Each action's option of each choice.
        self._options = np.array(list(itertools.product(*map(range, parts.choices))))
        self._outputs = self._options + parts.first_outputs

    def decode(self, actions: Array) -> list[Any]:
        return self._parts.decode(self._options[actions])

    def decode_batch(self, actions: Array) -> Any:
        return self._parts.decode_batch(self._options[actions])

    def encode(self, columns: Sequence[Array]) -> Array:
        options = self._parts.encode(columns).astype(np.int64)
        return np.asarray(np.ravel_multi_index(tuple(options.T), self._parts.choices), np.int64)

    def legal(self, mask: Any) -> Array:
        """A mask has flags for each choice's options, or one for each combination."""
        if mask is None:
            return self.all_legal
        flags = as_numbers(mask)
        if flags is not None and flags.size == self.size != self._parts.size:
            return read_flags(flags.ravel(), self.size)
        legal: Array = self._parts.legal(mask)[self._outputs].all(axis=1)
        return legal

    def as_mask(self, legal: Array) -> Array:
        """The reverse of `legal`. Where the two forms are as long, it reads that of the choices."""
        if self.size != self._parts.size:
            return legal
        return np.isin(np.arange(self.size), self._outputs[legal])


Actions: TypeAlias = DiscreteActions | ContinuousActions | CompositeActions


def read_actions(space: Space, shifted: bool = True) -> Actions:
    if isinstance(space, spaces.Discrete):
        return DiscreteActions(space)
    if is_continuous(space):
        return ContinuousActions(space, shifted)
    return CompositeActions(space)


def is_continuous(space: Space) -> TypeGuard[spaces.Box]:
    return isinstance(space, spaces.Box) and space.low.dtype.kind == "f" and space.low.size > 0


def greedy_choices(values: Array, mask: Array, choices: Sequence[int]) -> Array:
    """The best legal option of each of several choices, whose options lie side by side."""
    legal, best = np.where(mask, values, -np.inf), []
    for size, equal in itertools.groupby(choices):
        width = size * len(list(equal))
        own, legal = legal[:, :width], legal[:, width:]
        best.append(own.reshape(len(own), -1, size).argmax(axis=2))
    return np.concatenate(best, axis=1)


def random_legal(masks: Array, rng: np.random.Generator) -> Array:
    legal_so_far = masks.cumsum(axis=1)
    passed_over = rng.integers(legal_so_far[:, -1])
    actions: Array = (legal_so_far > passed_over[:, None]).argmax(axis=1)
    return actions


def random_actions(actions: Actions, mask: Array, rng: np.random.Generator) -> Array:
    """Uniform among the legal ones. Without bounds, numbers are standard normal."""
    if actions.kind == "discrete":
        return random_legal(mask, rng)
    shape = len(mask), actions.num_continuous
    numbers = (
        rng.standard_normal(shape) if actions.kind == "unbounded" else rng.uniform(-1, 1, shape)
    )
    if not actions.choices:
        return numbers.astype(np.float32)
    chosen = greedy_choices(rng.random(mask.shape), mask, actions.choices)
    return np.concatenate([chosen, numbers], axis=1, dtype=np.float32)


def _options(leaf: Space) -> tuple[Array, Array] | None:
    if is_continuous(leaf):
        return None
    if isinstance(leaf, SUPPORTED) and spaces.flatdim(leaf):
        low, high = map(np.ravel, bounds(leaf))
        counts = high.astype(np.float64) - low + 1
        if not isinstance(leaf, spaces.Box) or counts.max() <= MAX_INTEGER_OPTIONS:
            return low.astype(np.int64), counts.astype(np.int64)
    raise UsageError(
        f"the action space {shown(leaf)} is not supported. Wrap the environment so that it takes "
        f"Discrete, MultiDiscrete or MultiBinary actions, a Box of floats or of at most "
        f"{MAX_INTEGER_OPTIONS:,} integers, or Tuples or Dicts of them."
    )


def _whole_numbers(leaf: Space, column: Array, first: Any, count: Any) -> Array:
    """A batch of choices as (batch, choices), with the options of each numbered from 0."""
    given = column.reshape(len(column), -1)
    numbers = given.astype(np.float64) - first
    is_option = (numbers >= 0) & (numbers < count) & (numbers == np.floor(numbers))
    if (wrong := ~is_option).any():
        problem = f"an action holds {given[wrong][0]}, which is outside {shown(leaf)}"
        raise BadValue(problem).at(first_row(wrong))
    return np.asarray(numbers, np.int64)


def _cut(batch: Array, count: int) -> tuple[Array, Array]:
    return batch[:, :count], batch[:, count:]


def _rows_of(leaf: Space, column: Array) -> list[Any]:
    if isinstance(leaf, spaces.Discrete):
        return list(column.tolist())
    # The ellipsis keeps a row of shape () an array, as its space wants it.
    return [column[row, ...] for row in range(len(column))]
