"""Dense layers on oneDNN, the library behind torch's convolutions.

torch's own products go to MKL, which leaves AVX-512 unused on AMD processors.
"""

from typing import Any

import torch

from twinrl.backends.torch.private import HAS_ONEDNN_PRODUCT


def gains(device: torch.device, rows: int, weights: int) -> bool:
    """Whether a layer is large enough to pay for the slower call."""
    wide = device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return HAS_ONEDNN_PRODUCT and wide and rows >= 16 and rows * weights >= 2**22


def dense(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, relu: bool) -> Any:
    return _Dense.apply(x, weight, bias, relu)


def _product(a: torch.Tensor, b: torch.Tensor, bias: Any = None, relu: bool = False) -> Any:
    linear = torch.ops.mkldnn._linear_pointwise.default
    return linear(a, b.t(), bias, "relu" if relu else "none", [], "")


class _Dense(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Any, weight: Any, bias: Any, relu: bool) -> Any:
        x = x.contiguous()
        y = _product(x, weight, bias, relu)
        ctx.save_for_backward(x, weight, y)
        ctx.relu = relu
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        x, weight, y = ctx.saved_tensors
        if ctx.relu:
            gradient = torch.ops.aten.threshold_backward(gradient, y, 0)
        gradient = gradient.contiguous()
        wanted, found = ctx.needs_input_grad, [None] * 4
        if wanted[0]:
            found[0] = _product(gradient, weight.t())
        # The weight's gradient takes the weight's layout, which the optimiser needs.
        if wanted[1] and weight.is_contiguous():
            found[1] = _product(x.t(), gradient)
        elif wanted[1]:
            found[1] = _product(gradient.t(), x).t()
        if wanted[2]:
            found[2] = gradient.sum(0)
        return tuple(found)
