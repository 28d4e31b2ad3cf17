"""Dense layers, convolutions and norms on NumPy, as functions inside nnabla's static graph.

nnabla's own CPU kernels use one thread and are several times slower.
"""

import functools
import math
from collections.abc import Sequence

import nnabla as nn
import numpy as np
from nnabla.function import PythonFunction
from numpy.lib.stride_tricks import as_strided

from twinrl.backends.graph import Graph
from twinrl.backends.nnabla.lowering import Lowering
from twinrl.backends.nnabla.memory import CPU, is_small, view
from twinrl.backends.tensor import Array, Shape, Tensor


def on_blas(graph: Graph) -> tuple[Graph, dict[Tensor, Lowering]]:
    """Return `graph` with its dense layers joined into stacks, and lowerings for its layers."""
    graph = _stack_dense_layers(graph)
    convs = {node for node in graph.nodes if node.op == "conv2d"}
    # Images that only pass from one of these convolutions to another stay channels last.
    channels_last = convs - set(graph.outputs.values())
    for node in graph.nodes:
        channels_last -= set(node.inputs[1:] if node in convs else node.inputs)

    def lower(node: Tensor, *inputs: nn.Variable) -> nn.Variable:
        if node in convs:
            return _Conv(node, node.inputs[0] in channels_last, node in channels_last)(*inputs)
        return (_Stack if node.op == "stack" else _ScaleChannels)(node)(*inputs)

    layers = ("conv2d", "stack", "scale_channels")
    return graph, {node: lower for node in graph.nodes if node.op in layers}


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


class _Layer(PythonFunction):  # type: ignore[misc]
    def __init__(self, node: Tensor) -> None:
        super().__init__(CPU)
        self.node = node

    @property
    def name(self) -> str:
        return f"Blas{self.node.op.title()}"

    def min_outputs(self) -> int:
        return 1

    def setup_impl(self, inputs: Sequence[nn.Variable], outputs: Sequence[nn.Variable]) -> None:
        outputs[0].reset_shape(self.node.shape, True)

    def grad_depends_output_data(self, i: int, o: int) -> bool:
        return True

    def grad_depends_input_data(self, i: int, j: int) -> bool:
        return True


def _affine(rows: Array, weight: Array, bias: Array, activation: str | None, out: Array) -> None:
    np.dot(rows, weight, out)
    out += bias
    if activation == "relu":
        # NumPy vectorises this against an array of zeros, but not against a scalar.
        np.maximum(out, _filled(out.shape, 0), out=out)
    elif activation == "tanh":
        np.tanh(out, out)


def _before_activation(gradient: Array, activation: str | None, output: Array) -> Array:
    if activation is None:
        return gradient
    slope = output > 0 if activation == "relu" else 1 - output * output
    result: Array = gradient * slope
    return result


class _Stack(_Layer):
    """Dense layers in a row. Its inputs are x, then each layer's weight and bias."""

    def __init__(self, node: Tensor) -> None:
        super().__init__(node)
        self.activations = node.attrs["activations"]
        self.hidden = [np.empty((node.shape[0], b.size), np.float32) for b in node.inputs[2:-1:2]]
        self.values: list[Array] = []
        self.movable = [i for i, x in enumerate(node.inputs) if x.op != "parameter"]
        #: The gradients that never move, by their input's number.
        self.totals: dict[int, Array] = {}

    def forward_impl(self, inputs: Sequence[nn.Variable], outputs: Sequence[nn.Variable]) -> None:
        if not self.values:
            self.values = [view(variable.data) for variable in inputs]
        for i in self.movable:
            self.values[i] = view(inputs[i].data)
        x, *parameters = self.values
        self.rows = [x, *self.hidden, view(outputs[0].data, write_only=True)]
        for i, activation in enumerate(self.activations):
            _affine(
                self.rows[i], parameters[2 * i], parameters[2 * i + 1], activation, self.rows[i + 1]
            )

    def backward_impl(
        self,
        inputs: Sequence[nn.Variable],
        outputs: Sequence[nn.Variable],
        wanted: Sequence[bool],
        accumulate: Sequence[bool],
    ) -> None:
        def store(i: int, a: Array, b: Array) -> None:
            if not wanted[i]:
                return
            if not accumulate[i]:
                np.dot(a, b, view(inputs[i].grad, write_only=True))
                return
            if (total := self.totals.get(i)) is None:
                total = view(inputs[i].grad)
                if i not in self.movable and is_small(total.size):
                    self.totals[i] = total
            total += a.dot(b)

        gradient = view(outputs[0].grad)
        ones = _filled(gradient.shape[:1], 1)
        for layer in reversed(range(len(self.activations))):
            gradient = _before_activation(gradient, self.activations[layer], self.rows[layer + 1])
            weight = 2 * layer + 1
            store(weight, self.rows[layer].T, gradient)
            store(weight + 1, ones, gradient)
            if layer:
                gradient = gradient.dot(self.values[weight].T)
        store(0, gradient, self.values[1].T)


