"""One Box, Discrete, MultiDiscrete or MultiBinary of an observation."""

from typing import Any, NamedTuple, TypeVar

import numpy as np
from gymnasium import spaces

from twinrl.backends import Tensor
from twinrl.backends.tensor import Array, Shape
from twinrl.common.core.leaves import SUPPORTED, Path, Space, bounds, squeezed, subscripts
from twinrl.common.core.values import BadValue, as_numbers, first_row, require_finite, shown
from twinrl.errors import UsageError

#: A Box with a shorter side than this gains nothing from convolutions.
MIN_IMAGE_SIDE = 5

X = TypeVar("X", Array, Tensor)


class Image(NamedTuple):
    """How the values of a Box lie. Several frames come one after the other."""

    frames: int
    channels: int
    height: int
    width: int
    channels_last: bool

    def channels_first(self, x: X) -> X:
        """From a batch of whole frames to (batch, frames × channels, height, width)."""
        batch, sides = x.shape[0], (self.height, self.width)
        if self.channels_last:
            x = x.reshape(-1, *sides, self.channels).transpose(0, 3, 1, 2)
        return x.reshape(batch, -1, *sides)


class Part:
    def __init__(self, path: Path, space: Space, start: int, colour_stacks: bool) -> None:
        if not isinstance(space, SUPPORTED) or not spaces.flatdim(space):
            raise UsageError(
                f"the observation space{subscripts(path)} {shown(space)} is not supported. Wrap "
                "the environment so that it gives Box, Discrete, MultiDiscrete or MultiBinary "
                "values, or Tuples or Dicts of them."
            )
        self.path, self.space = path, space
        self.name = f"an observation{subscripts(path)}"
        self.shape: Shape = space.shape or ()
        #: Where its values lie in the flat observation.
        self.start, self.size = start, spaces.flatdim(space)
        self.is_bytes = isinstance(space, spaces.Box) and space.dtype in (np.uint8, np.bool_)
        #: What its values are divided by: bytes go to [0, 1], and the rest stay.
        self.top = 1
        self.image = None
        #: How many values each of its entries can take, and the lowest, if it is one-hot encoded.
        self.counts: Array | None = None
        self.lowest: Array = np.zeros(0)
        #: The range of its values, if they must be whole numbers.
        self._whole: tuple[Any, Any] | None = None
        #: Those of a Discrete, which need no array to be checked.
        self._plain_numbers = range(0)
        if isinstance(space, spaces.Discrete):
            self._plain_numbers = range(int(space.start), int(space.start) + int(space.n))
        if isinstance(space, spaces.Box):
            self.image = _as_image(space.shape, self.is_bytes, colour_stacks)
            if self.is_bytes:
                self.top, self._whole = max(int(space.high.max()), 1), (0, 255)
        else:
            self._whole = bounds(space)
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            self.lowest, highest = map(np.ravel, bounds(space))
            self.counts = highest - self.lowest + 1
            self._offsets = self.counts.cumsum() - self.counts - self.lowest

    def read(self, value: Any, rows: Shape = ()) -> Array:
        """Return `value` as an array of shape `(*rows, *self.shape)`, or refuse it."""
        if isinstance(value, int | np.integer) and not rows and int(value) in self._plain_numbers:
            return np.array(value)
        array, shape = as_numbers(value), (*rows, *self.shape)
        if array is None:
            raise BadValue(f"{self.name} is {shown(value)}, but {shown(self.space)} holds numbers")
        if array.shape != shape:
            # An axis of length 1 changes no meaning, except that a bare Box would become a batch.
            is_bare_box = isinstance(self.space, spaces.Box) and not self.path
            if is_bare_box or squeezed(array.shape) != squeezed(shape):
                raise BadValue(
                    f"{self.name} has shape {array.shape}, but its space {shown(self.space)} "
                    f"needs {shape}"
                )
            array = array.reshape(shape)
        if self._whole and not (self.is_bytes and array.dtype == np.uint8):
            self._require_whole(array.reshape(-1, *self.shape), *self._whole)
        return array

    def write(self, flat: Array, array: Array) -> None:
        """Encode a batch that has been read, into its columns of `flat`, which are zeros."""
        own, rows = flat[:, self.start : self.start + self.size], array.reshape(len(flat), -1)
        if self.counts is not None:
            own[np.arange(len(flat))[:, None], rows.astype(np.int64) + self._offsets] = 1
        elif self.top == 1:
            own[:] = rows
        else:
            np.divide(rows, np.float32(self.top), out=own, dtype=np.float32)

    def _require_whole(self, batch: Array, low: Any, high: Any) -> None:
        wrong = (batch < low) | (batch > high)
        if batch.dtype.kind == "f":
            wrong |= require_finite(batch, f"{self.name} holds") != np.floor(batch)
        if np.count_nonzero(wrong):
            row = first_row(wrong)
            found = batch[row] if batch[row].size <= 12 else batch[wrong][0]
            raise BadValue(
                f"{self.name} holds {shown(found)}, which is outside {shown(self.space)}; "
                "correct the value or the space"
            ).at(row)


def _as_image(shape: Shape, is_bytes: bool, colour_stacks: bool) -> Image | None:
    frames = 1
    if len(shape) == 4 and colour_stacks:
        frames, shape = shape[0], shape[1:]
    elif len(shape) == 2 and is_bytes:
        return Image(1, 1, shape[0], shape[1], False) if min(shape) >= MIN_IMAGE_SIDE else None
    if len(shape) != 3:
        return None
    first, middle, last = shape
    channels_last = first == middle != last or (middle != last and last < first)
    if channels_last and min(first, middle) >= MIN_IMAGE_SIDE:
        return Image(frames, last, first, middle, True)
    return Image(frames, first, middle, last, False) if min(shape[1:]) >= MIN_IMAGE_SIDE else None
