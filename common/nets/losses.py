"""Pieces of losses that several algorithms share."""

import numpy as np

from twinrl.backends import Tensor, ops
from twinrl.backends.tensor import Shape


def midpoints(shape: Shape) -> Tensor:
    """Quantile fractions of `shape` (B, N): in each row, the middles of N equal parts of [0, 1]."""
    return ops.constant(np.broadcast_to((np.arange(shape[1]) + 0.5) / shape[1], shape))


def quantile_loss(quantiles: Tensor, fractions: Tensor, targets: Tensor, kappa: float) -> Tensor:
    """The quantile Huber loss, averaged over the targets and summed over the quantiles: (B,).

    Args:
        quantiles: The (B, N) predictions.
        fractions: Their (B, N) fractions.
        targets: (B, M) samples of the target. No gradient passes through them.
        kappa: The error beyond which the Huber loss is linear.
    """
    errors = ops.stop_gradient(targets)[:, None, :] - quantiles[:, :, None]
    fractions = fractions[:, :, None]
    weights = ops.where(errors < 0, 1 - fractions, fractions)
    return (weights * ops.huber(errors, kappa)).mean(axis=2).sum(axis=1) / kappa


def legal(values: Tensor, mask: Tensor) -> Tensor:
    """The `values`, with minus infinity for the actions that `mask` forbids."""
    return ops.where(mask, values, -np.inf)
