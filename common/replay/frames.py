"""Stores each image plane once, compressed, however many observations show it.

A packed observation is a list of references to `bytes` objects. A frame therefore lives exactly
as long as some transition needs it, and a stack can never be rebuilt from the wrong frames.
"""

import functools
import math
import sys

import lz4.block
import numpy as np

from twinrl.backends import Spec
from twinrl.backends.tensor import Array

# How many distinct recent planes are recognised when they come again.
_RECENT_PLANES = 512


def worth_packing(spec: Spec) -> bool:
    shape = spec.resolve()
    return spec.dtype == "uint8" and len(shape) == 3 and math.prod(shape[1:]) >= 1024


class Frames:
    def __init__(self) -> None:
        self._compress = functools.lru_cache(_RECENT_PLANES)(lz4.block.compress)

    def pack(self, image: Array) -> list[bytes]:
        return [self._compress(plane.tobytes()) for plane in image]


def unpack(references: dict[str, Array], plane_shape: tuple[int, ...]) -> dict[str, Array]:
    """Turn (B, C) arrays of packed planes into (B, C, H, W) images."""
    decompress = functools.cache(lz4.block.decompress)
    return {
        name: np.frombuffer(bytearray().join(map(decompress, packed.flat)), np.uint8).reshape(
            *packed.shape, *plane_shape
        )
        for name, packed in references.items()
    }


def packed_size(image: Array) -> int:
    """Bytes that an episode's first observation takes: for a stack, about those of one frame."""
    return sum(map(sys.getsizeof, set(Frames().pack(image))))
