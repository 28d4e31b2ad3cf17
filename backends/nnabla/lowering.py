"""Each primitive as stock nnabla functions, and a graph as a static graph of variables."""

from collections.abc import Callable, Mapping
from typing import TypeAlias

import nnabla as nn
import nnabla.functions as F

from twinrl.backends.graph import Graph, passes_gradient
from twinrl.backends.tensor import Tensor

Lowering: TypeAlias = Callable[..., nn.Variable]

# nnabla's max starts its search at -1e8 and so misses anything lower. Such rows are searched
# again after an exact scaling that lifts every finite float32 above that floor.
_MAX_FLOOR = -1e8
_LIFT = 2.0**-102

_TO_THE_END = 2**31 - 1


def _max(node: Tensor, x: nn.Variable) -> nn.Variable:
    axis = node.attrs["axis"]
    found = F.max(x, axis, keepdims=True)
    missed = F.less_equal_scalar(found, _MAX_FLOOR).apply(need_grad=False)
    if node.op == "max":
        again = F.max(x * _LIFT, axis, keepdims=True) * (1 / _LIFT)
    else:
        found, again = (F.max(y, axis, keepdims=True, only_index=True) for y in (x, x * _LIFT))
    return _reshape(node, F.where(missed, again, found))


def _reshape(node: Tensor, x: nn.Variable) -> nn.Variable:
    return F.reshape(x, node.shape, inplace=False)


def _slice(node: Tensor, x: nn.Variable) -> nn.Variable:
    axis, first = node.attrs["axis"], node.attrs["start"]
    start, stop = [0] * node.ndim, [_TO_THE_END] * node.ndim
    start[axis], stop[axis] = first, first + node.shape[axis]
    return F.slice(x, start, stop, [1] * node.ndim)


def _concatenate(node: Tensor, *xs: nn.Variable) -> nn.Variable:
    axis = node.attrs["axis"]
    # On CUDA, nnabla skips the backward pass unless one of the first two inputs needs a gradient.
    first = next((i for i, x in enumerate(xs) if x.need_grad), 0)
    if first > 1:
        xs = (F.concatenate(*xs[:first], axis=axis), *xs[first:])
    return F.concatenate(*xs, axis=axis)


def _take(node: Tensor, x: nn.Variable, index: nn.Variable) -> nn.Variable:
    column = F.reshape(index, (-1, 1), inplace=False)
    return _reshape(node, F.gather(x, column, axis=1, batch_dims=1))


def _scatter_add(node: Tensor, x: nn.Variable, index: nn.Variable) -> nn.Variable:
    # nnabla wants at least as many bins as values.
    bins = F.constant(0, (node.shape[0], max(node.shape[1], x.shape[1])))
    return F.slice(F.scatter_add(bins, index, x, axis=1), (0, 0), node.shape, (1, 1))


def _matmul(node: Tensor, a: nn.Variable, b: nn.Variable) -> nn.Variable:
    a, b = (F.reshape(x, (-1, *x.shape[-2:]), inplace=False) for x in (a, b))
    return _reshape(node, F.batch_matmul(a, b))


def _activate(node: Tensor, y: nn.Variable) -> nn.Variable:
    return F.relu(y) if node.attrs["relu"] else y


def _conv2d(node: Tensor, x: nn.Variable, weight: nn.Variable, bias: nn.Variable) -> nn.Variable:
    pad, stride = node.attrs["padding"], node.attrs["stride"]
    return _activate(node, F.convolution(x, weight, bias, pad=pad, stride=stride))


def _scale_channels(
    _: Tensor, x: nn.Variable, shift: nn.Variable, scale: nn.Variable | None = None
) -> nn.Variable:
    return F.add2(x if scale is None else F.mul2(x, scale), shift)


def _pool(node: Tensor, x: nn.Variable) -> nn.Variable:
    pool = F.max_pooling if node.op == "max_pool" else F.average_pooling
    return pool(x, node.attrs["kernel"], node.attrs["stride"], pad=node.attrs["padding"])


LOWERINGS: dict[str, Lowering] = {
    "add": lambda _, a, b: F.add2(a, b),
    "subtract": lambda _, a, b: F.sub2(a, b),
    "multiply": lambda _, a, b: F.mul2(a, b),
    "divide": lambda _, a, b: F.div2(a, b),
    "add_scalar": lambda node, x: F.add_scalar(x, node.attrs["value"]),
    "multiply_scalar": lambda node, x: F.mul_scalar(x, node.attrs["value"]),
    "exp": lambda _, x: F.exp(x),
    "log": lambda _, x: F.log(x),
    "sqrt": lambda _, x: F.pow_scalar(x, 0.5),
    "tanh": lambda _, x: F.tanh(x),
    "sigmoid": lambda _, x: F.sigmoid(x),
    "erf": lambda _, x: F.erf(x),
    "cos": lambda _, x: F.cos(x),
    "softplus": lambda _, x: F.softplus(x),
    "relu": lambda _, x: F.relu(x),
    "elu": lambda _, x: F.elu(x),
    "sort": lambda node, x: F.sort(x, node.attrs["axis"]),
    "clamp": lambda node, x: F.minimum_scalar(
        F.maximum_scalar(x, node.attrs["low"]), node.attrs["high"]
    ),
    "floor": lambda _, x: F.floor(x),
    # A copy, because clearing need_grad on x itself would cut off its other users too.
    "stop_gradient": lambda _, x: F.identity(x) if x.need_grad else x,
    # nnabla's functions read every dtype as float32.
    "to_float": lambda node, x: F.mul_scalar(x, node.attrs["scale"]) if node.attrs else x,
    "less": lambda _, a, b: F.less(a, b),
    "less_equal": lambda _, a, b: F.less_equal(a, b),
    "equal": lambda _, a, b: F.equal(a, b),
    "where": lambda _, condition, a, b: F.where(condition, a, b),
    "sum": lambda node, x: F.sum(x, node.attrs["axis"]),
    "mean": lambda node, x: F.mean(x, node.attrs["axis"]),
    "max": _max,
    "argmax": _max,
    "log_softmax": lambda node, x: F.log_softmax(x, node.attrs["axis"]),
    "reshape": _reshape,
    "transpose": lambda node, x: F.transpose(x, node.attrs["axes"]),
    "broadcast": lambda node, x: F.broadcast(x, list(map(max, x.shape, node.shape))),
    "slice": _slice,
    "concatenate": _concatenate,
    "take": _take,
    "lookup": lambda _, table, index: F.embed(index, table),
    "scatter_add": _scatter_add,
    "scale_channels": _scale_channels,
    "matmul": _matmul,
    "dense": lambda node, x, weight, bias: _activate(node, F.affine(x, weight, bias)),
    "conv2d": _conv2d,
    "max_pool": _pool,
    "avg_pool": _pool,
}


def to_variables(
    graph: Graph, leaves: Mapping[Tensor, nn.Variable], overrides: Mapping[Tensor, Lowering]
) -> dict[Tensor, nn.Variable]:
    """Return a variable for every node. Nodes in `overrides` do not use the stock functions."""
    variables = dict(leaves)
    for node in graph.nodes:
        if node.inputs:
            lowering = overrides.get(node) or LOWERINGS[node.op]
            variables[node] = lowering(node, *(variables[x] for x in node.inputs))
            if not passes_gradient(node):
                variables[node].need_grad = False
        elif node.op == "constant":
            variables[node] = nn.Variable.from_numpy_array(node.attrs["value"])
        elif node not in variables:
            variables[node] = nn.Variable(node.shape)
    return variables
