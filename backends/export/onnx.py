"""Each primitive as ONNX operators."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from twinrl.backends.export.portable import FREE
from twinrl.backends.graph import Graph
from twinrl.backends.tensor import Array, Tensor
from twinrl.errors import UsageError

_OPSET, _IR_VERSION = 18, 8
_FLOAT, _INT = onnx.TensorProto.FLOAT, onnx.TensorProto.INT64


class _Builder:
    """Calling it adds an operator. Values are known by their names."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def __call__(self, op: str, *inputs: str, **attributes: Any) -> str:
        output = f"{op}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [output], **attributes))
        return output

    def floats(self, value: npt.ArrayLike, name: str | None = None) -> str:
        return self._constant(np.asarray(value, np.float32), name)

    def ints(self, *values: int) -> str:
        return self._constant(np.array(values, np.int64), None)

    def _constant(self, array: npt.NDArray[Any], name: str | None) -> str:
        name = name or f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(array, name))
        return name


def _plain(op: str, **attributes: Any) -> Callable[..., str]:
    return lambda add, _, *inputs: add(op, *inputs, **attributes)


def _reduction(op: str) -> Callable[..., str]:
    return lambda add, node, x: add(op, x, add.ints(node.attrs["axis"]), keepdims=0)


def _window(node: Tensor) -> dict[str, Any]:
    return {"strides": node.attrs["stride"], "pads": node.attrs["padding"] * 2}


def _pool(op: str, **attributes: Any) -> Callable[..., str]:
    return lambda add, node, x: add(
        op, x, kernel_shape=node.attrs["kernel"], **_window(node), **attributes
    )


def _layer(add: _Builder, node: Tensor, *inputs: str) -> str:
    y = add("Gemm", *inputs) if node.op == "dense" else add("Conv", *inputs, **_window(node))
    return add("Relu", y) if node.attrs["relu"] else y


def _to_float(add: _Builder, node: Tensor, x: str) -> str:
    y = add("Cast", x, to=_FLOAT)
    return add("Mul", y, add.floats(node.attrs["scale"])) if node.attrs else y


def _scale_channels(add: _Builder, _: Tensor, x: str, shift: str, scale: str | None = None) -> str:
    return add("Add", x if scale is None else add("Mul", x, scale), shift)


def _slice(add: _Builder, node: Tensor, x: str) -> str:
    start, axis = node.attrs["start"], node.attrs["axis"]
    return add("Slice", x, add.ints(start), add.ints(start + node.shape[axis]), add.ints(axis))


LOWERINGS: dict[str, Callable[..., str]] = {
    "add": _plain("Add"),
    "subtract": _plain("Sub"),
    "multiply": _plain("Mul"),
    "divide": _plain("Div"),
    "add_scalar": lambda add, node, x: add("Add", x, add.floats(node.attrs["value"])),
    "multiply_scalar": lambda add, node, x: add("Mul", x, add.floats(node.attrs["value"])),
    "exp": _plain("Exp"),
    "log": _plain("Log"),
    "sqrt": _plain("Sqrt"),
    "tanh": _plain("Tanh"),
    "sigmoid": _plain("Sigmoid"),
    "erf": _plain("Erf"),
    "cos": _plain("Cos"),
    "softplus": _plain("Softplus"),
    "relu": _plain("Relu"),
    "elu": _plain("Elu"),
    "clamp": lambda add, node, x: add(
        "Clip", x, add.floats(node.attrs["low"]), add.floats(node.attrs["high"])
    ),
    "floor": lambda add, _, x: add("Cast", add("Floor", x), to=_INT),
    "stop_gradient": _plain("Identity"),
    "to_float": _to_float,
    "less": _plain("Less"),
    "less_equal": _plain("LessOrEqual"),
    "equal": _plain("Equal"),
    "where": _plain("Where"),
    "sum": _reduction("ReduceSum"),
    "mean": _reduction("ReduceMean"),
    "max": _reduction("ReduceMax"),
    "argmax": lambda add, node, x: add("ArgMax", x, axis=node.attrs["axis"], keepdims=0),
    "log_softmax": lambda add, node, x: add("LogSoftmax", x, axis=node.attrs["axis"]),
    "reshape": lambda add, node, x: add("Reshape", x, add.ints(*node.shape)),
    "transpose": lambda add, node, x: add("Transpose", x, perm=node.attrs["axes"]),
    "broadcast": lambda add, node, x: add("Expand", x, add.ints(*(max(n, 1) for n in node.shape))),
    "slice": _slice,
    "concatenate": lambda add, node, *xs: add("Concat", *xs, axis=node.attrs["axis"]),
    "take": lambda add, _, x, i: add("GatherND", x, add("Unsqueeze", i, add.ints(1)), batch_dims=1),
    "lookup": _plain("Gather"),
    "scale_channels": _scale_channels,
    "matmul": _plain("MatMul"),
    "dense": _layer,
    "conv2d": _layer,
    "max_pool": _pool("MaxPool"),
    "avg_pool": _pool("AveragePool", count_include_pad=1),
}


def write(graph: Graph, path: Path, notes: Mapping[str, str] | None = None) -> None:
    add = _Builder()
    names = {feed: feed.attrs["name"] for feed in graph.feeds}
    for node in graph.nodes:
        if node.op == "constant":
            names[node] = add.floats(node.attrs["value"], node.attrs.get("name"))
        elif node.op in LOWERINGS:
            names[node] = LOWERINGS[node.op](add, node, *(names[x] for x in node.inputs))
        elif node.inputs:
            raise UsageError(f"this network uses {node.op}, which cannot be exported to ONNX")
    for name, node in graph.outputs.items():
        add.nodes.append(helper.make_node("Identity", [names[node]], [name]))
    inputs = [_describe(names[feed], feed) for feed in graph.feeds]
    outputs = [_describe(name, node) for name, node in graph.outputs.items()]
    model = helper.make_model(
        helper.make_graph(add.nodes, "policy", inputs, outputs, add.constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="twinrl",
    )
    helper.set_model_props(model, dict(notes or {}))
    onnx.checker.check_model(model, full_check=True)
    path.write_bytes(model.SerializeToString())


def _describe(name: str, node: Tensor) -> onnx.ValueInfoProto:
    dtype = helper.np_dtype_to_tensor_dtype(np.dtype(node.dtype))
    return helper.make_tensor_value_info(
        name, dtype, ["batch" if n == FREE else n for n in node.shape]
    )


def run(path: Path, inputs: Mapping[str, Array]) -> list[Array]:
    """Compute a file's outputs with ONNX's own reference, which needs no runtime."""
    model = onnx.load_from_string(path.read_bytes())
    return [np.asarray(output) for output in ReferenceEvaluator(model).run(None, dict(inputs))]
