"""Functions of tensors. docs/backend-interface.md gives the formula that each one meets."""

from collections.abc import Sequence

import numpy as np

from twinrl.backends.tensor import (
    Operand,
    Shape,
    Sides,
    Tensor,
    align,
    broadcast_to,
    checked_axis,
    compare,
    constant,
    elementwise,
    fail,
    require,
)

__all__ = [
    "avg_pool",
    "broadcast_to",
    "clip",
    "concatenate",
    "constant",
    "conv2d",
    "cos",
    "dense",
    "elu",
    "equal",
    "exp",
    "floor",
    "huber",
    "layer_norm",
    "log",
    "log_softmax",
    "lookup",
    "matmul",
    "max_pool",
    "maximum",
    "minimum",
    "normal",
    "one_hot",
    "relu",
    "scatter_add",
    "sigmoid",
    "softmax",
    "softplus",
    "sort",
    "sqrt",
    "square",
    "stop_gradient",
    "take",
    "tanh",
    "uniform",
    "where",
]

# Primitives: each has a row in every backend's lowering table.


def exp(x: Tensor) -> Tensor:
    """e to the power of `x`."""
    return elementwise("exp", x)


def log(x: Tensor) -> Tensor:
    """The natural logarithm of `x`."""
    return elementwise("log", x)


def sqrt(x: Tensor) -> Tensor:
    """The square root of `x`."""
    return elementwise("sqrt", x)


def tanh(x: Tensor) -> Tensor:
    """The hyperbolic tangent of `x`."""
    return elementwise("tanh", x)


def sigmoid(x: Tensor) -> Tensor:
    """1 / (1 + exp(-`x`))."""
    return elementwise("sigmoid", x)


def cos(x: Tensor) -> Tensor:
    """The cosine of `x`."""
    return elementwise("cos", x)


def softplus(x: Tensor) -> Tensor:
    """log(1 + exp(`x`)), without overflow."""
    return elementwise("softplus", x)


def relu(x: Tensor) -> Tensor:
    """`x` where it is positive, and else 0."""
    return elementwise("relu", x)


def elu(x: Tensor) -> Tensor:
    """`x` where it is positive, and else exp(x) - 1."""
    return elementwise("elu", x)


def sort(x: Tensor) -> Tensor:
    """`x` in rising order along its last axis. No gradient passes through it."""
    return elementwise("sort", stop_gradient(x), axis=checked_axis(x, -1))


def floor(x: Tensor) -> Tensor:
    """Round `x` down to an int64 index."""
    require("float32", "floor", x)
    return Tensor("floor", [x], x.shape, "int64")


def stop_gradient(x: Tensor) -> Tensor:
    """`x`, without a gradient."""
    return elementwise("stop_gradient", x)


def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    """The logarithm of the softmax of `x` along `axis`."""
    return elementwise("log_softmax", x, axis=checked_axis(x, axis))


def equal(a: Operand, b: Operand) -> Tensor:
    """Whether `a` equals `b`, as a bool tensor."""
    return compare("equal", a, b)


def where(condition: Tensor, a: Operand, b: Operand) -> Tensor:
    """`a` where `condition` holds, and else `b`."""
    require("bool", "where", condition)
    tensors, shape = align("where", condition, a, b)
    require("float32", "where", *tensors[1:])
    return Tensor("where", [broadcast_to(x, shape) for x in tensors], shape, "float32")


def concatenate(tensors: Sequence[Tensor], axis: int) -> Tensor:
    """Join `tensors` along `axis`."""
    require("float32", "concatenate", *tensors)
    first = tensors[0]
    axis = checked_axis(first, axis)
    # nnabla refuses to join a single tensor.
    if len(tensors) == 1:
        return first
    if len({(x.ndim, x.shape[:axis], x.shape[axis + 1 :]) for x in tensors}) > 1:
        fail(f"cannot concatenate {[x.shape for x in tensors]} along axis {axis}")
    shape = (*first.shape[:axis], sum(x.shape[axis] for x in tensors), *first.shape[axis + 1 :])
    return Tensor("concatenate", tensors, shape, "float32", axis=axis)


