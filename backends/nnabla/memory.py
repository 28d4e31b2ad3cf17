"""Two ways to reach an `nn.NdArray`: as NumPy on the host, or through nnabla on any device."""

import ctypes
import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import nnabla as nn
import nnabla.functions as F
import numpy as np
from nnabla.ext_utils import get_extension_context

from twinrl.backends.tensor import Array, Shape

CPU = get_extension_context("cpu")

# Elementwise formulas run on pieces of this many floats, so that temporaries stay in cache.
_PIECE = 2**14


def view(array: nn.NdArray, write_only: bool = False) -> Array:
    """The array's own float32 memory. Never keep it: nnabla may move the array later.

    `NdArray.data` gives the same, but tries to import the CUDA extension on every access,
    which costs some 50 µs.
    """
    return _view_at(array.data_ptr(np.float32, CPU, write_only), array.shape)


@functools.lru_cache(maxsize=4096)
def _view_at(address: int, shape: Shape) -> Array:
    memory = (ctypes.c_float * math.prod(shape)).from_address(address)
    return np.frombuffer(memoryview(memory), np.float32).reshape(shape)


class HostMemory:
    """The tuned path on a CPU: NumPy works on nnabla's memory in place."""

    def read(self, array: nn.NdArray, dtype: str = "float32") -> Array:
        return view(array).astype(dtype)

    def write(self, array: nn.NdArray, value: Array) -> None:
        view(array, write_only=True)[...] = value

    def copy(self, target: nn.NdArray, source: nn.NdArray) -> None:
        self.write(target, view(source))

    def norms(self, arrays: Sequence[nn.NdArray]) -> list[float]:
        return [math.sqrt(np.vdot(x, x)) for x in map(view, arrays)]

    def operands(self, *arrays: nn.NdArray) -> Iterable[Sequence[Any]]:
        """Matching pieces of equally shaped arrays, to be changed in place by arithmetic."""
        views = [view(array) for array in arrays]
        if views[0].size <= _PIECE:
            return [views]
        flat = [x.reshape(-1) for x in views]
        return ([x[i : i + _PIECE] for x in flat] for i in range(0, flat[0].size, _PIECE))


class DeviceMemory:
    """The stock path: nnabla's own imperative functions, in the given context."""

    def __init__(self, context: nn.Context) -> None:
        self._context = context

    def read(self, array: nn.NdArray, dtype: str = "float32") -> Array:
        return np.array(array.get_data("r"), dtype)

    def write(self, array: nn.NdArray, value: Array) -> None:
        # Pixels cross to the device as bytes.
        dtype = np.uint8 if value.dtype == np.uint8 else np.float32
        array.get_data("w", dtype)[...] = value

    def copy(self, target: nn.NdArray, source: nn.NdArray) -> None:
        with nn.context_scope(self._context):
            F.identity(source, outputs=[target])

    def norms(self, arrays: Sequence[nn.NdArray]) -> list[float]:
        with nn.context_scope(self._context):
            # Two stages, because nnabla adds one by one and a long float32 sum drifts.
            sums = [F.sum(F.reshape(x * x, _rows(x.size), inplace=False), axis=1) for x in arrays]
        return [math.sqrt(self.read(rows, "float64").sum()) for rows in sums]

    def operands(self, *arrays: nn.NdArray) -> Iterator[Sequence[Any]]:
        with nn.context_scope(self._context):
            yield arrays


@functools.cache
def _rows(size: int) -> Shape:
    width = max(n for n in range(1, 1025) if size % n == 0)
    return size // width, width
