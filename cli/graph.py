"""Draw an algorithm's training graph with its shapes, as DOT text or as a picture."""

from collections.abc import Sequence
from pathlib import Path

from twinrl.backends import Tensor
from twinrl.backends.graph import Graph
from twinrl.backends.tensor import Parameter
from twinrl.cli.algorithm_argument import split_algorithm
from twinrl.common.core.extras import require_extra
from twinrl.errors import UsageError

require_extra("graphviz", "twinrl graph needs")
import graphviz  # noqa: E402

_TEXT, _PICTURES = (".dot", ".gv"), (".png", ".svg", ".pdf")
_COLOURS = {"input": "lightblue", "noise": "plum", "parameter": "khaki", "constant": "grey90"}


def main(argv: Sequence[str]) -> None:
    algorithm, parser, flags = split_algorithm("graph", __doc__, argv)
    parser.add_argument(
        "--output", type=Path, metavar="FILE", help=".dot, .png, .svg or .pdf [DOT on the terminal]"
    )
    settings = vars(parser.parse_args(flags))
    output = settings.pop("output")
    suffix = output.suffix.lower() if output else ".dot"
    if suffix not in _TEXT + _PICTURES:
        raise UsageError(f"--output must end in one of {', '.join(_TEXT + _PICTURES)}")
    drawing = graphviz.Digraph(algorithm.name, node_attr={"shape": "box", "fontname": "Helvetica"})
    for number, update in enumerate(algorithm(**settings).learner.updates.values()):
        _draw(drawing, update.graph, f"u{number}")
    if output is None:
        print(drawing.source, end="")
        return
    try:
        output.write_bytes(drawing.source.encode() if suffix in _TEXT else drawing.pipe(suffix[1:]))
    except graphviz.ExecutableNotFound:
        raise UsageError(
            "a picture needs Graphviz's `dot` program. Install graphviz, or write a .dot file."
        ) from None
    except OSError as error:
        raise UsageError(f"cannot write {output}: {error}") from error


def _draw(drawing: graphviz.Digraph, graph: Graph, prefix: str) -> None:
    ids = {node: f"{prefix}_{number}" for number, node in enumerate(graph.nodes)}
    for node, name in ids.items():
        label = f"{graphviz.escape(_title(node))}\\n{node.dtype} {node.shape}"
        drawing.node(name, label, style="filled", fillcolor=_COLOURS.get(node.op, "white"))
        drawing.edges((ids[source], name) for source in node.inputs)
    for name, node in graph.outputs.items():
        drawing.node(f"{prefix}_{name}", name, shape="ellipse", style="filled", fillcolor="salmon")
        drawing.edge(ids[node], f"{prefix}_{name}")


def _title(node: Tensor) -> str:
    if isinstance(node, Parameter):
        return node.name
    if node.op.endswith("_scalar"):
        return f"{node.op.removesuffix('_scalar')} {node.attrs['value']:g}"
    if "scale" in node.attrs:
        return f"{node.op}, times {node.attrs['scale']:g}"
    return str(node.attrs.get("name", node.op)) + (" + relu" if node.attrs.get("relu") else "")
