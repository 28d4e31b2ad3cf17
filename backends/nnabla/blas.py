"""Dense layers, convolutions and norms on NumPy, as functions inside nnabla's static graph.

nnabla's own CPU kernels use one thread and are several times slower.
"""

from collections.abc import Callable, Mapping, Sequence

import nnabla as nn
import nnabla.functions as F
import numpy as np

from twinrl.backends.graph import Graph
from twinrl.backends.nnabla.convolution import Convolution
from twinrl.backends.nnabla.elementwise import ElementwiseLayer, is_large_elementwise
from twinrl.backends.nnabla.layer import Layer, activate, before_activation, filled, store
from twinrl.backends.nnabla.lowering import Lowering
from twinrl.backends.nnabla.memory import is_small, view
from twinrl.backends.nnabla.products import Product, fuse_products
from twinrl.backends.tensor import Array, Tensor


def on_blas(graph: Graph) -> tuple[Graph, dict[Tensor, Layer]]:
    """Return `graph` with its dense layers joined into stacks, and a layer for some nodes."""
    graph = fuse_products(_stack_dense_layers(graph))
    convs = {node for node in graph.nodes if node.op == "conv2d"}
    # Images that only pass from one of these convolutions to another stay channels last.
    channels_last = convs - set(graph.outputs.values())
    for node in graph.nodes:
        channels_last -= set(node.inputs[1:] if node in convs else node.inputs)

    def convolution(node: Tensor) -> Layer:
        return Convolution(node, node.inputs[0] in channels_last, node in channels_last)

    layers: dict[str, Callable[[Tensor], Layer]] = {
        "conv2d": convolution,
        "stack": _Stack,
        "product": Product,
        "scale_channels": _ScaleChannels,
    }

    own = {x: layers[x.op](x) for x in graph.nodes if x.op in layers}
    return graph, own | {x: ElementwiseLayer(x) for x in graph.nodes if is_large_elementwise(x)}


def lowerings_of(graph: Graph, layers: Mapping[Tensor, Layer]) -> dict[Tensor, Lowering]:
    def lower(node: Tensor, *inputs: nn.Variable) -> nn.Variable:
        if node in layers:
            return layers[node](*inputs)
        # A reshape can share its input's memory, since nothing here overwrites an input.
        return F.reshape(*inputs, node.shape, inplace=True)

    return {x: lower for x in graph.nodes if x in layers or x.op == "reshape"}


def _stack_dense_layers(graph: Graph) -> Graph:
    """A call into Python costs as much as a small layer, so a chain of them makes one call."""
    uses = graph.uses()

    def stack(original: Tensor, node: Tensor) -> Tensor:
        if node.op not in ("dense", "tanh"):
            return node
        below, *parameters = node.inputs
        joins = below.op == "stack" and uses[original.inputs[0]] == 1
        inputs, activations = (below.inputs, below.attrs["activations"]) if joins else ([below], [])
        if node.op == "dense":
            activations = [*activations, "relu" if node.attrs["relu"] else None]
        elif joins and activations[-1] is None:
            activations = [*activations[:-1], "tanh"]
        else:
            return node
        return Tensor(
            "stack", [*inputs, *parameters], node.shape, node.dtype, activations=activations
        )

    return graph.rewrite(stack)


class _Stack(Layer):
    """Dense layers in a row. Its inputs are x, then each layer's weight and bias."""

    def __init__(self, node: Tensor) -> None:
        super().__init__(node)
        self.activations = node.attrs["activations"]
        self.hidden = [np.empty((node.shape[0], b.size), np.float32) for b in node.inputs[2:-1:2]]
        #: The gradients that never move, by their input's number.
        self.totals: dict[int, Array] = {}

    def compute(self, *values: Array) -> None:
        self.rows = rows = [values[0], *self.hidden, values[-1]]
        for i, activation in enumerate(self.activations):
            y = rows[i].dot(values[2 * i + 1], rows[i + 1])
            y += values[2 * i + 2]
            activate(y, activation)

    def backward_impl(
        self,
        inputs: Sequence[nn.Variable],
        outputs: Sequence[nn.Variable],
        wanted: Sequence[bool],
        accumulate: Sequence[bool],
    ) -> None:
        def store_product(i: int, a: Array, b: Array) -> None:
            if not wanted[i]:
                return
            if not accumulate[i]:
                a.dot(b, view(inputs[i].grad, write_only=True))
                return
            if (total := self.totals.get(i)) is None:
                total = view(inputs[i].grad)
                if self.node.inputs[i].op == "parameter" and is_small(total.size):
                    self.totals[i] = total
            total += a.dot(b)

        gradient = view(outputs[0].grad)
        ones = filled(gradient.shape[:1], 1)
        for layer in reversed(range(len(self.activations))):
            gradient = before_activation(gradient, self.activations[layer], self.rows[layer + 1])
            weight = 2 * layer + 1
            store_product(weight, self.rows[layer].T, gradient)
            store_product(weight + 1, ones, gradient)
            if layer:
                gradient = gradient.dot(self.values[weight].T)
        store_product(0, gradient, self.values[1].T)


class _ScaleChannels(Layer):
    """Its inputs are x, a shift for each channel and, if there is one, a scale."""

    def compute(self, *values: Array) -> None:
        x, shift, *scale, y = values
        np.add(np.multiply(x, scale[0], out=y) if scale else x, shift, out=y)

    def backward_impl(
        self,
        inputs: Sequence[nn.Variable],
        outputs: Sequence[nn.Variable],
        wanted: Sequence[bool],
        accumulate: Sequence[bool],
    ) -> None:
        x, _, *scale, _ = self.values
        gradient = view(outputs[0].grad)
        others = (0, *range(2, x.ndim))
        if wanted[0]:
            store(inputs[0].grad, gradient * scale[0] if scale else gradient, accumulate[0])
        if wanted[1]:
            store(inputs[1].grad, gradient.sum(others), accumulate[1])
        if scale and wanted[2]:
            store(inputs[2].grad, (gradient * x).sum(others), accumulate[2])
