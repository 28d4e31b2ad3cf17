"""Stores each piece of an observation once, compressed, however many observations show it.

A packed observation is a list of references to `bytes` objects. A frame therefore lives exactly
as long as some transition needs it, and a stack can never be rebuilt from the wrong frames.
"""

import functools
import math
import sys
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import lz4.block
import numpy as np

from twinrl.backends import Spec
from twinrl.backends.tensor import Array
from twinrl.common.core.observation_parts import Part
from twinrl.common.core.observations import Observations

#: However few are needed, this many bytes of recent pieces are remembered.
_RECENT_BYTES = 2**21
#: The deepest stack of frames that is sure to share its pieces with its neighbours.
_STACK = 8
#: The fewest pixels in a plane that is packed by itself.
_MIN_PLANE = 1024
#: A smaller frame of a stack takes less room in place than references to it would.
_MIN_FRAME_BYTES = 64


class Pieces(NamedTuple):
    """Equal pieces, which follow one another in a flat observation."""

    number: int
    size: int
    #: If it is not 0, the values are floats that were bytes until they were divided by it.
    top: int = 0


def planes_of(spec: Spec) -> list[Pieces]:
    """How an array is packed: an image of bytes plane by plane, and anything else not at all."""
    shape = spec.resolve()
    is_large = spec.dtype == "uint8" and len(shape) == 3 and math.prod(shape[1:]) >= _MIN_PLANE
    return [Pieces(shape[0], math.prod(shape[1:]))] if is_large else []


def pieces_of(observations: Observations) -> list[Pieces]:
    """Beyond plain images, stacks and the images in a Dict or a Tuple are worth packing."""
    spec, frames = observations.spec, observations.frames
    if planes := planes_of(spec):
        return planes
    frame_bytes = math.prod(spec.resolve()) * np.dtype(spec.dtype).itemsize // frames
    is_stack = frames > 1 and frame_bytes >= _MIN_FRAME_BYTES * len(observations.parts)
    if not (is_stack or observations.has_image_parts):
        return []
    return [_frames_of(part, frames, spec) for part in observations.parts]


def _frames_of(part: Part, frames: int, spec: Spec) -> Pieces:
    own = 1
    if part.image and spec.dtype != "uint8":
        # The environment may have stacked frames itself, along the first axis.
        own = part.image.frames * (1 if part.image.channels_last else part.image.channels)
    top = part.top if part.is_bytes and spec.dtype != "uint8" else 0
    return Pieces(frames * own, part.size // own, top)


class Frames:
    """Remembers the pieces that it has lately seen, and returns the same `bytes` for each again.

    A piece comes back until it has left its environment's n-step window and frame stack.
    Meanwhile every environment adds pieces at each step, so that many must be remembered.
    """

    def __init__(
        self, spec: Spec, layout: Sequence[Pieces], num_envs: int = 1, n_step: int = 1
    ) -> None:
        self._shape, self._dtype, self._layout = spec.resolve(), spec.dtype, layout
        #: How many references an observation takes.
        self.width = sum(pieces.number for pieces in layout)
        needed = num_envs * (n_step + _STACK) * max(self.width // 4, len(layout))
        self._capacity = max(needed, _RECENT_BYTES // max(pieces.size for pieces in layout), 32)
        #: From a piece's values to their compressed form; the one seen longest ago comes first.
        self._recent: OrderedDict[bytes, bytes] = OrderedDict()

    def pack(self, obs: Array) -> list[bytes]:
        packed, rest = [], obs.reshape(-1)
        for number, size, top in self._layout:
            own, rest = rest[: number * size], rest[number * size :]
            if top:
                own = np.rint(own * top).astype(np.uint8)
            packed += [self._compressed(piece.tobytes()) for piece in own.reshape(number, size)]
        return packed

    def _compressed(self, values: bytes) -> bytes:
        packed = self._recent.pop(values, None) or lz4.block.compress(values)
        self._recent[values] = packed
        if len(self._recent) > self._capacity:
            self._recent.popitem(last=False)
        return packed

    def unpack(self, references: dict[str, Array]) -> dict[str, Array]:
        """Turn (batch, width) arrays of packed pieces into batches of observations."""
        decompress = functools.cache(lz4.block.decompress)
        return {name: self._unpacked(packed, decompress) for name, packed in references.items()}

    def _unpacked(self, packed: Array, decompress: Callable[[bytes], bytes]) -> Array:
        def values(references: Array, dtype: str) -> Array:
            joined = bytearray().join(map(decompress, references.flat))
            return np.frombuffer(joined, dtype).reshape(len(references), -1)

        if len(self._layout) == 1 and not self._layout[0].top:
            return values(packed, self._dtype).reshape(len(packed), *self._shape)
        batch = np.empty((len(packed), *self._shape), self._dtype)
        rest = batch.reshape(len(batch), -1)
        for number, size, top in self._layout:
            own, rest = rest[:, : number * size], rest[:, number * size :]
            references, packed = packed[:, :number], packed[:, number:]
            if top:
                np.divide(values(references, "uint8"), np.float32(top), out=own)
            else:
                own[:] = values(references, self._dtype)
        return batch

    def size_of(self, obs: Array) -> int:
        """Bytes that an episode's first observation takes: for a stack, about one frame's."""
        return sum(map(sys.getsizeof, set(self.pack(obs))))
