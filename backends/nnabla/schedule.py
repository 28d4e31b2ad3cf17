"""Two ways to run a static graph: by nnabla's own walk, or in an order that is worked out once."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import nnabla as nn
import nnabla.functions as F
from nnabla.function import Function

from twinrl.backends.nnabla.layer import Layer
from twinrl.backends.nnabla.memory import view
from twinrl.backends.tensor import Tensor


class Walk:
    """`forward` and `backward` as nnabla has them, on any device."""

    def __init__(self, outputs: Sequence[nn.Variable], loss: nn.Variable | None) -> None:
        first, *others = outputs
        # nnabla cannot run a variable that no function computes.
        self._root = F.sink(first, *others) if others or first.parent is None else first
        self._loss = loss

    def run_forward(self) -> None:
        self._root.forward()

    def run_backward(self) -> None:
        assert self._loss is not None
        # From the loss, since a sink would send a gradient into every other output too.
        self._loss.backward()


class Schedule:
    """Calls the same functions of the same graph, from a list.

    nnabla sorts the graph again at every pass, asks each PythonFunction about every pair of its
    inputs, and enters a context to call it. For a small network that takes as long as the
    functions do.
    """

    def __init__(
        self,
        variables: Mapping[Tensor, nn.Variable],
        layers: Mapping[Tensor, Layer],
        loss: nn.Variable | None,
        zeroed: Iterable[nn.Variable],
    ) -> None:
        """`variables` come after their inputs. The gradients of `zeroed` are only added to."""
        functions = _functions(variables.values())
        ours = {variables[node].parent: layer for node, layer in layers.items()}
        self._loss = loss
        self._forward = [
            partial(ours[f].forward_impl if f in ours else f.forward, f.inputs, f.outputs)
            for f in functions
        ]
        self._backward = []
        started = {loss, *zeroed}
        for f in reversed(functions):
            if any(y.need_grad and y in started for y in f.outputs):
                # The first function to reach a gradient writes it, and the others add to it.
                adds = []
                for x in f.inputs:
                    adds.append(x in started)
                    started.add(x)
                if f in ours:
                    wanted = [x.need_grad for x in f.inputs]
                    call = partial(ours[f].backward_impl, f.inputs, f.outputs, wanted, adds)
                else:
                    call = partial(f.backward, f.inputs, f.outputs, adds)
                self._backward.append(call)

    def run_forward(self) -> None:
        for call in self._forward:
            call()

    def run_backward(self) -> None:
        assert self._loss is not None
        view(self._loss.grad, write_only=True)[...] = 1
        for call in self._backward:
            call()


def _functions(variables: Iterable[nn.Variable]) -> list[Function]:
    """Those that compute the variables, each after those that compute its inputs."""
    found: dict[Function, None] = {}

    def add(variable: nn.Variable) -> None:
        function = variable.parent
        if function is not None and function not in found:
            for x in function.inputs:
                add(x)
            found[function] = None

    for variable in variables:
        add(variable)
    return list(found)
