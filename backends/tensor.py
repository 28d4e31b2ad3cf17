"""Symbolic tensors. Operating on one computes nothing: it checks shapes and records a node."""

from __future__ import annotations

import math
import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, TypeAlias, cast

import numpy as np
import numpy.typing as npt

from twinrl.errors import ShapeError

Array: TypeAlias = npt.NDArray[Any]
Shape: TypeAlias = tuple[int, ...]
Operand: TypeAlias = "Tensor | Array | float"
#: A size for an image's rows and one for its columns, or one for both.
Sides: TypeAlias = int | Sequence[int]

DTYPES = ("float32", "int64", "uint8", "bool")
_COMPARABLE = (int, float, list, tuple, np.generic, np.ndarray)


@dataclass(frozen=True)
class Spec:
    """The `shape` and `dtype` of an input. A leading `None` stands for any batch size."""

    shape: tuple[int | None, ...]
    dtype: str = "float32"

    def __post_init__(self) -> None:
        if self.dtype not in DTYPES:
            fail(f"dtype {self.dtype!r} is not one of {', '.join(DTYPES)}")
        if None in self.shape[1:] or any(size is not None and size < 1 for size in self.shape):
            fail(f"shape {self.shape} needs positive sizes; only the first may be None")

    def batched(self, size: int | None = None) -> Spec:
        return Spec((size, *self.shape), self.dtype)

    def resolve(self, batch_size: int = 1) -> Shape:
        return tuple(batch_size if size is None else size for size in self.shape)