class _Conv(_Layer):
    """A convolution as one matrix product over all its patches (im2col).

    The variables keep their (B, C, H, W) shapes; the two flags say what their memory holds.
    """

    def __init__(self, node: Tensor, channels_last_in: bool, channels_last_out: bool) -> None:
        super().__init__(node)
        self.activation = "relu" if node.attrs["relu"] else None
        self.channels_last_in = channels_last_in
        self.channels_last_out = channels_last_out
        self.stride, self.padding = node.attrs["stride"], node.attrs["padding"]
        batch, channels, height, width = node.inputs[0].shape
        top, left = self.padding
        self.image_shape = (batch, height + 2 * top, width + 2 * left, channels)
        self.interior = np.s_[:, top : top + height, left : left + width]
        self.image = np.zeros(self.image_shape, np.float32)
        self.patches = np.empty(
            (batch, *node.shape[2:], *node.inputs[1].shape[2:], channels), np.float32
        )
        self.rows = self.patches.reshape(math.prod(self.patches.shape[:3]), -1)
        self.result = np.empty((len(self.rows), node.shape[1]), np.float32)

    def forward_impl(self, inputs: Sequence[nn.Variable], outputs: Sequence[nn.Variable]) -> None:
        x, weight, bias = (view(variable.data) for variable in inputs)
        image = _as_channels_last(x, self.channels_last_in)
        if any(self.padding) or not self.channels_last_in:
            _copy_images(self.image[self.interior], image)
            image = self.image
        self.patches[...] = self.windows(image)
        y = _as_channels_last(view(outputs[0].data, write_only=True), self.channels_last_out)
        if self.channels_last_out:
            self.result = y.reshape(self.result.shape)
        _affine(self.rows, _kernel_rows(weight).T, bias, self.activation, self.result)
        if not self.channels_last_out:
            y[...] = self.result.reshape(y.shape)

    def backward_impl(
        self,
        inputs: Sequence[nn.Variable],
        outputs: Sequence[nn.Variable],
        wanted: Sequence[bool],
        accumulate: Sequence[bool],
    ) -> None:
        gradient = _as_channels_last(view(outputs[0].grad), self.channels_last_out)
        gradient = _before_activation(
            gradient.reshape(self.result.shape), self.activation, self.result
        )

        def store(i: int, value: Array, channels_last: bool = False) -> None:
            target = view(inputs[i].grad, write_only=not accumulate[i])
            if target.ndim == 4:
                target = _as_channels_last(target, channels_last)
            value = value.reshape(target.shape)
            target[...] = target + value if accumulate[i] else value

        if wanted[0]:
            store(0, self.image_gradient(gradient, view(inputs[1].data)), self.channels_last_in)
        if wanted[1]:
            store(1, gradient.T @ self.rows)
        if wanted[2]:
            store(2, _filled(gradient.shape[:1], 1) @ gradient)

    def windows(self, image: Array) -> Array:
        """Every patch of a channels-last image, as a (B, OH, OW, KH, KW, C) view."""
        batch, row, column, channel = image.strides
        strides = (batch, row * self.stride[0], column * self.stride[1], row, column, channel)
        return as_strided(image, self.patches.shape, strides)

    def image_gradient(self, gradient: Array, weight: Array) -> Array:
        patches = (gradient @ _kernel_rows(weight)).reshape(self.patches.shape)
        image = np.zeros(self.image_shape, np.float32)
        windows = self.windows(image)
        # Patches overlap, but blocks of them no larger than the stride do not.
        down, across = self.stride
        for i in range(0, weight.shape[2], down):
            for j in range(0, weight.shape[3], across):
                block = np.s_[:, :, :, i : i + down, j : j + across]
                windows[block] += patches[block]
        return image[self.interior]


class _ScaleChannels(_Layer):
    """Its inputs are x, a shift for each channel and, if there is one, a scale."""

    def forward_impl(self, inputs: Sequence[nn.Variable], outputs: Sequence[nn.Variable]) -> None:
        x, shift, *scale = (view(variable.data) for variable in inputs)
        y = view(outputs[0].data, write_only=True)
        np.add(np.multiply(x, scale[0], out=y) if scale else x, shift, out=y)

    def backward_impl(
        self,
        inputs: Sequence[nn.Variable],
        outputs: Sequence[nn.Variable],
        wanted: Sequence[bool],
        accumulate: Sequence[bool],
    ) -> None:
        def store(i: int, value: Array) -> None:
            target = view(inputs[i].grad, write_only=not accumulate[i])
            if accumulate[i]:
                target += value
            else:
                target[...] = value

        x, _, *scale = (view(variable.data) for variable in inputs)
        gradient = view(outputs[0].grad)
        others = (0, *range(2, x.ndim))
        if wanted[0]:
            store(0, gradient * scale[0] if scale else gradient)
        if wanted[1]:
            store(1, gradient.sum(others, keepdims=True))
        if scale and wanted[2]:
            store(2, (gradient * x).sum(others, keepdims=True))


def _as_channels_last(x: Array, already: bool) -> Array:
    batch, channels, height, width = x.shape
    return x.reshape(batch, height, width, channels) if already else x.transpose(0, 2, 3, 1)


def _copy_images(target: Array, source: Array) -> None:
    if source.shape[-1] > 8:
        target[...] = source
        return
    # NumPy's inner loop would run over the few channels; one plane at a time is much faster.
    for channel in range(source.shape[-1]):
        target[..., channel] = source[..., channel]


def _kernel_rows(weight: Array) -> Array:
    return weight.transpose(0, 2, 3, 1).reshape(len(weight), -1)


@functools.lru_cache(maxsize=64)
def _filled(shape: Shape, value: float) -> Array:
    return np.full(shape, value, np.float32)
