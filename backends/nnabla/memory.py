"""Two ways to reach an `nn.NdArray`: as NumPy on the host, or through nnabla on any device."""

import ctypes
import functools
import math
import sys
from collections.abc import Callable, Iterator, Sequence

import nnabla as nn
import nnabla.functions as F
import numpy as np
from nnabla.ext_utils import get_extension_context

from twinrl.backends.tensor import Array, Shape

CPU = get_extension_context("cpu")

# Elementwise formulas run on pieces of this many floats, so that temporaries stay in cache.
_PIECE = 2**15

# nnabla's `data_ptr` returns a C long, which on Windows holds only half of an address.
HAS_WHOLE_ADDRESSES = sys.platform != "win32"


def view(array: nn.NdArray, write_only: bool = False) -> Array:
    """The array's own float32 memory.

    Keep it only for an array that nnabla never converts or clears, such as a parameter or a slot.
    Any other may move.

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


def is_small(size: int) -> bool:
    """Whether a tensor is better joined with others, since calls cost more than its arithmetic."""
    return size < 2**14


def pieces(vectors: Sequence[Array]) -> Iterator[list[Array]]:
    """Matching pieces of equally long vectors."""
    return ([x[i : i + _PIECE] for x in vectors] for i in range(0, vectors[0].size, _PIECE))


class Joined:
    """One vector to work on, in place of many."""

    def __init__(self, parts: Sequence[Array]) -> None:
        ends = np.cumsum([part.size for part in parts], dtype=int)
        self.whole = np.empty(sum(part.size for part in parts), np.float32)
        self._parts = parts
        self._places = list(zip(parts, np.split(self.whole, ends)[:-1], strict=True))

    def gather(self) -> Array:
        return np.concatenate(self._parts, out=self.whole) if self._parts else self.whole

    def scatter(self) -> None:
        for part, place in self._places:
            part[...] = place


class HostMemory:
    """The tuned path on a CPU: NumPy works on nnabla's memory in place."""

    def __init__(self) -> None:
        self._blender = functools.lru_cache(maxsize=16)(_Blender)

    def read(self, array: nn.NdArray, dtype: str = "float32") -> Array:
        return view(array).astype(dtype)

    def write(self, array: nn.NdArray, value: Array) -> None:
        view(array, write_only=True)[...] = value

    def writer(self, array: nn.NdArray, dtype: str) -> Callable[[Array], None]:
        """For an array that is written again and again, with values of this dtype."""
        if dtype == "int64":
            # nnabla keeps a converted copy of indices, and must be told when it is out of date.
            return functools.partial(self.write, array)
        return functools.partial(np.copyto, view(array))

    def copy(self, target: nn.NdArray, source: nn.NdArray) -> None:
        self.write(target, view(source))

    def blend(
        self, targets: Sequence[nn.NdArray], sources: Sequence[nn.NdArray], tau: float
    ) -> None:
        self._blender(tuple(targets), tuple(sources)).blend(tau)


class _Blender:
    """Blends large tensors in pieces, and all the small ones as one vector."""

    def __init__(self, targets: Sequence[nn.NdArray], sources: Sequence[nn.NdArray]) -> None:
        pairs = [[view(x).reshape(-1) for x in pair] for pair in zip(targets, sources, strict=True)]
        small = [pair for pair in pairs if is_small(pair[0].size)]
        self._targets = Joined([target for target, _ in small])
        self._sources = Joined([source for _, source in small])
        self._pieces = [x for pair in pairs if not is_small(pair[0].size) for x in pieces(pair)]

    def blend(self, tau: float) -> None:
        joined = [self._targets.gather(), self._sources.gather()]
        for target, source in (joined, *self._pieces):
            target += (source - target) * tau
        self._targets.scatter()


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

    def writer(self, array: nn.NdArray, dtype: str) -> Callable[[Array], None]:
        return functools.partial(self.write, array)

    def copy(self, target: nn.NdArray, source: nn.NdArray) -> None:
        with nn.context_scope(self.context):
            F.identity(source, outputs=[target])

    def blend(
        self, targets: Sequence[nn.NdArray], sources: Sequence[nn.NdArray], tau: float
    ) -> None:
        with nn.context_scope(self.context):
            for target, source in zip(targets, sources, strict=True):
                target += (source - target) * tau