def take(x: Tensor, index: Tensor) -> Tensor:
    """Pick entry `index` of each row of `x`: (B, N, ...) and (B,) give (B, ...)."""
    require("float32", "take", x)
    require("int64", "take", index)
    if x.ndim < 2 or index.shape != x.shape[:1]:
        fail(f"take needs (B, N, ...) and (B,), not {x.shape} and {index.shape}")
    return Tensor("take", [x, index], (x.shape[0], *x.shape[2:]), "float32")


def lookup(table: Tensor, index: Tensor) -> Tensor:
    """The entries of the vector `table` at an `index` of any shape."""
    require("float32", "lookup", table)
    require("int64", "lookup", index)
    if table.ndim != 1:
        fail(f"lookup needs a vector as its table, not {table.shape}")
    return Tensor("lookup", [table, index], index.shape, "float32")


def scatter_add(values: Tensor, index: Tensor, size: int) -> Tensor:
    """Sum each row's `values` into `size` bins, at the places in `index`. Both are (B, N)."""
    require("float32", "scatter_add", values)
    require("int64", "scatter_add", index)
    if values.ndim != 2 or index.shape != values.shape:
        fail(f"scatter_add needs (B, N) and (B, N), not {values.shape} and {index.shape}")
    return Tensor("scatter_add", [values, index], (values.shape[0], size), "float32")


