"""Pieces of losses that several algorithms share."""

import numpy as np

from twinrl.backends import Tensor, ops
from twinrl.backends.tensor import Array, Shape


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


def onto_atoms(returns: Tensor, probabilities: Tensor, atoms: Tensor | Array) -> Tensor:
    """Share the `probabilities` of the `returns`, both (B, N), between the `atoms` around each."""
    last = atoms.size - 1
    low, high = atoms[None, :1], atoms[None, last:]
    # Clipped as a position, since rounding could push a clipped return past the last atom.
    position = ops.clip((returns - low) * (last / (high - low)), 0, last)
    lower = ops.floor(ops.where(position < last, position, last - 1))
    raised = probabilities * (position - lower.to_float())
    stays, rises = (ops.scatter_add(x, lower, last) for x in (probabilities - raised, raised))
    nothing = ops.constant(np.zeros((returns.shape[0], 1)))
    return ops.concatenate([stays, nothing], 1) + ops.concatenate([nothing, rises], 1)


def legal(values: Tensor, mask: Tensor) -> Tensor:
    """The `values`, with minus infinity for the actions that `mask` forbids."""
    return ops.where(mask, values, -np.inf)
