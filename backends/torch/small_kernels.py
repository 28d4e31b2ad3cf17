"""NumPy's kernels in the place of torch's, on the same memory, for a tape's small tensors.

There a call costs more than its arithmetic, and NumPy's call costs a third of torch's.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import torch

from twinrl.backends.tensor import Array

Kernel: TypeAlias = Callable[[], object]

#: Up to this size torch uses one thread too, and so does NumPy's BLAS in a thin product.
_SMALL = 8192
#: NumPy's reductions have slow loops, so they gain only on fewer entries.
_FEW = 1024

_ELEMENTWISE: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "tanh": np.tanh,
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
}


def small_kernel(
    name: str, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any
) -> Kernel | None:
    """One that writes what aten's operator `name` gives into `result`, if there is one."""
    operands = args[0] if name in ("cat", "stack") else args
    tensors = [x for x in operands if isinstance(x, torch.Tensor)]
    numbers = tensors[1:] if name == "where" else tensors
    if kwargs or not isinstance(result, torch.Tensor) or result.dtype == torch.bfloat16:
        return None
    if not numbers or any(x.dtype != torch.float32 for x in numbers):
        return None
    size = max(x.numel() for x in (*tensors, result))
    if size > (_tanh_limit() if name == "tanh" else _SMALL):
        return None
    out, arrays = result.numpy(), [_as_numpy(x) for x in args]
    if function := _ELEMENTWISE.get(name.removesuffix("_")):
        if len(arrays) != function.nin:
            return None
        return partial(function, *(np.asarray(x, np.float32) for x in arrays), out)
    make = _OTHERS.get(name)
    return make(out, *arrays) if make else None


def _tanh_limit() -> float:
    """With AVX-512, NumPy's is seven times as fast as MKL's on AMD. Without, it is slower."""
    return math.inf if torch.backends.cpu.get_cpu_capability() == "AVX512" else _FEW


def _as_numpy(x: Any) -> Any:
    if isinstance(x, list | tuple):
        return [_as_numpy(part) for part in x]
    return x.numpy() if isinstance(x, torch.Tensor) else x


def _relu(out: Array, x: Array) -> Kernel:
    # NumPy vectorises this against an array of zeros, but not against a scalar.
    return partial(np.maximum, x, np.zeros_like(out), out=out)


def _relu_gradient(out: Array, gradient: Array, x: Array, threshold: float) -> Kernel:
    limit, passes = np.asarray(threshold, np.float32), np.empty_like(x, bool)

    def kernel() -> None:
        out[...] = np.greater(x, limit, passes)
        np.multiply(out, gradient, out)

    return kernel


def _clamp(out: Array, x: Array, low: float, high: float) -> Kernel:
    lows, highs = np.full_like(out, low), np.full_like(out, high)
    return lambda: np.minimum(np.maximum(x, lows, out=out), highs, out=out)


def _where(out: Array, condition: Array, a: Array, b: Array) -> Kernel:
    return lambda: np.copyto(out, np.where(condition, a, b))


def _argmax(out: Array, x: Array, axis: int) -> Kernel | None:
    return partial(x.argmax, axis, out) if x.size <= _FEW else None


def _sum(out: Array, x: Array, axes: Sequence[int], keepdims: bool = False) -> Kernel | None:
    if x.ndim == 2 and list(axes) == [0]:
        return _mm(out.reshape(1, -1), np.ones((1, len(x)), np.float32), x)
    if x.size > _FEW or not axes:
        return None
    return partial(np.add.reduce, x, tuple(axes), None, out, keepdims)


def _mean(out: Array, x: Array, axes: Sequence[int]) -> Kernel | None:
    count = np.asarray(x.size // out.size, np.float32)
    return _then(_sum(out, x, axes), partial(np.divide, out, count, out))


def _mm(out: Array, a: Array, b: Array) -> Kernel | None:
    """Only a thin product, since MKL is faster at the others."""
    is_thin = out.size <= _FEW and out.flags.c_contiguous
    return partial(a.dot, b, out) if is_thin else None


def _addmm(out: Array, bias: Array, a: Array, b: Array) -> Kernel | None:
    row = bias.reshape(out.shape) if bias.size == out.size else bias
    return _then(_mm(out, a, b), partial(np.add, out, row, out))


def _then(first: Kernel | None, second: Kernel) -> Kernel | None:
    return (lambda: (first(), second())) if first else None


def _dot(out: Array, a: Array, b: Array) -> Kernel:
    return lambda: out.fill(a.dot(b))


def _cat(out: Array, parts: Sequence[Array], axis: int = 0) -> Kernel:
    return partial(np.concatenate, parts, axis, out)


def _stack(out: Array, parts: Sequence[Array], axis: int = 0) -> Kernel:
    return _cat(out, [np.expand_dims(part, axis) for part in parts], axis)


_OTHERS: dict[str, Callable[..., Kernel | None]] = {
    "relu": _relu,
    "relu_": _relu,
    "threshold_backward": _relu_gradient,
    "mm": _mm,
    "addmm": _addmm,
    "clamp": _clamp,
    "where": _where,
    "argmax": _argmax,
    "sum": _sum,
    "mean": _mean,
    "dot": _dot,
    "cat": _cat,
    "stack": _stack,
}
