"""A portable graph as nnabla's .nnp file, built from stock functions alone."""

from collections import OrderedDict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import nnabla as nn
import nnabla.functions as F
from nnabla.utils.get_file_handle import FileHandlerContext, get_default_file_savers, save_files
from nnabla.utils.save import create_proto

from twinrl.backends.export.portable import FREE
from twinrl.backends.graph import Graph
from twinrl.backends.nnabla.lowering import LOWERINGS, Lowering, to_variables
from twinrl.backends.nnabla.memory import CPU
from twinrl.backends.tensor import Tensor


def write_nnp(graph: Graph, path: Path) -> None:
    # nnabla's own way to free the batch size fails where a reshape folds it into another axis.
    # So the network is described at two sizes, and each size that differs becomes -1.
    other, contents = (describe(graph, size, _keeping_batch_free(graph, size)) for size in (2, 1))
    for ours, theirs in zip(_shapes(contents.proto), _shapes(other.proto), strict=True):
        ours[:] = [a if a == b else FREE for a, b in zip(ours, theirs, strict=True)]
    save(contents, path)


def save(contents: FileHandlerContext, path: Path) -> None:
    with path.open("wb") as file:
        save_files(contents, get_default_file_savers(), file, ".nnp")


def describe(
    graph: Graph, batch_size: int, overrides: Mapping[Tensor, Lowering]
) -> FileHandlerContext:
    """The contents of an .nnp file for one batch size."""
    # nnabla's files have no place for an input that no function reads.
    used = graph.uses()
    feeds = {x: nn.Variable((batch_size, *x.shape[1:])) for x in graph.feeds if x in used}
    with nn.parameter_scope("", OrderedDict()), nn.context_scope(CPU):
        variables = to_variables(graph, feeds, overrides)
        inputs = {_ascii(feed.attrs["name"]): variable for feed, variable in feeds.items()}
        # The loader takes for outputs only what no function reads, so any other is copied.
        outputs = {
            name: variables[node] + 0 if used[node] > 1 else variables[node]
            for name, node in graph.outputs.items()
        }
        names = {
            variables[node]: node.attrs.get("name", f"constant_{number}")
            for number, node in enumerate(graph.nodes)
            if node.op == "constant"
        }
        # A constant that is not in the current scope would silently be saved as an input.
        for number, leaf in enumerate(_leaves(outputs)):
            if leaf not in inputs.values():
                nn.parameter.set_parameter(_ascii(names.get(leaf, f"helper_{number}")), leaf)
        network = {"name": "policy", "batch_size": batch_size, "outputs": outputs, "names": inputs}
        executor = {"name": "policy", "network": "policy", "data": [*inputs], "output": [*outputs]}
        contents = FileHandlerContext()
        contents.proto = create_proto(
            {"networks": [network], "executors": [executor]}, variable_batch_size=False
        )
        contents.parameters = nn.get_parameters(grad_only=False)
        return contents


def _leaves(outputs: Mapping[str, nn.Variable]) -> list[nn.Variable]:
    """The variables that no function computes. A lowering may have made some of them."""
    read: list[nn.Variable] = []
    F.sink(*outputs.values()).visit(lambda function: read.extend(function.inputs))
    return [x for x in dict.fromkeys(read) if x.parent is None]


def _keeping_batch_free(graph: Graph, batch_size: int) -> dict[Tensor, Lowering]:
    def reshape(node: Tensor, x: nn.Variable) -> nn.Variable:
        y = LOWERINGS["reshape"](node, x)
        if node.shape[0] != FREE or y.shape[0] == batch_size:
            return y
        # The loader takes a leading -1 for the batch size itself, but infers one elsewhere.
        return F.sum(F.reshape(x, (1, *node.shape), inplace=False), axis=0)

    def where(node: Tensor, *xs: nn.Variable) -> nn.Variable:
        # It does not broadcast, so a constant is spread over the batch by adding zeros to it.
        batched = [x for x, given in zip(xs, node.inputs, strict=True) if FREE in given.shape]
        if 0 < len(batched) < len(xs):
            zeros = F.less(batched[0], batched[0])
            xs = tuple(x if any(x is y for y in batched) else x + zeros for x in xs)
        return F.where(*xs)

    def matmul(node: Tensor, a: nn.Variable, b: nn.Variable) -> nn.Variable:
        # Without the usual reshapes, whose leading -1 is not the batch size.
        return F.affine(a, b) if node.ndim == 2 else F.batch_matmul(a, b)

    own: dict[str, Lowering] = {"where": where, "matmul": matmul}
    overrides = {node: own[node.op] for node in graph.nodes if node.op in own}
    overrides |= {node: reshape for node in graph.nodes if node.op == "reshape" and node.shape}
    return overrides


def _ascii(name: str) -> str:
    """nnabla cannot load a file with any other names."""
    return name.encode("ascii", "backslashreplace").decode()


def _shapes(proto: Any) -> Iterator[Any]:
    (network,) = proto.network
    for variable in network.variable:
        yield variable.shape.dim
    for function in network.function:
        if function.type in ("Reshape", "Broadcast"):
            yield getattr(function, f"{function.type.lower()}_param").shape.dim
