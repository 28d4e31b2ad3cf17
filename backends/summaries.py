"""Outputs of an update that are reduced to one number on the host."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from twinrl.backends.graph import Traceable
from twinrl.backends.tensor import Tensor

#: Starts the names of the graph's outputs that the parity check passes over.
UNCOMPARED = "(only logged) "


class Summary(NamedTuple):
    """`reduce(*values of tensors)`.

    If the loss has those tensors already, its graph gains no node. Parity then compares the
    tensors, and not a number that may be a count or next to 0.
    """

    reduce: Callable[..., float]
    tensors: Sequence[Tensor]
    compared: bool = True


class Summaries:
    """Stands between a function that may return summaries and a graph, which has only tensors."""

    def __init__(self, function: Traceable) -> None:
        self._function = function
        #: The outputs that were added for summaries. A tensor comes back once, however many use it.
        self._added: dict[Tensor, str] = {}
        self._reducers: list[tuple[str, Callable[..., float], list[str]]] = []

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
                keys = [
                    self._added.setdefault(tensor, f"{prefix}{name}[{place}]")
                    for place, tensor in enumerate(summary.tensors)
                ]
                self._reducers.append((name, summary.reduce, keys))
        return outputs | {key: tensor for tensor, key in self._added.items()}

    def reduce(self, outputs: dict[str, Any]) -> None:
        """Replace the added outputs by the summaries."""
        for name, reduce, keys in self._reducers:
            outputs[name] = reduce(*map(outputs.get, keys))
        for key in self._added.values():
            del outputs[key]
