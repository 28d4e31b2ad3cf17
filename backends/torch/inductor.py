"""Turns a function of tensors into a shared library with torch's Inductor, and keeps it on disk.

The library is built ahead of time, so a call has no Python between its kernels.
"""

import functools
import hashlib
import logging
import os
import shutil
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import fx

from twinrl.backends.torch.private import HAS_ONEDNN_PRODUCT
from twinrl.errors import UsageError

log = logging.getLogger(__name__)

_OPTIONS: dict[str, Any] = {}
#: A product whose shortest side is at most this long becomes a loop, which joins its neighbours.
_THIN = int(os.environ.get("THIN", 8))


def find_compiler() -> str | None:
    """The C++ compiler that Inductor would use."""
    return shutil.which(os.environ.get("CXX", "clang++" if os.uname().sysname == "Darwin" else "g++"))


def require_compiler() -> None:
    if find_compiler() is None:
        raise UsageError(
            "--compile needs a C++ compiler, and none was found. Install g++, name another in the "
            "environment variable CXX, or train with --no-compile"
        )


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "twinrl", "compiled")


def build(work: Callable[..., None], tensors: Sequence[torch.Tensor]) -> Callable[[], object]:
    """Return what does `work(*tensors)`, which leaves its results in them. It has yet to run."""
    from torch.fx.experimental.proxy_tensor import make_fx

    def traced(*arguments: torch.Tensor) -> tuple[()]:
        work(*arguments)
        return ()

    trace = make_fx(traced, _REWRITES, tracing_mode="fake", _allow_non_fake_inputs=True)
    module = trace(*tensors)
    file = cache_folder() / f"{_fingerprint(module, tensors)}.pt2"
    if not file.exists():
        _compile(module, tensors, file)
    library = torch._inductor.aoti_load_package(str(file), run_single_threaded=True)
    return functools.partial(library.loader.run, list(tensors))


def _compile(module: fx.GraphModule, tensors: Sequence[torch.Tensor], file: Path) -> None:
    started = time.perf_counter()
    file.parent.mkdir(parents=True, exist_ok=True)
    # Renamed once it is whole, since other runs share the folder.
    with tempfile.TemporaryDirectory(dir=file.parent) as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = torch.export.export(module, tuple(tensors), strict=False)
        draft = Path(folder, file.name)
        with _with_onednn_products():
            torch._inductor.aoti_compile_and_package(
                program, package_path=str(draft), inductor_configs=dict(_OPTIONS)
            )
        draft.replace(file)
    log.info(f"compiled a graph in {time.perf_counter() - started:.0f} s")


def _with_onednn_products() -> AbstractContextManager[object]:
    """Inductor's own way to call them is for inference, and refuses weights that change."""
    from torch._inductor import ir, lowering, mkldnn_ir

    class Product(mkldnn_ir.LinearUnary):
        @classmethod
        def require_contiguous(cls, x: Any) -> Any:
            # oneDNN reads a transposed weight where it lies.
            return cls.require_stride1(x)

    def lower(x: Any, *others: Any) -> Any:
        # Inductor's transposition is several times as fast as the one that torch would add.
        rows = ir.ExternKernel.require_contiguous(x)
        return ir.TensorBox.create(Product.create(rows, *others))

    own = {torch.ops.mkldnn._linear_pointwise.default: lower} if HAS_ONEDNN_PRODUCT else {}
    return mock.patch.dict(lowering.lowerings, own)


def _fingerprint(module: fx.GraphModule, tensors: Sequence[torch.Tensor]) -> str:
    """Of all that the library depends on."""
    layouts = [(x.shape, x.stride(), x.dtype) for x in tensors]
    setting = (torch.__version__, torch.get_num_threads(), _OPTIONS, _compiler_and_processor())
    digest = hashlib.sha256(repr((module.code, layouts, setting)).encode())
    for constant in module.buffers():
        digest.update(repr((constant.shape, constant.dtype)).encode() + constant.numpy().tobytes())
    return digest.hexdigest()[:32]


@functools.cache
def _compiler_and_processor() -> list[str]:
    """The compiler's macros name its version, and each instruction set that it will use here."""
    command = [str(find_compiler()), "-march=native", "-dM", "-E", "-x", "c++", os.devnull]
    return sorted(subprocess.run(command, capture_output=True, text=True).stdout.splitlines())


def _mm(a: torch.Tensor, b: torch.Tensor) -> Any:
    if a.dtype != torch.float32 or min(*a.shape, b.shape[1]) > _THIN:
        return NotImplemented
    return (a[:, :, None] * b[None]).sum(1)


def _addmm(bias: torch.Tensor, a: torch.Tensor, b: torch.Tensor) -> Any:
    return a @ b + bias


_REWRITES: dict[Any, Callable[..., Any]] = {
    torch.ops.aten.mm.default: _mm,
    torch.ops.aten.addmm.default: _addmm,
}
