"""Each primitive as a torch call, and a graph as a generated `torch.nn.Module`."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import fx

from twinrl.backends.graph import Graph
from twinrl.backends.tensor import Parameter, Tensor
from twinrl.backends.torch import onednn

#: A weight this large is stored transposed and goes on the left of its product, which spares
#: BLAS much of the cost of repacking it for a small batch.
LARGE_MATRIX = 2**20
#: Dense layers with smaller weights stay float32 under bf16, so output layers keep their digits.
_BF16_MATRIX = 2**15


def _activate(node: Tensor, y: Any) -> Any:
    return y.relu_() if node.attrs["relu"] else y


def _conv2d(node: Tensor, x: Any, weight: Any, bias: Any) -> Any:
    return _activate(
        node, torch.conv2d(x, weight, bias, node.attrs["stride"], node.attrs["padding"])
    )


def _window(node: Tensor) -> list[Any]:
    return [node.attrs[key] for key in ("kernel", "stride", "padding")]


def _scale_channels(_: Tensor, x: Any, shift: Any, scale: Any = None) -> Any:
    return (x if scale is None else x * scale) + shift


def _dense(node: Tensor, x: Any, weight: Any, bias: Any) -> Any:
    if isinstance(node.inputs[1], Parameter) and node.inputs[1].size >= LARGE_MATRIX:
        return _activate(node, torch.addmm(bias[:, None], weight.t(), x.t())).t()
    return _activate(node, torch.addmm(bias, x, weight))


def _dense_on_onednn(node: Tensor, x: Any, *parameters: Any) -> Any:
    return x.tracer.create_proxy(
        "call_function", onednn.dense, (x, *parameters, node.attrs["relu"]), {}
    )


def _to_float(node: Tensor, x: Any, dtype: torch.dtype = torch.float32) -> Any:
    y = x.to(dtype)
    if node.ndim == 4:
        # Convolutions are fastest channels last. Casting first is faster than doing both at once.
        y = y.contiguous(memory_format=torch.channels_last)
    return y.mul_(node.attrs["scale"]) if "scale" in node.attrs else y


def _take(node: Tensor, x: Any, index: Any) -> Any:
    trailing = node.shape[1:]
    index = index.reshape(-1, 1, *[1] * len(trailing))
    return x.gather(1, index.expand(-1, 1, *trailing) if trailing else index).squeeze(1)


def _lookup(node: Tensor, table: Any, index: Any) -> Any:
    return table.index_select(0, index.reshape(-1)).reshape(node.shape)


def _lookup_in_order(_: Tensor, table: Any, index: Any) -> Any:
    """On a GPU, plain indexing sorts before it adds up a gradient, and so repeats exactly."""
    return table[index]


def _scatter_add_in_order(node: Tensor, x: Any, index: Any) -> Any:
    """On a GPU, torch's own adds in whatever order its threads run, so no run would repeat."""
    bins = x.new_ones(node.shape[1]).cumsum(0) - 1
    return (x[:, :, None] * index[:, :, None].eq(bins)).sum(1)


LOWERINGS: dict[str, Callable[..., Any]] = {
    "add": lambda _, a, b: a + b,
    "subtract": lambda _, a, b: a - b,
    "multiply": lambda _, a, b: a * b,
    "divide": lambda _, a, b: a / b,
    "add_scalar": lambda node, x: x + node.attrs["value"],
    "multiply_scalar": lambda node, x: x * node.attrs["value"],
    "exp": lambda _, x: x.exp(),
    "log": lambda _, x: x.log(),
    "sqrt": lambda _, x: x.sqrt(),
    "tanh": lambda _, x: x.tanh(),
    "sigmoid": lambda _, x: x.sigmoid(),
    "erf": lambda _, x: x.erf(),
    "cos": lambda _, x: x.cos(),
    "softplus": lambda _, x: torch.nn.functional.softplus(x),
    "relu": lambda _, x: x.relu(),
    "elu": lambda _, x: torch.nn.functional.elu(x),
    "sort": lambda _, x: x.sort()[0],
    "clamp": lambda node, x: x.detach().clamp(node.attrs["low"], node.attrs["high"]),
    "floor": lambda _, x: x.floor().long(),
    "stop_gradient": lambda _, x: x.detach(),
    "to_float": _to_float,
    "less": lambda _, a, b: a.lt(b),
    "less_equal": lambda _, a, b: a.le(b),
    "equal": lambda _, a, b: a.eq(b),
    "where": lambda _, condition, a, b: a.where(condition, b),
    "sum": lambda node, x: x.sum(node.attrs["axis"]),
    "mean": lambda node, x: x.mean(node.attrs["axis"]),
    # amax would split the gradient between ties.
    "max": lambda node, x: x.max(node.attrs["axis"])[0],
    "argmax": lambda node, x: x.argmax(node.attrs["axis"]),
    "log_softmax": lambda node, x: x.log_softmax(node.attrs["axis"]),
    "reshape": lambda node, x: x.reshape(node.shape),
    "transpose": lambda node, x: x.permute(node.attrs["axes"]),
    "broadcast": lambda node, x: x.expand(node.shape),
    "slice": lambda node, x: x.narrow(
        node.attrs["axis"], node.attrs["start"], node.shape[node.attrs["axis"]]
    ),
    "concatenate": lambda node, *xs: torch.cat(xs, node.attrs["axis"]),
    "take": _take,
    "lookup": _lookup,
    "scatter_add": lambda node, x, index: x.new_zeros(node.shape).scatter_add(1, index, x),
    "scale_channels": _scale_channels,
    "matmul": lambda _, a, b: a @ b,
    "dense": _dense,
    "conv2d": _conv2d,
    "max_pool": lambda node, x: torch.max_pool2d(x, *_window(node)),
    "avg_pool": lambda node, x: torch.nn.functional.avg_pool2d(x, *_window(node)),
}
_ON_A_GPU: dict[str, Callable[..., Any]] = {
    "scatter_add": _scatter_add_in_order,
    "lookup": _lookup_in_order,
    # With channels last and padding, the gradient of torch 2.11's CUDA kernel is out of place.
    "avg_pool": lambda node, x: LOWERINGS["avg_pool"](node, x.contiguous()),
}


