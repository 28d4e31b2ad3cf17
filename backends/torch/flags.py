"""torch's global flags, by which the program around twinrl could change its arithmetic."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch

_backends: Any = torch.backends
#: From torch 2.9 on, each kind of kernel has a precision of its own.
_HAS_PRECISIONS = hasattr(_backends.mkldnn, "matmul")
_ON_CPU = [_backends.mkldnn.matmul, _backends.mkldnn.conv] if _HAS_PRECISIONS else []
_ON_CUDA = (
    [_backends.cuda.matmul, _backends.cudnn.conv, _backends.cudnn.rnn] if _HAS_PRECISIONS else []
)
_EXACT = ("none", "ieee")
#: What `fp32_precision` calls. It is read at every step, and directly that takes a fifth as long.
_precision_of: Any = getattr(torch._C, "_get_fp32_precision_getter", None)


def are_exact_on_cpu() -> bool:
    if not _HAS_PRECISIONS:
        return torch.get_float32_matmul_precision() == "highest"
    if _precision_of is None:
        return all(kernels.fp32_precision in _EXACT for kernels in _ON_CPU)
    return _precision_of("mkldnn", "matmul") in _EXACT and _precision_of("mkldnn", "conv") in _EXACT


@contextmanager
def exact() -> Iterator[None]:
    """TF32 and bf16 products would break parity, and `cudnn.benchmark` an exact resume."""
    cudnn = _backends.cudnn
    with ExitStack() as restore:
        for kernels in (*_ON_CPU, *_ON_CUDA):
            restore.callback(setattr, kernels, "fp32_precision", kernels.fp32_precision)
        # torch refuses to read the older flags once the newer ones disagree with them.
        products, convolutions = "highest", True
        with suppress(RuntimeError):
            products = torch.get_float32_matmul_precision()
        with suppress(RuntimeError):
            convolutions = cudnn.allow_tf32
        restore.callback(torch.set_float32_matmul_precision, products)
        restore.callback(setattr, cudnn, "allow_tf32", convolutions)
        for name in ("benchmark", "deterministic"):
            restore.callback(setattr, cudnn, name, getattr(cudnn, name))
        torch.set_float32_matmul_precision("highest")
        cudnn.allow_tf32, cudnn.benchmark, cudnn.deterministic = False, False, True
        for kernels in (*_ON_CPU, *_ON_CUDA):
            kernels.fp32_precision = "ieee"
        yield
