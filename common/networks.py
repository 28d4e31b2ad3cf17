"""The standard network bodies."""

from collections.abc import Sequence

from twinrl.backends import Layers, Tensor, ops

# (channels, kernel, stride) of each convolution.
_NATURE = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
_SMALL = ((16, 3, 1),)
#: The shortest image side that the Nature network's kernels fit in.
_NATURE_MIN_SIDE = 36


def torso(layers: Layers, x: Tensor, hidden: Sequence[int]) -> Tensor:
    """Convolutions if `x` is an image, then dense layers of the `hidden` widths."""
    if x.ndim == 4:
        convs = _NATURE if min(x.shape[2:]) >= _NATURE_MIN_SIDE else _SMALL
        for number, shape in enumerate(convs, 1):
            x = ops.relu(layers.conv(f"conv{number}", x, *shape))
        x = x.reshape(x.shape[0], -1)
    for number, width in enumerate(hidden, 1):
        x = ops.relu(layers.dense(f"fc{number}", x, width))
    return x
