"""Turns a function of tensors into a shared library with torch's Inductor, and keeps it on disk.

The library is built ahead of time, so a call has no Python between its kernels.
"""

import functools
import hashlib
import io
import logging
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from numpy.polynomial import Polynomial
from torch import fx

from twinrl.backends.torch.lowering import LARGE_MATRIX
from twinrl.backends.torch.private import HAS_ONEDNN_PRODUCT
from twinrl.errors import UsageError

log = logging.getLogger(__name__)

#: A product is thin if one of its three sizes is at most this.
_THIN = 8
#: In float32, from here on.
_TANH_IS_ONE = 9.0


def has_compiler() -> bool:
    return shutil.which(_compiler()) is not None


def require_compiler() -> None:
    if not has_compiler():
        raise UsageError(
            f"--compile needs a C++ compiler, but {_compiler()} was not found. Install it, name "
            "another in the environment variable CXX, or use --no-compile"
        )


def _compiler() -> str:
    """The one that Inductor calls."""
    usual = {"darwin": "clang++", "win32": "cl"}.get(sys.platform, "g++")
    return os.environ.get("CXX", usual)


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "twinrl", "compiled")


def build(work: Callable[..., None], tensors: Sequence[torch.Tensor]) -> Callable[[], object]:
    """Return what does `work(*tensors)`, which leaves its results in them. It has yet to run."""
    from torch.fx.experimental.proxy_tensor import make_fx

    def traced(*arguments: torch.Tensor) -> tuple[()]:
        work(*arguments)
        return ()

    # It would warn that a machine without a GPU has no CUDA.
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)
    trace = make_fx(traced, _REWRITES, tracing_mode="fake", _allow_non_fake_inputs=True)
    module = trace(*tensors)
    file = cache_folder() / f"{_fingerprint(module, tensors)}.pt2"
    if not file.exists():
        _compile(module, tensors, file)
    return functools.partial(_load(file).loader.run, list(tensors))


def _load(file: Path) -> Any:
    """torch unpacks it into a temporary folder, which a run that is killed would leave behind.

    A library that is loaded no longer needs its file, so the folder goes at once.
    """
    from torch._inductor.cpu_vec_isa import pick_vec_isa

    # Loading needs this too, and the first call would keep the folder there for seconds.
    pick_vec_isa()
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        mock.patch.dict(os.environ, TMPDIR=folder),
    ):
        return torch._inductor.aoti_load_package(str(file), run_single_threaded=True)


def _compile(module: fx.GraphModule, tensors: Sequence[torch.Tensor], file: Path) -> None:
    from torch._inductor.exc import InductorError

    # At this level it shows even before training starts, which would otherwise seem to hang.
    log.warning(f"compiling a graph, which is then kept in {file.parent}")
    file.parent.mkdir(parents=True, exist_ok=True)
    program = torch.export.export(module, tuple(tensors), strict=False)
    # In memory, so that a run that is killed meanwhile leaves no draft.
    package = io.BytesIO()
    try:
        with _with_onednn_products():
            torch._inductor.aoti_compile_and_package(program, package_path=package)
    except InductorError as error:
        raise UsageError(f"--compile failed, so use --no-compile. {error}") from error
    # It is moved into place once it is whole, since other runs share the folder.
    with tempfile.TemporaryDirectory(dir=file.parent) as folder:
        draft = Path(folder, file.name)
        draft.write_bytes(package.getvalue())
        draft.replace(file)


def _with_onednn_products() -> AbstractContextManager[object]:
    """Inductor's own way to call them is for inference, and refuses weights that change."""
    from torch._inductor import ir, lowering, mkldnn_ir

    class OnednnProduct(mkldnn_ir.LinearUnary):
        @classmethod
        def require_contiguous(cls, x: Any) -> Any:
            # oneDNN reads a transposed weight where it lies.
            return cls.require_stride1(x)

    def lower(x: Any, *others: Any) -> Any:
        # Inductor's transposition is several times as fast as the one that torch would add.
        rows = ir.ExternKernel.require_contiguous(x)
        return ir.TensorBox.create(OnednnProduct.create(rows, *others))  # type: ignore[no-untyped-call]

    def lower_joined(x: Any, other: Any, weight: Any, bias: Any, operation: str) -> Any:
        """Inductor joins a product to a sum that follows it, as where two gradients meet."""
        product = lower(x, weight, bias, "none", [], "")
        return lowering.lowerings[getattr(torch.ops.aten, operation).Tensor](product, other)

    own = {}
    if HAS_ONEDNN_PRODUCT:
        linear = torch.ops.mkldnn._linear_pointwise
        own = {linear.default: lower, linear.binary: lower_joined}
    return mock.patch.dict(lowering.lowerings, own)


