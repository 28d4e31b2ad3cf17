"""Each primitive as the few functions that nnabla's C runtime has.

The runtime's arithmetic needs at least one axis, so a scalar has the shape (1,) here. As
everywhere on nnabla, a comparison gives the floats 0 and 1, and an index is a float too.
"""

import math
from collections.abc import Sequence

import nnabla as nn
import nnabla.functions as F
import numpy as np
import numpy.typing as npt

from twinrl.backends.nnabla import lowering
from twinrl.backends.nnabla.lowering import Lowering
from twinrl.backends.tensor import Tensor

#: The primitives whose stock functions the runtime has.
_STOCK = (
    *("add_scalar", "multiply_scalar", "exp", "log", "sqrt", "tanh", "sigmoid", "relu", "clamp"),
    *("stop_gradient", "to_float", "transpose", "slice", "concatenate", "scale_channels"),
    *("conv2d", "max_pool", "avg_pool"),
)

# 2π as a float32 that whole numbers multiply exactly, and what that leaves out.
_TURN, _REST_OF_TURN = 6.28125, 2 * math.pi - 6.28125
_COS_SERIES = [(-1) ** n / math.factorial(2 * n) for n in range(10)]
# Abramowitz and Stegun's formula 7.1.26, which is within 1.5e-7 of erf.
_ERF_SCALE = 0.3275911
_ERF_SERIES = [0, 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429]


def _reshape(x: nn.Variable, shape: Sequence[int]) -> nn.Variable:
    return F.reshape(x, shape or (1,), inplace=False)


def _elementwise(function: Lowering) -> Lowering:
    # Of the scalars, only a constant still has no axis.
    return lambda _, *xs: function(*(x if x.shape else _reshape(x, (1,)) for x in xs))


def _along(axis: int, ndim: int, values: npt.ArrayLike) -> nn.Variable:
    shape = [-1 if i == axis else 1 for i in range(ndim)]
    return nn.Variable.from_numpy_array(np.asarray(values, np.float32).reshape(shape))


# Sign gives its `alpha` for 0, and for the NaN that two equal infinities leave.


def _less(a: nn.Variable, b: nn.Variable) -> nn.Variable:
    return F.relu(F.sign(b - a, alpha=0))


def _less_equal(a: nn.Variable, b: nn.Variable) -> nn.Variable:
    return F.relu(F.sign(b - a, alpha=1))


def _equal(a: nn.Variable, b: nn.Variable) -> nn.Variable:
    return F.abs(F.sign(b - a, alpha=0)) * -1 + 1


def _where(condition: nn.Variable, a: nn.Variable, b: nn.Variable) -> nn.Variable:
    # Multiplying by the condition would turn an infinity of the other branch into NaN.
    ceiling = (condition + -0.5) * math.inf
    return F.maximum2(F.minimum2(a, ceiling), F.minimum2(b, ceiling * -1))


def _floor(_: Tensor, x: nn.Variable) -> nn.Variable:
    nearest = F.round(x)
    return nearest - _less(x, nearest)


def _sum(node: Tensor, x: nn.Variable) -> nn.Variable:
    return F.sum(x, node.attrs["axis"], keepdims=x.ndim == 1)


def _largest(x: nn.Variable, axis: int) -> nn.Variable:
    """The maximum as one pooling window. The axis stays, with size 1."""
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    images = _reshape(x, (1, math.prod(before), size, math.prod(after)))
    return _reshape(F.max_pooling(images, (size, 1)), (*before, 1, *after))


def _argmax(node: Tensor, x: nn.Variable) -> nn.Variable:
    axis = node.attrs["axis"]
    size = x.shape[axis]
    # Counting down makes the first of several maxima the largest.
    counts = _equal(x, _largest(x, axis)) * _along(axis, x.ndim, range(size, 0, -1))
    return _reshape(_largest(counts, axis) * -1 + size, node.shape)


def _log_softmax(node: Tensor, x: nn.Variable) -> nn.Variable:
    axis = node.attrs["axis"]
    shifted = x - _largest(x, axis)
    return shifted - F.log(F.sum(F.exp(shifted), axis, keepdims=True))


