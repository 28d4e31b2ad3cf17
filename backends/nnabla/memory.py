"""Two ways to reach an `nn.NdArray`: as NumPy on the host, or through nnabla on any device."""

import ctypes
import functools
import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import nnabla as nn
import nnabla.functions as F
import numpy as np
from nnabla.ext_utils import get_extension_context

from twinrl.backends.optimizers import Optimizer
from twinrl.backends.tensor import Array, Shape

CPU = get_extension_context("cpu")

# Elementwise formulas run on pieces of this many floats, so that temporaries stay in cache.
_PIECE = 2**14

# nnabla's `data_ptr` returns a C long, which on Windows holds only half of an address.
HAS_WHOLE_ADDRESSES = sys.platform != "win32"

#: A parameter, followed by its optimiser slots.
_Tensors = Sequence[nn.NdArray]


def view(array: nn.NdArray, write_only: bool = False) -> Array:
    """The array's own float32 memory.

    Keep it only for parameters and slots, which are never converted or cleared, and so never move.

    `get_data` gives the same, but tries to import the CUDA extension on every access,
    which costs some 50 µs.
    """
    if not HAS_WHOLE_ADDRESSES:
        memory: Array = array.get_data("w" if write_only else "rw", np.float32)
        return memory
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

    def operands(self, *arrays: nn.NdArray) -> Iterable[Sequence[Any]]:
        """Matching pieces of equally shaped arrays, to be changed in place by arithmetic."""
        return _pieces([view(array).reshape(-1) for array in arrays])

    def stepper(self, optimizer: Optimizer, tensors: Sequence[_Tensors]) -> "HostStepper":
        return HostStepper(optimizer, tensors)


class HostStepper:
    """Runs the optimiser on large tensors in pieces, and on all the small ones joined together."""

    def __init__(self, optimizer: Optimizer, tensors: Sequence[_Tensors]) -> None:
        self._optimizer = optimizer
        self._tensors = [[view(x).reshape(-1) for x in own] for own in tensors]
        self._small = [i for i, own in enumerate(self._tensors) if own[0].size < _PIECE]
        self._large = [i for i in range(len(tensors)) if i not in self._small]
        self._sizes = np.array([self._tensors[i][0].size for i in self._small], int)
        self._joined = np.empty((len(tensors[0]), self._sizes.sum()), np.float32)
        self._parts = [
            x for kind in zip(*(self._tensors[i] for i in self._small), strict=True) for x in kind
        ]
        ends = np.cumsum([part.size for part in self._parts], dtype=int)
        self._places = np.split(self._joined.reshape(-1), ends)[:-1]
        self._gradients: list[Array] = []

    def take(self, gradients: Sequence[nn.NdArray]) -> list[float]:
        """Note the gradients for the next step, and return their norms."""
        self._gradients = [view(gradient).reshape(-1) for gradient in gradients]
        return [math.sqrt(g.dot(g)) for g in self._gradients]

    def step(self, scales: Sequence[float], lr: float, count: int) -> None:
        for i in self._large:
            for gradient, value, *slots in _pieces([self._gradients[i], *self._tensors[i]]):
                scaled = gradient if scales[i] == 1 else gradient * scales[i]
                self._optimizer.step(value, scaled, slots, lr, count)
        if self._small:
            gradient = np.concatenate([self._gradients[i] for i in self._small])
            if min(scales) < 1:
                gradient *= np.array(scales, np.float32)[self._small].repeat(self._sizes)
            np.concatenate(self._parts, out=self._joined.reshape(-1))
            value, *slots = self._joined
            self._optimizer.step(value, gradient, slots, lr, count)
            for part, place in zip(self._parts, self._places, strict=True):
                part[...] = place


def _pieces(vectors: Sequence[Array]) -> Iterator[list[Array]]:
    return ([x[i : i + _PIECE] for x in vectors] for i in range(0, vectors[0].size, _PIECE))


class DeviceMemory:
    """The stock path: nnabla's own imperative functions, in the given context."""

    def __init__(self, context: nn.Context) -> None:
        self.context = context

    def read(self, array: nn.NdArray, dtype: str = "float32") -> Array:
        return np.array(array.get_data("r"), dtype)

    def write(self, array: nn.NdArray, value: Array) -> None:
        # Pixels cross to the device as bytes.
        dtype = np.uint8 if value.dtype == np.uint8 else np.float32
        array.get_data("w", dtype)[...] = value

    def copy(self, target: nn.NdArray, source: nn.NdArray) -> None:
        with nn.context_scope(self.context):
            F.identity(source, outputs=[target])

    def operands(self, *arrays: nn.NdArray) -> Iterator[Sequence[Any]]:
        with nn.context_scope(self.context):
            yield arrays

    def stepper(self, optimizer: Optimizer, tensors: Sequence[_Tensors]) -> "DeviceStepper":
        return DeviceStepper(self, optimizer, tensors)


class DeviceStepper:
    def __init__(
        self, memory: DeviceMemory, optimizer: Optimizer, tensors: Sequence[_Tensors]
    ) -> None:
        self._memory = memory
        self._optimizer = optimizer
        self._tensors = tensors
        self._gradients: Sequence[nn.NdArray] = []

    def take(self, gradients: Sequence[nn.NdArray]) -> list[float]:
        self._gradients = gradients
        with nn.context_scope(self._memory.context):
            # Two stages, because nnabla adds one by one and a long float32 sum drifts.
            sums = [
                F.sum(F.reshape(g * g, _rows(g.size), inplace=False), axis=1) for g in gradients
            ]
        return [math.sqrt(self._memory.read(rows, "float64").sum()) for rows in sums]

    def step(self, scales: Sequence[float], lr: float, count: int) -> None:
        with nn.context_scope(self._memory.context):
            for (value, *slots), gradient, scale in zip(
                self._tensors, self._gradients, scales, strict=True
            ):
                scaled = gradient if scale == 1 else gradient * scale
                self._optimizer.step(value, scaled, slots, lr, count)


@functools.cache
def _rows(size: int) -> Shape:
    width = max(n for n in range(1, 1025) if size % n == 0)
    return size // width, width
