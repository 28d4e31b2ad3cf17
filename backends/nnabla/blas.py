"""Dense and convolution layers on NumPy's BLAS, as functions inside nnabla's static graph.

nnabla's own CPU kernels use one thread and are several times slower on large layers.
"""

import math
from collections.abc import Sequence

import nnabla as nn
import numpy as np
from nnabla.function import PythonFunction
from numpy.lib.stride_tricks import as_strided

from twinrl.backends.graph import Graph
from twinrl.backends.nnabla.lowering import Lowering
from twinrl.backends.nnabla.memory import CPU, view
from twinrl.backends.tensor import Array, Tensor

#: Below this many multiplications, calling into Python costs more than BLAS saves.
MIN_WORK = 2**20


def blas_lowerings(graph: Graph, min_work: int) -> dict[Tensor, Lowering]:
    """Return lowerings for the layers of `graph` that are large enough to gain from BLAS."""
    layers = {
        node
        for node in graph.nodes
        if node.op in ("dense", "conv2d")
        and node.size * node.inputs[1].size // node.inputs[2].size >= min_work
    }
    convs = {node for node in layers if node.op == "conv2d"}
    # Images that only pass from one of these convolutions to another stay channels last.
    channels_last = convs - set(graph.outputs.values())
    for node in graph.nodes:
        channels_last -= set(node.inputs[1:] if node in convs else node.inputs)

    def lower(node: Tensor, *inputs: nn.Variable) -> nn.Variable:
        if node in convs:
            return _Conv(node, node.inputs[0] in channels_last, node in channels_last)(*inputs)
        return _Dense(node)(*inputs)

    return dict.fromkeys(layers, lower)


class _Layer(PythonFunction):  # type: ignore[misc]
    """`relu?(rows @ weight + bias)`. Subclasses say how their tensors become matrices."""

    def __init__(self, node: Tensor) -> None:
        super().__init__(CPU)
        self.node = node
        self._zeros = np.zeros(node.size // node.shape[0], np.float32)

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

    def affine(self, rows: Array, weight: Array, bias: Array, out: Array) -> None:
        np.matmul(rows, weight, out=out)
        out += bias
        if self.node.attrs["relu"]:
            # NumPy vectorises this against a long row of zeros, but not against a scalar.
            samples = out.reshape(-1, len(self._zeros))
            np.maximum(samples, self._zeros, out=samples)

    def before_activation(self, gradient: Array, output: Array) -> Array:
        return gradient * (output > 0) if self.node.attrs["relu"] else gradient


class _Dense(_Layer):
    def forward_impl(self, inputs: Sequence[nn.Variable], outputs: Sequence[nn.Variable]) -> None:
        x, weight, bias = (view(variable.data) for variable in inputs)
        self.affine(x, weight, bias, view(outputs[0].data, write_only=True))

    def backward_impl(
        self,
        inputs: Sequence[nn.Variable],
        outputs: Sequence[nn.Variable],
        wanted: Sequence[bool],
        accumulate: Sequence[bool],
    ) -> None:
        x, weight = view(inputs[0].data), view(inputs[1].data)
        gradient = self.before_activation(view(outputs[0].grad), view(outputs[0].data))
        factors = [(gradient, weight.T), (x.T, gradient), (_ones(len(x)), gradient)]
        for variable, (a, b), want, add in zip(inputs, factors, wanted, accumulate, strict=True):
            if want and add:
                view(variable.grad)[...] += a @ b
            elif want:
                np.matmul(a, b, out=view(variable.grad, write_only=True))


class _Conv(_Layer):
    """A convolution as one matrix product over all its patches (im2col).

    The variables keep their (B, C, H, W) shapes; the two flags say what their memory holds.
    """

    def __init__(self, node: Tensor, channels_last_in: bool, channels_last_out: bool) -> None:
        super().__init__(node)
        self.channels_last_in = channels_last_in
        self.channels_last_out = channels_last_out
        self.stride, self.padding = node.attrs["stride"], node.attrs["padding"]
        batch, channels, height, width = node.inputs[0].shape
        self.image_shape = (batch, height + 2 * self.padding, width + 2 * self.padding, channels)
        self.interior = np.s_[
            :, self.padding : self.padding + height, self.padding : self.padding + width
        ]
        self.image = np.zeros(self.image_shape, np.float32)
        self.patches = np.empty(
            (batch, *node.shape[2:], *node.inputs[1].shape[2:], channels), np.float32
        )
        self.rows = self.patches.reshape(math.prod(self.patches.shape[:3]), -1)
        self.result = np.empty((len(self.rows), node.shape[1]), np.float32)

    def forward_impl(self, inputs: Sequence[nn.Variable], outputs: Sequence[nn.Variable]) -> None:
        x, weight, bias = (view(variable.data) for variable in inputs)
        image = _as_channels_last(x, self.channels_last_in)
        if self.padding or not self.channels_last_in:
            _copy_images(self.image[self.interior], image)
            image = self.image
        self.patches[...] = self.windows(image)
        y = _as_channels_last(view(outputs[0].data, write_only=True), self.channels_last_out)
        if self.channels_last_out:
            self.result = y.reshape(self.result.shape)
        self.affine(self.rows, _kernel_rows(weight).T, bias, self.result)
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
        gradient = self.before_activation(gradient.reshape(self.result.shape), self.result)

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
            store(2, _ones(len(gradient)) @ gradient)

    def windows(self, image: Array) -> Array:
        """Every patch of a channels-last image, as a (B, OH, OW, KH, KW, C) view."""
        batch, row, column, channel = image.strides
        strides = (batch, row * self.stride, column * self.stride, row, column, channel)
        return as_strided(image, self.patches.shape, strides)

    def image_gradient(self, gradient: Array, weight: Array) -> Array:
        patches = (gradient @ _kernel_rows(weight)).reshape(self.patches.shape)
        image = np.zeros(self.image_shape, np.float32)
        windows = self.windows(image)
        # Patches overlap, but blocks of them no larger than the stride do not.
        for i in range(0, weight.shape[2], self.stride):
            for j in range(0, weight.shape[3], self.stride):
                block = np.s_[:, :, :, i : i + self.stride, j : j + self.stride]
                windows[block] += patches[block]
        return image[self.interior]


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


def _ones(size: int) -> Array:
    return np.ones(size, np.float32)
