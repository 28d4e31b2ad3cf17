"""A traced computation, simplified once here for every backend."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from twinrl.backends.mode import TracingMode, using
from twinrl.backends.tensor import Parameter, Spec, Tensor, constant, fail
from twinrl.errors import UsageError

Traceable: TypeAlias = Callable[..., Tensor | Mapping[str, Tensor]]

#: The name given to the result of a function that returns a bare tensor.
ONLY_OUTPUT = "output"


class Graph:
    """The nodes that named outputs depend on, each after its inputs."""

    def __init__(
        self, outputs: Mapping[str, Tensor], assigned: Mapping[str, Parameter] | None = None
    ) -> None:
        self.outputs = dict(outputs)
        #: The outputs that are new values of buffers, each with its buffer.
        self.assigned = dict(assigned or {})
        self.nodes = _in_order(list(outputs.values()))
        #: The leaves that a call must supply, in the order that programs take them.
        self.feeds = [node for node in self.nodes if node.op in ("input", "noise")]
        self.parameters = [node for node in self.nodes if isinstance(node, Parameter)]

    def uses(self) -> Counter[Tensor]:
        """How often each node is read, by other nodes or as an output."""
        return Counter([*(x for node in self.nodes for x in node.inputs), *self.outputs.values()])

    @property
    def modules(self) -> list[Any]:
        """The torch modules that it calls as they are."""
        return [node.attrs["call"].network for node in self.nodes if node.op == "module"]

    def refuse_modules(self, what: str) -> None:
        for module in self.modules:
            raise UsageError(
                f"{module.name} is tied to torch, so it cannot be used with {what}. It was not "
                f"converted, since {module.tied_by}"
            )

    def outline(self) -> list[tuple[str, str, list[int]]]:
        """What is equal for two traces of one computation: each node's op, detail and inputs."""
        places = {node: place for place, node in enumerate(self.nodes)}
        return [
            (node.op, getattr(node, "name", repr(node.attrs)), [places[x] for x in node.inputs])
            for node in self.nodes
        ]

    def reached_by_gradient(self, output: str) -> set[Tensor]:
        reached = {self.outputs[output]}
        for node in reversed(self.nodes):
            if node in reached and passes_gradient(node):
                reached.update(node.inputs)
        return reached

    def rewrite(self, rule: Callable[[Tensor, Tensor], Tensor]) -> "Graph":
        """Replace each node by `rule(node, its copy over already rewritten inputs)`."""
        new: dict[Tensor, Tensor] = {}
        for node in self.nodes:
            inputs = [new[x] for x in node.inputs]
            copy = Tensor(node.op, inputs, node.shape, node.dtype, **node.attrs) if inputs else node
            new[node] = rule(node, copy)
        return Graph({name: new[node] for name, node in self.outputs.items()}, self.assigned)


def trace(
    function: Traceable,
    specs: Mapping[str, Spec],
    batch_size: int = 1,
    trained: Collection[object] = (),
) -> Graph:
    """Run `function` once on symbolic keyword arguments.

    The `trained` networks are in training mode. Without any, nothing is assigned to buffers.
    """
    inputs = {
        name: Tensor("input", [], spec.resolve(batch_size), spec.dtype, name=name)
        for name, spec in specs.items()
    }
    with using(TracingMode(trained)) as mode:
        result = function(**inputs)
    outputs = result if isinstance(result, Mapping) else {ONLY_OUTPUT: result}
    if not outputs or not all(isinstance(output, Tensor) for output in outputs.values()):
        fail(f"a compiled function returns a tensor or a dict of tensors, not {result!r}")
    graph = _with_assignments(outputs, mode.assignments if trained else {})
    return _fuse(_share_subexpressions(graph))


def _with_assignments(
    outputs: Mapping[str, Tensor], assignments: Mapping[Parameter, Sequence[Tensor]]
) -> Graph:
    outputs, assigned = dict(outputs), {}
    for buffer, values in assignments.items():
        name = buffer.name
        # Nothing stops two networks from having one name.
        while name in outputs:
            name += "'"
        outputs[name] = Tensor("mean_of_distinct", values, buffer.shape, "float32")
        assigned[name] = buffer
    return Graph(outputs, assigned)


def passes_gradient(node: Tensor) -> bool:
    return node.dtype == "float32" and node.op not in ("stop_gradient", "clamp")


def _in_order(outputs: Sequence[Tensor]) -> list[Tensor]:
    # Iterative, since an unrolled graph can be deeper than Python's recursion limit.
    done: dict[Tensor, None] = {}
    stack = list(reversed(outputs))
    while stack:
        waiting = [x for x in stack[-1].inputs if x not in done]
        if waiting:
            stack.extend(reversed(waiting))
        else:
            done[stack.pop()] = None
    return list(done)


def _share_subexpressions(graph: Graph) -> Graph:
    """Compute equal expressions once, and expand constants now instead of at every call.

    Two kinds of node wait for this step, which shows whether calls of a network had equal inputs.
    """
    seen: dict[Hashable, Tensor] = {}

    def share(_: Tensor, node: Tensor) -> Tensor:
        if node.op == "mean_of_distinct":
            first, *others = dict.fromkeys(node.inputs)
            return sum(others, first) / (1 + len(others)) if others else first
        if node.op == "noise_for_input":
            noise = Tensor("noise", [], node.shape, node.dtype, draw=node.attrs["draw"])
            return seen.setdefault((node.attrs["site"], node.inputs), noise)
        if node.op in ("reshape", "broadcast") and node.inputs[0].op == "constant":
            expand = np.reshape if node.op == "reshape" else np.broadcast_to
            node = constant(expand(node.inputs[0].attrs["value"], node.shape))
        if node.op == "constant":
            return seen.setdefault((node.shape, node.attrs["value"].tobytes()), node)
        if node.inputs:
            return seen.setdefault((node.op, node.inputs, node.shape, *node.attrs.items()), node)
        return node

    return graph.rewrite(share)


def _fuse(graph: Graph) -> Graph:
    """Fold a ReLU into its layer, and a scaling into its cast, so that both can work in place."""
    uses = graph.uses()

    def fuse(original: Tensor, node: Tensor) -> Tensor:
        if not node.inputs or uses[original.inputs[0]] > 1:
            return node
        source = node.inputs[0]
        if node.op == "relu" and "relu" in source.attrs:
            attrs = source.attrs | {"relu": True}
        elif node.op == "multiply_scalar" and source.op == "to_float" and not source.attrs:
            attrs = {"scale": node.attrs["value"]}
        else:
            return node
        return Tensor(source.op, source.inputs, source.shape, source.dtype, **attrs)

    return graph.rewrite(fuse)
