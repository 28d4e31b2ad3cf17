"""Chooses a backend or an export format by name. A framework is imported only once it is chosen."""

import functools
import importlib.util
from collections.abc import Callable, Mapping
from pathlib import Path

from twinrl.backends.allocator import keep_freed_memory
from twinrl.backends.availability import require_nnabla
from twinrl.backends.base import Backend
from twinrl.backends.graph import Graph
from twinrl.backends.imported.network import ImportedNetwork
from twinrl.backends.tensor import Array
from twinrl.errors import UsageError

BACKENDS = ("torch", "nnabla")
PRECISIONS = ("float32", "bf16")


def get_backend(
    name: str,
    gpu: int | None = None,
    threads: int | None = None,
    precision: str = "float32",
    compile: bool = False,
) -> Backend:
    """Return a framework on a device. Several can live in one process.

    Args:
        name: "torch" or "nnabla".
        gpu: The number of a GPU; by default it runs on the CPU.
        threads: The CPU threads to compute on; by default as many as the host program has set.
        precision: "float32", or "bf16" for the large layers of updates. The backend's attribute
            of that name says what the hardware grants.
        compile: Whether to compile updates with Inductor, for torch on the CPU.
    """
    if precision not in PRECISIONS:
        raise UsageError(f"unknown precision {precision!r}; choose {' or '.join(PRECISIONS)}")
    keep_freed_memory()
    if name == "torch" and compile:
        if gpu is not None:
            raise UsageError(
                "--compile cannot be used with --gpu, where each update is one CUDA graph already; "
                "add --no-compile"
            )
        from twinrl.backends.torch.compiling import CompilingBackend

        return CompilingBackend(threads, precision)
    if name == "torch":
        from twinrl.backends.torch.backend import TorchBackend

        return TorchBackend(gpu, threads, precision)
    if name == "nnabla":
        if compile:
            raise UsageError(
                "--compile uses torch's compiler, so it cannot be used with --backend nnabla; "
                "add --no-compile"
            )
        require_nnabla("the nnabla backend", "use --backend torch")
        from twinrl.backends.nnabla.backend import NnablaBackend

        return NnablaBackend(gpu, threads)
    raise UsageError(f"unknown backend {name!r}; choose {' or '.join(BACKENDS)}")


def installed_or_default(name: str) -> str:
    """The backend with which to open a run that was trained on `name`."""
    return name if name not in BACKENDS or importlib.util.find_spec(name) else BACKENDS[0]


def graph_writer(
    file_format: str, notes: Mapping[str, str] | None = None
) -> Callable[[Graph, Path], None]:
    """Return the function that writes a portable graph as "onnx", "torch", "nnp" or "nnb".

    nnabla's formats have no place for `notes`.
    """
    if file_format == "onnx":
        from twinrl.backends.export import onnx

        return functools.partial(onnx.write, notes=notes)
    if file_format == "torch":
        from twinrl.backends.torch import export

        return functools.partial(export.write, notes=notes)
    require_nnabla(f"the {file_format} format", "choose another format")
    from twinrl.backends.nnabla.export import write_nnp
    from twinrl.backends.nnabla.nnb import write_nnb

    return write_nnp if file_format == "nnp" else write_nnb


def import_torch_module(module: object) -> ImportedNetwork:
    from twinrl.backends.torch.imported.tracing import import_module

    return import_module(module)


def read_torch_tensors(data: bytes) -> dict[str, Array]:
    from twinrl.backends.torch.imported.files import read_tensors

    return read_tensors(data)
