"""A portable graph as an .nnb file, which nnabla's C runtime runs on one observation at a time."""

import functools
import tempfile
from collections import OrderedDict
from contextlib import redirect_stdout
from pathlib import Path

import nnabla as nn
from nnabla.utils import converter
from nnabla.utils.converter.nnabla import NnpImporter
from nnabla.utils.converter.nnablart import NnbExporter

from twinrl.backends.graph import Graph
from twinrl.backends.nnabla import lowering, nnb_lowering
from twinrl.backends.nnabla.export import describe, save
from twinrl.backends.nnabla.memory import CPU
from twinrl.backends.tensor import Tensor, constant
from twinrl.errors import UsageError

#: The highest that the runtime accepts. Left alone, the converter writes 45.
API_LEVEL = 44

# The converter would dump its fixed table of functions to YAML and parse it again for each file,
# which is nine tenths of a small export.
converter.get_function_info = functools.cache(converter.get_function_info)


def write_nnb(graph: Graph, path: Path) -> None:
    graph = _prepared(graph)
    steps = [node for node in graph.nodes if node.inputs]
    lacking = sorted({node.op for node in steps} - nnb_lowering.LOWERINGS.keys())
    if lacking:
        raise UsageError(
            f"this network uses {' and '.join(lacking)}, which nnabla's C runtime lacks, so it "
            "cannot be exported to nnb; choose the nnp or torch format"
        )
    # No size is left free. The converter would write 1 for it, even where a reshape has folded
    # another axis into the batch, and the runtime crashes on shapes that do not agree.
    contents = describe(graph, 1, {node: nnb_lowering.LOWERINGS[node.op] for node in steps})
    with (
        tempfile.TemporaryDirectory() as folder,
        nn.parameter_scope("", OrderedDict()),
        redirect_stdout(None),  # the converter narrates its work
    ):
        nnp = Path(folder, "policy.nnp")
        save(contents, nnp)
        imported = NnpImporter(str(nnp), expand_network=True).execute()
        exporter = NnbExporter(imported, batch_size=1, api_level=API_LEVEL)
        exporter.execute(str(path), None, None, ["FLOAT32"])


def _prepared(graph: Graph) -> Graph:
    outputs = _with_own_dense_weights(_fold_constants(graph)).outputs
    prepared = Graph({name: _computed(node) for name, node in outputs.items()})
    # The runtime knows its inputs by their order alone.
    prepared.feeds = graph.feeds
    return prepared


def _computed(node: Tensor) -> Tensor:
    """The runtime gives an output its memory only if a function writes it."""
    if node.op in ("input", "constant", "stop_gradient", "to_float"):
        return Tensor("reshape", [node], node.shape, node.dtype)
    return node


def _fold_constants(graph: Graph) -> Graph:
    """Compute now, with all of nnabla's functions, whatever does not depend on the input."""

    def fold(_: Tensor, node: Tensor) -> Tensor:
        if not node.inputs or any(x.op != "constant" for x in node.inputs):
            return node
        given = [nn.Variable.from_numpy_array(x.attrs["value"]) for x in node.inputs]
        with nn.context_scope(CPU), nn.auto_forward():
            return constant(lowering.LOWERINGS[node.op](node, *given).d)

    return graph.rewrite(fold)


def _with_own_dense_weights(graph: Graph) -> Graph:
    """The converter transposes a dense layer's weight in place, whatever else reads it."""
    copies: dict[Tensor, Tensor] = {}

    def separate(_: Tensor, node: Tensor) -> Tensor:
        if node.op not in ("dense", "matmul") or node.inputs[1].op != "constant":
            return node
        x, weight, *bias = node.inputs
        if weight not in copies:
            copies[weight] = constant(weight.attrs["value"])
        return Tensor(node.op, [x, copies[weight], *bias], node.shape, node.dtype, **node.attrs)

    return graph.rewrite(separate)
