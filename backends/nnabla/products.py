"""Large elementwise products on NumPy, with the slices and activations that feed them.

Recurrent cells are made of these, and nnabla's own take about 12 ns for each element.
"""

from collections.abc import Sequence
from typing import NamedTuple

import nnabla as nn
import numpy as np

from twinrl.backends.graph import Graph
from twinrl.backends.nnabla.layer import MIN_ELEMENTS, Layer, activate, before_activation
from twinrl.backends.nnabla.memory import view
from twinrl.backends.tensor import Array, Tensor


class _Factor(NamedTuple):
    """How a factor comes from an input."""

    part: tuple[slice, ...]
    activation: str | None


def fuse_products(graph: Graph) -> Graph:
    uses = graph.uses()

    def unwrap(original: Tensor, node: Tensor) -> tuple[Tensor, _Factor]:
        part, activation = [slice(None)] * node.ndim, None
        if node.op in ("sigmoid", "tanh") and uses[original] == 1:
            activation, (node,) = node.op, node.inputs
        if node.op == "slice":
            axis, start = node.attrs["axis"], node.attrs["start"]
            part[axis] = slice(start, start + node.shape[axis])
            (node,) = node.inputs
        return node, _Factor(tuple(part), activation)

    def fuse(original: Tensor, node: Tensor) -> Tensor:
        if node.op != "multiply" or node.size < MIN_ELEMENTS:
            return node
        if any(x.shape != node.shape for x in node.inputs):
            return node
        inputs, factors = zip(*map(unwrap, original.inputs, node.inputs), strict=True)
        return Tensor("product", inputs, node.shape, node.dtype, factors=factors)

    return graph.rewrite(fuse)


class Product(Layer):
    def __init__(self, node: Tensor) -> None:
        super().__init__(node)
        self.factors: Sequence[_Factor] = node.attrs["factors"]
        self.operands: list[Array] = []

    def compute(self, *values: Array) -> None:
        *inputs, y = values
        self.operands = []
        for x, (part, activation) in zip(inputs, self.factors, strict=True):
            operand = x[part].copy() if activation else x[part]
            activate(operand, activation)
            self.operands.append(operand)
        np.multiply(self.operands[0], self.operands[1], y)

    def backward_impl(
        self,
        inputs: Sequence[nn.Variable],
        outputs: Sequence[nn.Variable],
        wanted: Sequence[bool],
        accumulate: Sequence[bool],
    ) -> None:
        gradient = view(outputs[0].grad)
        for i, (part, activation) in enumerate(self.factors):
            if wanted[i]:
                own, other = self.operands[i], self.operands[1 - i]
                if not accumulate[i]:
                    view(inputs[i].grad, write_only=True).fill(0)
                view(inputs[i].grad)[part] += before_activation(gradient * other, activation, own)
