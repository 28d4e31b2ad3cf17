"""What the functions that run on NumPy inside nnabla's static graph share."""

import functools
from collections.abc import Sequence

import nnabla as nn
import numpy as np
from nnabla.function import PythonFunction

from twinrl.backends.nnabla.memory import CPU, view
from twinrl.backends.tensor import Array, Shape, Tensor

#: For an elementwise function on fewer elements, a call into Python costs more than it saves.
MIN_ELEMENTS = 1024

# A stock function may move its output. These nodes' floats are ours, and stay where they are.
_FIXED_OPS = ("parameter", "constant", "input", "noise", "stack", "conv2d", "product")


class Layer(PythonFunction):  # type: ignore[misc]
    def __init__(self, node: Tensor) -> None:
        super().__init__(CPU)
        self.node = node
        #: The inputs' data, and then the output's.
        self.values: list[Array] = []
        self._movable = [i for i, x in enumerate(node.inputs) if x.op not in _FIXED_OPS]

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

    def forward_impl(self, inputs: Sequence[nn.Variable], outputs: Sequence[nn.Variable]) -> None:
        if not self.values:
            self.values = [view(variable.data) for variable in (*inputs, *outputs)]
        for i in self._movable:
            self.values[i] = view(inputs[i].data)
        self.compute(*self.values)

    def compute(self, *values: Array) -> None:
        """Write the last of `values` from the others."""
        raise NotImplementedError


def store(gradient: nn.NdArray, value: Array, accumulate: bool) -> None:
    target = view(gradient, write_only=not accumulate)
    if accumulate:
        target += value.reshape(target.shape)
    else:
        target[...] = value.reshape(target.shape)


def activate(x: Array, activation: str | None) -> None:
    if activation == "relu":
        # NumPy vectorises this against an array of zeros, but not against a scalar.
        np.maximum(x, filled(x.shape, 0), out=x)
    elif activation == "tanh":
        np.tanh(x, x)
    elif activation == "sigmoid":
        np.exp(-x, x)
        x += 1
        np.reciprocal(x, x)


def before_activation(gradient: Array, activation: str | None, output: Array) -> Array:
    if activation is None:
        return gradient
    slope: Array
    if activation == "relu":
        slope = output > 0
    elif activation == "tanh":
        slope = 1 - output * output
    else:
        slope = output * (1 - output)
    result: Array = gradient * slope
    return result


@functools.lru_cache(maxsize=64)
def filled(shape: Shape, value: float) -> Array:
    return np.full(shape, value, np.float32)
