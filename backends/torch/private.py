"""torch's private calls. Each saves time, and gives way to public ones where a release lacks it."""

from collections.abc import Sequence

import torch

HAS_FUSED_ADAM = hasattr(torch, "_fused_adam_")
HAS_ONEDNN_PRODUCT = hasattr(torch.ops.mkldnn, "_linear_pointwise")
_HAS_FOREACH = all(hasattr(torch, f"_foreach_{name}") for name in ("copy_", "lerp_", "mul"))

_Tensors = Sequence[torch.Tensor]


def copy_each(targets: _Tensors, sources: _Tensors) -> None:
    if _HAS_FOREACH:
        torch._foreach_copy_(list(targets), list(sources))
    else:
        for target, source in zip(targets, sources, strict=True):
            target.copy_(source)


def lerp_each(targets: _Tensors, sources: _Tensors, weight: float) -> None:
    if _HAS_FOREACH:
        torch._foreach_lerp_(list(targets), list(sources), weight)
    else:
        for target, source in zip(targets, sources, strict=True):
            target.lerp_(source, weight)


def scale_each(tensors: list[torch.Tensor], scales: Sequence[float]) -> list[torch.Tensor]:
    if _HAS_FOREACH:
        return list(torch._foreach_mul(tensors, scales))
    return [tensor * scale for tensor, scale in zip(tensors, scales, strict=True)]


def cpu_has_bf16() -> bool:
    return hasattr(torch.cpu, "_is_avx512_bf16_supported") and torch.cpu._is_avx512_bf16_supported()