def _fingerprint(module: fx.GraphModule, tensors: Sequence[torch.Tensor]) -> str:
    """Of all that the library depends on."""
    layouts = [(x.shape, x.stride(), x.dtype) for x in tensors]
    setting = (torch.__version__, torch.get_num_threads(), _compiler_and_processor())
    digest = hashlib.sha256(repr((module.code, layouts, setting)).encode())
    for constant in module.buffers():
        digest.update(repr((constant.shape, constant.dtype)).encode() + constant.numpy().tobytes())
    return digest.hexdigest()[:32]


@functools.cache
def _compiler_and_processor() -> list[str]:
    """The compiler's macros name its version, and each instruction set that it will use here."""
    command = [_compiler(), "-march=native", "-dM", "-E", "-x", "c++", os.devnull]
    return sorted(subprocess.run(command, capture_output=True, text=True).stdout.splitlines())


def _mm(a: torch.Tensor, b: torch.Tensor) -> Any:
    """A thin product becomes loops, which join their neighbours and spare a call of BLAS."""
    (rows, inner), columns = a.shape, b.shape[1]
    if a.dtype != torch.float32 or min(rows, inner, columns) > _THIN:
        return NotImplemented
    # BLAS streams a large matrix faster.
    if max(a.numel(), b.numel()) >= LARGE_MATRIX:
        return NotImplemented
    # The loop that is vectorised must be a long one, over neighbouring entries.
    if columns > _THIN:
        return (a[:, :, None] * _in_rows(b)).sum(1)
    if a.stride(1) == 1:
        return (a[:, None, :] * _in_rows(b.t())).sum(2)
    return _in_rows((b.t()[:, :, None] * a.t()).sum(1)).t()


def _in_rows(x: torch.Tensor) -> Any:
    """`contiguous`, in a form that Inductor does not optimise away."""
    from torch._inductor.inductor_prims import force_stride_order

    return force_stride_order(x, (x.shape[1], 1))


def _addmm(bias: torch.Tensor, a: torch.Tensor, b: torch.Tensor) -> Any:
    thin = _mm(a, b)
    return thin if thin is NotImplemented else thin + bias


def _tanh(x: torch.Tensor) -> Any:
    """Lambert's continued fraction as one ratio, which takes a fifth as long as Inductor's tanh."""
    if x.dtype != torch.float32:
        return NotImplemented
    x = x.clamp(-_TANH_IS_ONE, _TANH_IS_ONE)
    top, bottom = (_polynomial(coefficients, x * x) for coefficients in _lambert())
    return (x * top / bottom).clamp(-1, 1)


@functools.cache
def _lambert(depth: int = 13) -> tuple[list[float], list[float]]:
    """1 / (1 + y / (3 + y / (5 + ...))) as two polynomials in y, with the highest power first."""
    y, top, bottom = Polynomial([0, 1]), Polynomial([0]), Polynomial([1])
    for odd in range(2 * depth - 1, 0, -2):
        top, bottom = bottom, odd * bottom + y * top
    return tuple((p.coef[::-1] / top.coef[0]).tolist() for p in (top, bottom))


def _polynomial(coefficients: Sequence[float], x: torch.Tensor) -> Any:
    value: Any = coefficients[0]
    for coefficient in coefficients[1:]:
        value = value * x + coefficient
    return value


_REWRITES: dict[Any, Callable[..., Any]] = {
    torch.ops.aten.mm.default: _mm,
    torch.ops.aten.addmm.default: _addmm,
    torch.ops.aten.tanh.default: _tanh,
}
