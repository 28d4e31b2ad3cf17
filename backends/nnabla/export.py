"""A portable graph as nnabla's own files, built from stock functions alone."""

import tempfile
from collections import Counter, OrderedDict
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import nnabla as nn
import nnabla.functions as F
from nnabla.utils.converter.nnabla import NnpImporter
from nnabla.utils.converter.nnablart import NnbExporter
from nnabla.utils.get_file_handle import FileHandlerContext, get_default_file_savers, save_files
from nnabla.utils.save import create_proto

from twinrl.backends.export.portable import FREE
from twinrl.backends.graph import Graph
from twinrl.backends.nnabla.lowering import LOWERINGS, Lowering, to_variables
from twinrl.backends.nnabla.memory import CPU
from twinrl.backends.tensor import Tensor
from twinrl.errors import UsageError


def write_nnp(graph: Graph, path: Path) -> None:
    # nnabla's own way to free the batch size fails where a reshape folds it into another axis.
    # So the network is described at two sizes, and each size that differs becomes -1.
    context = FileHandlerContext()
    other, _ = _describe(graph, batch_size=2)
    context.proto, context.parameters = _describe(graph, batch_size=1)
    for ours, theirs in zip(_shapes(context.proto), _shapes(other), strict=True):
        ours[:] = [a if a == b else FREE for a, b in zip(ours, theirs, strict=True)]
    with path.open("wb") as file:
        save_files(context, get_default_file_savers(), file, ".nnp")


def _describe(graph: Graph, batch_size: int) -> tuple[Any, dict[str, nn.Variable]]:
    # nnabla's files have no place for an input that no function reads.
    used = graph.uses()
    feeds = {x: nn.Variable((batch_size, *x.shape[1:])) for x in graph.feeds if x in used}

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

    overrides: dict[Tensor, Lowering] = {node: where for node in graph.nodes if node.op == "where"}
    overrides |= {node: reshape for node in graph.nodes if node.op == "reshape" and node.shape}
    # A constant that is not in the current scope would silently be saved as an input.
    with nn.parameter_scope("", OrderedDict()), nn.context_scope(CPU):
        variables = to_variables(graph, feeds, overrides)
        for number, node in enumerate(graph.nodes):
            if node.op == "constant":
                name = node.attrs.get("name", f"constant_{number}")
                nn.parameter.set_parameter(_ascii(name), variables[node])
        inputs = {_ascii(feed.attrs["name"]): variable for feed, variable in feeds.items()}
        outputs = {name: variables[node] for name, node in graph.outputs.items()}
        network = {"name": "policy", "batch_size": batch_size, "outputs": outputs, "names": inputs}
        executor = {"name": "policy", "network": "policy", "data": [*inputs], "output": [*outputs]}
        contents = {"networks": [network], "executors": [executor]}
        return create_proto(contents, variable_batch_size=False), nn.get_parameters(grad_only=False)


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


def write_nnb(graph: Graph, path: Path) -> None:
    # The converter transposes a dense layer's stored weight in place, whatever else reads it.
    as_weight = Counter(node.inputs[1] for node in graph.nodes if node.op == "dense")
    uses = graph.uses()
    if any(weight.op != "constant" or uses[weight] > count for weight, count in as_weight.items()):
        raise UsageError(
            "nnb cannot hold a dense layer whose weight is computed, or is also used in another "
            "way; choose another format"
        )
    with (
        tempfile.TemporaryDirectory() as folder,
        nn.parameter_scope("", OrderedDict()),
        redirect_stdout(None),  # the converter narrates its work
    ):
        nnp = Path(folder, "policy.nnp")
        write_nnp(graph, nnp)
        exporter = NnbExporter(NnpImporter(str(nnp), expand_network=True).execute(), batch_size=1)
        exporter.execute(str(path), None, None, ["FLOAT32"])