class Tensor:
    """A node of a traced graph, with a static `shape` and `dtype`, and NumPy's operators."""

    # Makes `array * tensor` defer to this class instead of looping over the array.
    __array_ufunc__ = None

    def __init__(
        self, op: str, inputs: Sequence[Tensor], shape: Shape, dtype: str, /, **attrs: Any
    ) -> None:
        self.op = op
        self.inputs = tuple(inputs)
        self.shape = tuple(map(int, shape))
        self.dtype = dtype
        self.attrs = attrs

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of entries."""
        return math.prod(self.shape)

    def __repr__(self) -> str:
        return f"Tensor({self.op}, {self.shape}, {self.dtype})"

    def __bool__(self) -> NoReturn:
        fail("a tensor has no value while it is traced; use ops.where instead of `if`")

    def __add__(self, other: Operand) -> Tensor:
        if isinstance(other, Tensor | np.ndarray):
            return _arithmetic("add", self, other)
        return elementwise("add_scalar", self, value=float(other))

    def __mul__(self, other: Operand) -> Tensor:
        if isinstance(other, Tensor | np.ndarray):
            return _arithmetic("multiply", self, other)
        return elementwise("multiply_scalar", self, value=float(other))

    __radd__ = __add__
    __rmul__ = __mul__

    def __sub__(self, other: Operand) -> Tensor:
        if isinstance(other, Tensor | np.ndarray):
            return _arithmetic("subtract", self, other)
        return self + -float(other)

    def __rsub__(self, other: Operand) -> Tensor:
        return -self + other

    def __truediv__(self, other: Operand) -> Tensor:
        if isinstance(other, Tensor | np.ndarray):
            return _arithmetic("divide", self, other)
        # nnabla can only multiply by the reciprocal, so every backend does.
        return self * (1 / other)

    def __rtruediv__(self, other: Operand) -> Tensor:
        return _arithmetic("divide", other, self)

    def __neg__(self) -> Tensor:
        return self * -1

    def __abs__(self) -> Tensor:
        # The frameworks' own abs disagree on the gradient at 0.
        return self * ((self > 0).to_float() - (self < 0).to_float())

    def __eq__(self, other: object) -> Tensor:  # type: ignore[override]
        if not isinstance(other, (Tensor, *_COMPARABLE)):
            return NotImplemented
        return compare("equal", self, cast(Operand, other))

    def __ne__(self, other: object) -> Tensor:  # type: ignore[override]
        if not isinstance(other, (Tensor, *_COMPARABLE)):
            return NotImplemented
        return compare("equal", self == other, 0)

    # Graphs look nodes up in dicts and sets, by identity.
    __hash__ = object.__hash__

    def __lt__(self, other: Operand) -> Tensor:
        return compare("less", self, other)

    def __le__(self, other: Operand) -> Tensor:
        return compare("less_equal", self, other)

    def __gt__(self, other: Operand) -> Tensor:
        return compare("less", other, self)

    def __ge__(self, other: Operand) -> Tensor:
        return compare("less_equal", other, self)

    def __matmul__(self, other: Tensor) -> Tensor:
        require("float32", "matmul", self, other)
        if (
            not 2 <= self.ndim == other.ndim
            or self.shape[:-2] != other.shape[:-2]
            or self.shape[-1] != other.shape[-2]
        ):
            fail(f"matmul needs (..., N, K) and (..., K, M), not {self.shape} and {other.shape}")
        return Tensor("matmul", [self, other], (*self.shape[:-1], other.shape[-1]), "float32")

    def __getitem__(self, key: int | slice | tuple[int | slice | None, ...] | None) -> Tensor:
        """Index with integers, slices of step 1 and `None`."""
        result, axis = self, 0
        for item in key if isinstance(key, tuple) else (key,):
            before, after = result.shape[:axis], result.shape[axis:]
            if item is None:
                result, axis = result.reshape(*before, 1, *after), axis + 1
            elif not after:
                fail(f"too many indices for shape {self.shape}")
            elif isinstance(item, slice):
                result, axis = result._slice(axis, range(after[0])[item]), axis + 1
            elif isinstance(item, int) and -after[0] <= item < after[0]:
                start = item % after[0]
                result = result._slice(axis, range(start, start + 1)).reshape(*before, *after[1:])
            else:
                fail(f"cannot index an axis of size {after[0]} with {item!r}")
        return result

    def _slice(self, axis: int, kept: range) -> Tensor:
        if kept.step != 1 or not kept:
            fail("a slice must have step 1 and keep at least one element")
        if len(kept) == self.shape[axis]:
            return self
        shape = (*self.shape[:axis], len(kept), *self.shape[axis + 1 :])
        return Tensor("slice", [self], shape, self.dtype, axis=axis, start=kept.start)

    def to_float(self) -> Tensor:
        """The same values as float32."""
        if self.dtype == "float32":
            return self
        return Tensor("to_float", [self], self.shape, "float32")

    def reshape(self, *shape: int) -> Tensor:
        """The same entries in another `shape`, of which one size may be -1."""
        known = math.prod(size for size in shape if size != -1) or 1
        resolved = tuple(self.size // known if size == -1 else size for size in shape)
        if shape.count(-1) > 1 or min(resolved, default=1) < 1 or math.prod(resolved) != self.size:
            fail(f"cannot reshape {self.shape} to {shape}")
        return self if resolved == self.shape else Tensor("reshape", [self], resolved, self.dtype)

    def transpose(self, *axes: int) -> Tensor:
        """The same entries, with the axes in the order `axes`."""
        if sorted(axes) != list(range(self.ndim)):
            fail(f"{axes} is not an order of the axes of {self.shape}")
        shape = tuple(self.shape[axis] for axis in axes)
        return Tensor("transpose", [self], shape, self.dtype, axes=axes)

    def sum(self, axis: int | None = None, keepdims: bool = False) -> Tensor:
        """The sum along `axis`, or of all entries. `keepdims` keeps axes of size 1."""
        return self._reduce("sum", axis, keepdims)

    def mean(self, axis: int | None = None, keepdims: bool = False) -> Tensor:
        """The mean along `axis`, or of all entries. `keepdims` keeps axes of size 1."""
        return self._reduce("mean", axis, keepdims)

    def max(self, axis: int | None = None, keepdims: bool = False) -> Tensor:
        """The maximum along `axis`, or of all entries. `keepdims` keeps axes of size 1."""
        return self._reduce("max", axis, keepdims)

    def min(self, axis: int | None = None, keepdims: bool = False) -> Tensor:
        """The minimum along `axis`, or of all entries. `keepdims` keeps axes of size 1."""
        return -(-self).max(axis, keepdims)

    def argmax(self, axis: int) -> Tensor:
        """The index of the first largest entry along `axis`."""
        return self._reduce("argmax", axis, keepdims=False, dtype="int64")

    def _reduce(self, op: str, axis: int | None, keepdims: bool, dtype: str = "float32") -> Tensor:
        require("float32", op, self)
        if axis is None:
            total = self.reshape(-1)._reduce(op, 0, keepdims=False)
            return total.reshape(*[1] * self.ndim) if keepdims else total
        axis = checked_axis(self, axis)
        before, after = self.shape[:axis], self.shape[axis + 1 :]
        reduced = Tensor(op, [self], (*before, *after), dtype, axis=axis)
        return reduced.reshape(*before, 1, *after) if keepdims else reduced


class Parameter(Tensor):
    """A leaf whose value lives in a backend; `storage` is that backend's handle to it.

    One that is not `trainable` is a buffer.
    """

    def __init__(self, name: str, shape: Shape, storage: Any, trainable: bool = True) -> None:
        super().__init__("parameter", [], shape, "float32")
        self.name = name
        self.storage = storage
        self.trainable = trainable


def fail(message: str) -> NoReturn:
    """Raise a ShapeError that names the innermost line outside this package."""
    package = Path(__file__).parent
    for frame in reversed(traceback.extract_stack()):
        if Path(frame.filename).parent != package and not frame.filename.startswith("<"):
            message += f"\n  at {frame.filename}:{frame.lineno}: {frame.line}"
            break
    raise ShapeError(message)


def require(dtype: str, op: str, *tensors: Tensor) -> None:
    for tensor in tensors:
        if not isinstance(tensor, Tensor) or tensor.dtype != dtype:
            remedy = "; convert it with .to_float()" if dtype == "float32" else ""
            fail(f"{op} needs a {dtype} tensor, not {tensor!r}{remedy}")


def checked_axis(x: Tensor, axis: int) -> int:
    if not -x.ndim <= axis < x.ndim:
        fail(f"shape {x.shape} has no axis {axis}")
    return axis % x.ndim


def constant(value: npt.ArrayLike) -> Tensor:
    """A float32 tensor that holds `value`."""
    array = np.array(value, np.float32, order="C")
    return Tensor("constant", [], array.shape, "float32", value=array)


def elementwise(op: str, x: Tensor, **attrs: Any) -> Tensor:
    require("float32", op, x)
    return Tensor(op, [x], x.shape, "float32", **attrs)


def align(op: str, *operands: Operand) -> tuple[list[Tensor], Shape]:
    """Return the operands as tensors of one rank, and the shape that they broadcast to.

    Only scalars gain axes, so (B, 1) against (B,) is an error and never a (B, B) result.
    """
    tensors = [x if isinstance(x, Tensor) else constant(x) for x in operands]
    shapes = [x.shape for x in tensors if x.ndim]
    listed = " and ".join(map(str, shapes))
    if len(set(map(len, shapes))) > 1:
        fail(f"{op} needs operands of equal rank, not {listed}; add axes with x[:, None]")
    if any(len(set(sizes) - {1}) > 1 for sizes in zip(*shapes, strict=True)):
        fail(f"{op} cannot broadcast {listed}")
    shape = np.broadcast_shapes(*shapes)
    return [
        x if x.ndim else broadcast_to(x.reshape(*[1] * len(shape)), shape) for x in tensors
    ], shape


def broadcast_to(x: Tensor, shape: Shape) -> Tensor:
    """Repeat `x` along its axes of size 1, to `shape`."""
    if x.ndim != len(shape) or any(a not in (1, b) for a, b in zip(x.shape, shape, strict=True)):
        fail(f"cannot broadcast {x.shape} to {shape}")
    return x if x.shape == tuple(shape) else Tensor("broadcast", [x], shape, x.dtype)


def compare(op: str, a: Operand, b: Operand) -> Tensor:
    tensors, shape = align(op, a, b)
    return Tensor(op, [x.to_float() for x in tensors], shape, "bool")


def _arithmetic(op: str, a: Operand, b: Operand) -> Tensor:
    tensors, shape = align(op, a, b)
    require("float32", op, *tensors)
    return Tensor(op, tensors, shape, "float32")
