"""Writes a policy, or its weights, for use without twinrl."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from twinrl.backends import Network, Spec
from twinrl.backends.export.portable import portable_graph
from twinrl.backends.graph import Traceable
from twinrl.backends.registry import GRAPH_FORMATS, graph_writer
from twinrl.common.runs.files import replacing
from twinrl.errors import UsageError

FORMATS = (*GRAPH_FORMATS, "h5")


def export(
    path: Path,
    file_format: str,
    policy: Traceable,
    inputs: Mapping[str, Spec],
    networks: Sequence[Network],
) -> None:
    if file_format not in FORMATS:
        raise UsageError(f"unknown format {file_format!r}; choose one of {', '.join(FORMATS)}")
    with replacing(path) as partial:
        if file_format == "h5":
            from twinrl.common.runs.nnabla_h5 import write_h5

            write_h5(partial, networks)
        else:
            graph = portable_graph(networks[0].backend, policy, inputs)
            graph_writer(file_format)(graph, partial)