def dense(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`x` times an (inputs, outputs) `weight` over its last axis, plus `bias`."""
    require("float32", "dense", x, weight, bias)
    if x.ndim < 2 or bias.ndim != 1 or weight.shape != (x.shape[-1], *bias.shape):
        fail(f"dense needs (..., I), (I, O), (O,), not {x.shape}, {weight.shape}, {bias.shape}")
    rows = x.reshape(-1, x.shape[-1])
    y = Tensor("dense", [rows, weight, bias], (rows.shape[0], bias.size), "float32", relu=False)
    return y.reshape(*x.shape[:-1], bias.size)


def conv2d(
    x: Tensor, weight: Tensor, bias: Tensor, stride: Sides = 1, padding: Sides = 0
) -> Tensor:
    """Cross-correlate (B, C, H, W) images `x` with an (O, C, KH, KW) `weight`, and add `bias`.

    `stride` and `padding` are one number, or a pair for rows and columns.
    """
    require("float32", "conv2d", x, weight, bias)
    if not x.ndim == weight.ndim == 4 or weight.shape[:2] != (*bias.shape, x.shape[1]):
        fail(
            "conv2d needs (B, C, H, W), (O, C, KH, KW), (O,), "
            f"not {x.shape}, {weight.shape}, {bias.shape}"
        )
    stride, padding = _pair(stride), _pair(padding)
    shape = (x.shape[0], bias.size, *_windows("conv2d", x, weight.shape[2:], stride, padding))
    attrs = {"stride": stride, "padding": padding, "relu": False}
    return Tensor("conv2d", [x, weight, bias], shape, "float32", **attrs)


def max_pool(x: Tensor, kernel: Sides, stride: Sides | None = None, padding: Sides = 0) -> Tensor:
    """The largest entry of each window of (B, C, H, W) images `x`.

    A window has the size `kernel`, which is the default `stride`. The `padding` is never chosen.
    """
    return _pool("max_pool", x, kernel, stride, padding)


def avg_pool(x: Tensor, kernel: Sides, stride: Sides | None = None, padding: Sides = 0) -> Tensor:
    """The mean of each window of (B, C, H, W) images `x`.

    A window has the size `kernel`, which is the default `stride`. The `padding` counts as zeros.
    """
    return _pool("avg_pool", x, kernel, stride, padding)


def _pool(op: str, x: Tensor, kernel: Sides, stride: Sides | None, padding: Sides) -> Tensor:
    require("float32", op, x)
    if x.ndim != 4:
        fail(f"{op} needs (batch, channels, height, width), not {x.shape}")
    kernel, padding = _pair(kernel), _pair(padding)
    stride = kernel if stride is None else _pair(stride)
    if any(size < max(2 * margin, 1) for size, margin in zip(kernel, padding, strict=True)):
        fail(f"{op} needs a kernel >= 1 and twice its padding, not {kernel} and {padding}")
    shape = (*x.shape[:2], *_windows(op, x, kernel, stride, padding))
    return Tensor(op, [x], shape, "float32", kernel=kernel, stride=stride, padding=padding)


def _pair(sides: Sides) -> Shape:
    sizes = np.asarray(sides)
    if sizes.dtype.kind not in "iu" or sizes.shape not in ((), (1,), (2,)):
        fail(f"a kernel, stride or padding is one whole number or two, not {sides!r}")
    return tuple(np.broadcast_to(sizes, 2).tolist())


def _windows(op: str, x: Tensor, kernel: Shape, stride: Shape, padding: Shape) -> Shape:
    """How many windows fit down and across the images."""
    if min(stride) < 1 or min(padding) < 0:
        fail(f"{op} needs stride >= 1 and padding >= 0, not {stride} and {padding}")
    counts = [(x.shape[2 + i] + 2 * padding[i] - kernel[i]) // stride[i] + 1 for i in (0, 1)]
    if min(counts) < 1:
        fail(f"a {kernel} kernel does not fit in a {x.shape[2:]} image")
    return tuple(counts)


# Noise is drawn on the host at every call and enters the graph as an input.


def normal(shape: Shape) -> Tensor:
    """Standard normal noise of `shape`."""
    return Tensor("noise", [], shape, "float32", draw=np.random.Generator.standard_normal)


def uniform(shape: Shape) -> Tensor:
    """Noise of `shape`, uniform in [0, 1)."""
    return Tensor("noise", [], shape, "float32", draw=np.random.Generator.random)


# Composed from primitives, so that ties and bounds mean the same on every backend.


def square(x: Tensor) -> Tensor:
    """`x` times itself."""
    return x * x


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """The products of (..., N, K) `a` and (..., K, M) `b`, whose leading axes of size 1 repeat."""
    require("float32", "matmul", a, b)
    if a.ndim == b.ndim:
        batch = tuple(map(max, a.shape[:-2], b.shape[:-2]))
        a, b = (broadcast_to(x, (*batch, *x.shape[-2:])) for x in (a, b))
    return a @ b


def maximum(a: Tensor, b: Operand) -> Tensor:
    """The larger of `a` and `b`. Where they are equal, `a` gets the gradient."""
    return where(a < b, b, a)


def minimum(a: Tensor, b: Operand) -> Tensor:
    """The smaller of `a` and `b`. Where they are equal, `a` gets the gradient."""
    return where(a > b, b, a)


def clip(x: Tensor, low: Operand, high: Operand) -> Tensor:
    """`x` limited to the range from `low` to `high`."""
    if isinstance(low, Tensor | np.ndarray) or isinstance(high, Tensor | np.ndarray):
        return minimum(maximum(x, low), high)
    # A primitive without a gradient, on which the frameworks would disagree at the bounds.
    clamped = elementwise("clamp", x, low=float(low), high=float(high))
    return clamped if x.op == "stop_gradient" else where(equal(clamped, x), x, clamped)


def softmax(x: Tensor, axis: int = -1) -> Tensor:
    """The softmax of `x` along `axis`."""
    return exp(log_softmax(x, axis))


def one_hot(index: Tensor, size: int) -> Tensor:
    """`index` as one-hot rows of `size`. One that is out of range gives zeros."""
    require("int64", "one_hot", index)
    positions = np.arange(size).reshape([1] * index.ndim + [size])
    return equal(index.reshape(*index.shape, 1), positions).to_float()


def huber(error: Tensor, delta: float = 1.0) -> Tensor:
    """Half the square of `error` within `delta` of zero, and linear beyond."""
    slope = clip(stop_gradient(error), -delta, delta)
    return slope * (error - 0.5 * slope)


def layer_norm(x: Tensor, scale: Tensor, bias: Tensor, eps: float = 1e-5) -> Tensor:
    """Normalise `x` over the last axes that `scale` and `bias` span. `eps` joins the variance."""
    if not 0 < scale.ndim < x.ndim or not x.shape[-scale.ndim :] == scale.shape == bias.shape:
        fail(f"layer_norm of {x.shape} cannot use a {scale.shape} scale and a {bias.shape} bias")
    rows = x.reshape(-1, scale.size)
    # Centring first keeps the variance accurate when the mean is large.
    centred = rows - rows.mean(axis=1, keepdims=True)
    normalised = centred / sqrt(square(centred).mean(axis=1, keepdims=True) + eps)
    return (normalised * scale.reshape(1, -1) + bias.reshape(1, -1)).reshape(*x.shape)
