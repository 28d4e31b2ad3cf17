"""A graph with its weights built in, and a batch size that is left open."""

from collections.abc import Mapping

import numpy as np

from twinrl.backends.base import Backend
from twinrl.backends.graph import Graph, Traceable, trace
from twinrl.backends.tensor import Parameter, Spec, Tensor, constant
from twinrl.errors import UsageError

#: Stands in a shape for a size that grows with the batch.
FREE = -1

# Unusual sizes, so that no other axis has the same one by chance.
_SIZES = (101, 103)


def portable_graph(backend: Backend, function: Traceable, inputs: Mapping[str, Spec]) -> Graph:
    """Trace at two batch sizes; the axes that differ are the ones that follow the batch.

    Parameters become constants that keep their `name`. What does not depend on the input is kept
    for a batch of one, and broadcasts. The feeds are all of `inputs`, in order, used or not.
    """
    batched_inputs = {name: spec.batched() for name, spec in inputs.items()}
    graph, other = (trace(function, batched_inputs, size) for size in _SIZES)
    graph.refuse_modules("an export of its policy")
    if _operations(graph) != _operations(other):
        raise UsageError("this network changes with the batch size, so it cannot be exported")
    other_shapes = {a: b.shape for a, b in zip(graph.nodes, other.nodes, strict=True)}

    def open_batch(original: Tensor, node: Tensor) -> Tensor:
        if isinstance(node, Parameter):
            value = backend.read(node.storage)
            return Tensor("constant", [], node.shape, node.dtype, value=value, name=node.name)
        if node.op == "noise":
            raise UsageError("this network draws noise when it acts, so it cannot be exported")
        batched = node.op == "input" or any(FREE in x.shape for x in node.inputs)
        shape = tuple(
            size if size == other_size else FREE if batched else size // _SIZES[0]
            for size, other_size in zip(node.shape, other_shapes[original], strict=True)
        )
        if node.op == "constant":
            value = node.attrs["value"][tuple(map(slice, shape))]
            if not np.array_equal(np.resize(value, node.shape), node.attrs["value"]):
                raise UsageError(
                    "a constant of this network differs by sample; it cannot be exported"
                )
            return constant(value)
        parts = _all_batched(node) if node.op == "concatenate" and batched else node.inputs
        return Tensor(node.op, parts, shape, node.dtype, **node.attrs)

    portable = graph.rewrite(open_batch)
    used = {feed.attrs["name"]: feed for feed in portable.feeds}
    portable.feeds = [
        used.get(name, Tensor("input", [], spec.resolve(FREE), spec.dtype, name=name))
        for name, spec in batched_inputs.items()
    ]
    return portable


def _all_batched(joined: Tensor) -> list[Tensor]:
    """Joining does not broadcast, so what is kept for a batch of one has zeros added to it."""
    axis, whole = joined.attrs["axis"], next(x for x in joined.inputs if FREE in x.shape)

    def with_length(length: int) -> tuple[int, ...]:
        return (*whole.shape[:axis], length, *whole.shape[axis + 1 :])

    thin = with_length(1)
    first = Tensor("slice", [whole], thin, "float32", axis=axis, start=0)
    zeros = Tensor("to_float", [Tensor("less", [first, first], thin, "bool")], thin, "float32")
    return [
        x if FREE in x.shape else Tensor("add", [x, zeros], with_length(x.shape[axis]), "float32")
        for x in joined.inputs
    ]


def _operations(graph: Graph) -> list[tuple[str, str]]:
    return [
        (node.op, repr(node.attrs) if node.op.endswith("_scalar") else "") for node in graph.nodes
    ]