class _Calling(torch.nn.Module):
    def __init__(self, function: Callable[..., torch.Tensor]) -> None:
        super().__init__()
        self.forward = function


def to_module(
    graph: Graph,
    parameters: Mapping[Parameter, torch.Tensor],
    device: torch.device,
    bf16: bool = False,
) -> fx.GraphModule:
    """Return a module that maps `graph.feeds` to a tuple of the graph's outputs."""
    code = fx.Graph()
    tracer = fx.proxy.GraphAppendingTracer(code)
    attributes: dict[str, Any] = {}
    values: dict[Tensor, Any] = {
        feed: fx.Proxy(code.placeholder(f"feed_{i}"), tracer) for i, feed in enumerate(graph.feeds)
    }
    lowerings = LOWERINGS | (_ON_A_GPU if device.type != "cpu" else {})
    halved = _bf16_nodes(graph) if bf16 else set()
    pieces = _pieces(graph)

    def read(x: Tensor, as_bf16: bool = False) -> Any:
        if as_bf16 == (x in halved):
            return values[x]
        return values[x].to(torch.bfloat16 if as_bf16 else torch.float32)

    for node in graph.nodes:
        if node in halved and node.op == "to_float":
            values[node] = _to_float(node, values[node.inputs[0]], torch.bfloat16)
        elif node not in halved and _suits_onednn(node, device):
            values[node] = _dense_on_onednn(node, *map(read, node.inputs))
        elif node.op == "module":
            name = f"module_{len(attributes)}"
            attributes[name] = _Calling(node.attrs["call"])
            values[node] = tracer.create_proxy("call_module", name, (*map(read, node.inputs),), {})
        elif node in pieces:
            if node not in values:
                axis = node.attrs["axis"]
                split = read(node.inputs[0]).split([x.shape[axis] for x in pieces[node]], axis)
                values |= {piece: split[i] for i, piece in enumerate(pieces[node])}
        elif node.inputs:
            values[node] = lowerings[node.op](node, *(read(x, node in halved) for x in node.inputs))
        elif node not in values:
            name = f"{node.op}_{len(attributes)}"
            if isinstance(node, Parameter):
                attributes[name] = parameters[node]
            else:
                attributes[name] = torch.tensor(node.attrs["value"], device=device)
            values[node] = fx.Proxy(code.get_attr(name), tracer)
    code.output(tuple(read(output).node for output in graph.outputs.values()))
    return fx.GraphModule(attributes, code)


def _pieces(graph: Graph) -> dict[Tensor, list[Tensor]]:
    """Where a tensor is only cut up, each of its slices with all of them, in order.

    One split makes those. The gradient of each lone slice would be as large as the whole tensor, so
    the cost of a sequence would grow with the square of its length.
    """
    cuts, uses = defaultdict(list), graph.uses()
    for node in graph.nodes:
        if node.op == "slice" and node.dtype == "float32":
            cuts[node.inputs[0], node.attrs["axis"]].append(node)
    found: dict[Tensor, list[Tensor]] = {}
    for (whole, axis), pieces in cuts.items():
        pieces.sort(key=lambda piece: piece.attrs["start"])
        starts = [piece.attrs["start"] for piece in pieces]
        ends = [piece.attrs["start"] + piece.shape[axis] for piece in pieces]
        if len(pieces) == uses[whole] and [*starts, whole.shape[axis]] == [0, *ends]:
            found |= dict.fromkeys(pieces, pieces)
    return found


def _suits_onednn(node: Tensor, device: torch.device) -> bool:
    # An export's weights are constants, so it keeps to torch's portable operators.
    stored = node.op == "dense" and isinstance(node.inputs[1], Parameter)
    return stored and onednn.gains(device, node.shape[0], node.inputs[1].size)


def _bf16_nodes(graph: Graph) -> set[Tensor]:
    """The large layers, the reshapes between them, and casts of pixels that only they read."""
    halved = set()
    for node in graph.nodes:
        large = node.op == "dense" and node.inputs[1].size >= _BF16_MATRIX
        if large or node.op == "conv2d" or (node.op == "reshape" and node.inputs[0] in halved):
            halved.add(node)
    read_exactly = {x for node in graph.nodes if node not in halved for x in node.inputs}
    casts = {node for node in graph.nodes if node.op == "to_float"}
    return halved | (casts - read_exactly - set(graph.outputs.values()))
