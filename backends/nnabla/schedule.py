"""Two ways to run a static graph: by nnabla's own walk, or in an order that is worked out once."""

from collections.abc import Iterable, Sequence

import nnabla as nn
import nnabla.functions as F
from nnabla.function import Function

from twinrl.backends.nnabla.memory import view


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

    nnabla sorts the graph again at every pass, and asks each PythonFunction about every pair of
    its inputs. For a small network that takes as long as the functions do.
    """

    def __init__(
        self,
        variables: Iterable[nn.Variable],
        loss: nn.Variable | None,
        zeroed: Iterable[nn.Variable],
    ) -> None:
        """`variables` come after their inputs. The gradients of `zeroed` are only added to."""
        self._calls = [(f, f.inputs, f.outputs) for f in _functions(variables)]
        self._loss = loss
        self._backward_calls = []
        started = {loss, *zeroed}
        for function, inputs, outputs in reversed(self._calls):
            if any(y.need_grad and y in started for y in outputs):
                # The first function to reach a gradient writes it, and the others add to it.
                adds = []
                for x in inputs:
                    adds.append(x in started)
                    started.add(x)
                self._backward_calls.append((function, inputs, outputs, adds))

    def run_forward(self) -> None:
        for function, inputs, outputs in self._calls:
            function.forward(inputs, outputs)

    def run_backward(self) -> None:
        assert self._loss is not None
        view(self._loss.grad, write_only=True)[...] = 1
        for function, inputs, outputs, adds in self._backward_calls:
            function.backward(inputs, outputs, adds)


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
