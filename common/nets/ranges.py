"""Remembers the range of some numbers, as weights."""

from twinrl.backends import Layers, Tensor, ops
from twinrl.backends.layers import filled


def range_so_far(layers: Layers, x: Tensor) -> Tensor:
    """A network whose `layers` keep the lowest and the highest of 0 and all entries so far.

    In training mode those of `x` are added.
    """
    low, high = (layers.buffer(name, (1,), filled(0)) for name in ("low", "high"))
    if not layers.training:
        return ops.concatenate([low, high], axis=0)
    lowest, highest = (
        ops.minimum(low, x.min(keepdims=True)),
        ops.maximum(high, x.max(keepdims=True)),
    )
    layers.assign(low, lowest)
    layers.assign(high, highest)
    return ops.concatenate([lowest, highest], axis=0)