def _softplus(_: Tensor, x: nn.Variable) -> nn.Variable:
    return F.relu(x) + F.log(F.exp(F.abs(x) * -1) + 1)


def _polynomial(x: nn.Variable, coefficients: Sequence[float]) -> nn.Variable:
    """The constant term comes first."""
    *lower, highest = coefficients
    y = x * highest + lower.pop()
    while lower:
        y = y * x + lower.pop()
    return y


def _cos(_: Tensor, x: nn.Variable) -> nn.Variable:
    turns = F.round(x * (1 / (2 * math.pi)))
    angle = x - turns * _TURN - turns * _REST_OF_TURN
    # The series holds up to π, which rounding can exceed where x is huge.
    return _polynomial(F.minimum_scalar(angle * angle, math.pi**2), _COS_SERIES)


def _erf(_: Tensor, x: nn.Variable) -> nn.Variable:
    t = F.pow_scalar(F.abs(x) * _ERF_SCALE + 1, -1)
    tail = _polynomial(t, _ERF_SERIES) * F.exp(x * x * -1)
    return F.sign(x, alpha=0) * (tail * -1 + 1)


def _broadcast(node: Tensor, x: nn.Variable) -> nn.Variable:
    grown = [new if new > old else 1 for old, new in zip(x.shape, node.shape, strict=True)]
    return x * nn.Variable.from_numpy_array(np.ones(grown, np.float32))


def _take(node: Tensor, x: nn.Variable, index: nn.Variable) -> nn.Variable:
    rows = _reshape(index, (-1, *[1] * (x.ndim - 1)))
    chosen = _equal(rows, _along(1, x.ndim, range(x.shape[1])))
    # All else becomes -inf, so the largest entry is the chosen one.
    return _reshape(_largest(F.minimum2(x, (chosen + -0.5) * math.inf), 1), node.shape)


def _matmul(node: Tensor, a: nn.Variable, b: nn.Variable) -> nn.Variable:
    if node.inputs[1].op == "constant" and b.ndim == 2:
        return F.affine(a, b)
    # The runtime's BatchMatmul adds to whatever its output's memory held before.
    products = _reshape(a, (*a.shape, 1)) * _reshape(b, (*b.shape[:-2], 1, *b.shape[-2:]))
    return F.sum(products, a.ndim - 1)


def _dense(node: Tensor, x: nn.Variable, weight: nn.Variable, bias: nn.Variable) -> nn.Variable:
    if node.inputs[1].op == "constant":
        return lowering.LOWERINGS["dense"](node, x, weight, bias)
    # Affine reads its weight transposed, which the converter can do only for a stored one.
    y = _matmul(node, x, weight) + _reshape(bias, (1, -1))
    return F.relu(y) if node.attrs["relu"] else y


LOWERINGS: dict[str, Lowering] = {
    **{op: lowering.LOWERINGS[op] for op in _STOCK},
    "add": _elementwise(F.add2),
    "subtract": _elementwise(F.sub2),
    "multiply": _elementwise(F.mul2),
    "divide": _elementwise(F.div2),
    "erf": _erf,
    "cos": _cos,
    "softplus": _softplus,
    "elu": lambda _, x: F.relu(x) + (F.exp(F.minimum_scalar(x, 0)) + -1),
    "floor": _floor,
    "less": _elementwise(_less),
    "less_equal": _elementwise(_less_equal),
    "equal": _elementwise(_equal),
    "where": _elementwise(_where),
    "sum": _sum,
    "mean": lambda node, x: _sum(node, x) * (1 / x.shape[node.attrs["axis"]]),
    "max": lambda node, x: _reshape(_largest(x, node.attrs["axis"]), node.shape),
    "argmax": _argmax,
    "log_softmax": _log_softmax,
    "reshape": lambda node, x: _reshape(x, node.shape),
    "broadcast": _broadcast,
    "take": _take,
    "matmul": _matmul,
    "dense": _dense,
}
