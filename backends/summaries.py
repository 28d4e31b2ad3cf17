"""Outputs of an update that are reduced to one number on the host, when that is asked for."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from twinrl.backends.graph import Traceable
from twinrl.backends.tensor import Array, Tensor

#: Starts the names of the graph's outputs that the parity check passes over.
UNCOMPARED = "(only logged) "


class Summary(NamedTuple):
    """`reduce(*values of tensors)`, which is a mean over the first axis. None is a scalar.

    If the loss has those tensors already, its graph gains no node. Parity then compares the
    tensors, and not a number that may be a count or next to 0.
    """

    reduce: Callable[..., float]
    tensors: Sequence[Tensor]
    compared: bool = True


class Summaries:
    """Stands between a function that may return summaries and a graph, which has only tensors."""

    def __init__(self, function: Traceable) -> None:
        #: The values of their tensors in the last step.
        self.latest: list[Array] = []
        self._function = function
        #: The outputs that were added for summaries. A tensor comes back once, however many use it.
        self._added: dict[Tensor, str] = {}
        self._reducers: dict[str, tuple[Callable[..., float], list[int]]] = {}

    def tensors(self, /, **inputs: Tensor) -> Any:
        """What to trace. The added outputs go last, so the loss's nodes keep their order."""
        result: Any = self._function(**inputs)
        if not isinstance(result, Mapping):
            return result
        outputs = dict(result)
        for name, summary in result.items():
            if isinstance(summary, Summary):
                del outputs[name]
                prefix = "" if summary.compared else UNCOMPARED
                for number, tensor in enumerate(summary.tensors):
                    self._added.setdefault(tensor, f"{prefix}{name}[{number}]")
                places = {tensor: place for place, tensor in enumerate(self._added)}
                self._reducers[name] = summary.reduce, [places[x] for x in summary.tensors]
        return outputs | {key: tensor for tensor, key in self._added.items()}

    def take_from(self, outputs: dict[str, Array]) -> None:
        self.latest = [*map(outputs.pop, self._added.values())]

    def reduce(self, steps: Sequence[list[Array]] = ()) -> dict[str, float]:
        """Each summary of the last step, or its mean over `steps`: earlier values of `latest`."""
        arrays = steps[0] if steps else self.latest
        if len(steps) > 1:
            arrays = [np.concatenate(own) for own in zip(*steps, strict=True)]
        return {
            name: reduce(*[arrays[place] for place in places])
            for name, (reduce, places) in self._reducers.items()
        }
