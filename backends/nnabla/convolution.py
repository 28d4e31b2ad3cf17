"""A convolution on NumPy, as matrix products over its patches (im2col)."""

import math
from collections.abc import Sequence

import nnabla as nn
import numpy as np
from numpy.lib.stride_tricks import as_strided

from twinrl.backends.nnabla.layer import Layer, activate, before_activation, filled, store
from twinrl.backends.nnabla.memory import view
from twinrl.backends.tensor import Array, Tensor

# Images are taken in groups whose patches have about this many floats, and so stay in cache.
# Cutting the patches again for the backward pass costs less than fetching them from memory.
GROUP_FLOATS = 2**18


class Convolution(Layer):
    """The variables keep their (B, C, H, W) shapes; the two flags say what their memory holds."""

    def __init__(self, node: Tensor, channels_last_in: bool, channels_last_out: bool) -> None:
        super().__init__(node)
        self.activation = "relu" if node.attrs["relu"] else None
        self.channels_last_in = channels_last_in
        self.channels_last_out = channels_last_out
        self.stride, padding = node.attrs["stride"], node.attrs["padding"]
        batch, channels, height, width = node.inputs[0].shape
        top, left = padding
        self.interior = np.s_[:, top : top + height, left : left + width]
        self.copies_input = any(padding) or not channels_last_in
        self.image = np.zeros((batch, height + 2 * top, width + 2 * left, channels), np.float32)
        self.result = np.empty((batch, *node.shape[2:], node.shape[1]), np.float32)
        per_image = (*node.shape[2:], *node.inputs[1].shape[2:], channels)
        count = min(batch, max(1, GROUP_FLOATS // math.prod(per_image)))
        self.groups = [slice(start, start + count) for start in range(0, batch, count)]
        self.patches = np.empty((count, *per_image), np.float32)

    def compute(self, *values: Array) -> None:
        x, weight, bias, y = values
        x, y = (
            _as_channels_last(x, self.channels_last_in),
            _as_channels_last(y, self.channels_last_out),
        )
        if self.copies_input:
            _copy_images(self.image[self.interior], x)
        else:
            self.image = x
        if self.channels_last_out:
            self.result = y
        self.kernel = weight.transpose(0, 2, 3, 1).reshape(len(weight), -1)
        windows = self.windows(self.image)
        for group in self.groups:
            rows = _rows(self.result[group])
            np.dot(self.patch_rows(windows[group]), self.kernel.T, rows)
            rows += bias
            activate(rows, self.activation)
        if not self.channels_last_out:
            y[...] = self.result

    def backward_impl(
        self,
        inputs: Sequence[nn.Variable],
        outputs: Sequence[nn.Variable],
        wanted: Sequence[bool],
        accumulate: Sequence[bool],
    ) -> None:
        gradient = _as_channels_last(view(outputs[0].grad), self.channels_last_out)
        gradient = before_activation(np.ascontiguousarray(gradient), self.activation, self.result)
        if wanted[0]:
            image = self.image_gradient(gradient)
            image = image if self.channels_last_in else image.transpose(0, 3, 1, 2)
            store(inputs[0].grad, image, accumulate[0])
        if wanted[1]:
            store(inputs[1].grad, self.weight_gradient(gradient), accumulate[1])
        if wanted[2]:
            rows = _rows(gradient)
            store(inputs[2].grad, filled(rows.shape[:1], 1) @ rows, accumulate[2])

    def windows(self, image: Array) -> Array:
        """Every patch of a channels-last image, as a (B, OH, OW, KH, KW, C) view."""
        batch, row, column, channel = image.strides
        strides = (batch, row * self.stride[0], column * self.stride[1], row, column, channel)
        return as_strided(image, (len(image), *self.patches.shape[1:]), strides)

    def patch_rows(self, windows: Array) -> Array:
        """A copy of a group's patches, one in each row."""
        patches = self.patches[: len(windows)]
        _lines(patches)[...] = _lines(windows)
        return patches.reshape(-1, self.kernel.shape[1])

    def weight_gradient(self, gradient: Array) -> Array:
        windows = self.windows(self.image)
        total = np.zeros(self.kernel.T.shape, np.float32)
        for group in self.groups:
            total += self.patch_rows(windows[group]).T @ _rows(gradient[group])
        return total.reshape(*self.patches.shape[3:], -1).transpose(3, 2, 0, 1)

    def image_gradient(self, gradient: Array) -> Array:
        image = np.zeros(self.image.shape, np.float32)
        all_windows = self.windows(image)
        down, across = self.stride
        for group in self.groups:
            rows, windows = _rows(gradient[group]), all_windows[group]
            patches = self.patches[: len(windows)]
            np.dot(rows, self.kernel, patches.reshape(len(rows), -1))
            # Patches overlap, but blocks of them no larger than the stride do not.
            for i in range(0, patches.shape[3], down):
                for j in range(0, patches.shape[4], across):
                    block = np.s_[:, :, :, i : i + down, j : j + across]
                    windows[block] += patches[block]
        return image[self.interior]


def _rows(images: Array) -> Array:
    return images.reshape(-1, images.shape[-1])


def _lines(patches: Array) -> Array:
    """A view with each line of a patch as one item, which NumPy copies faster than its floats."""
    lines = patches.reshape(*patches.shape[:4], -1)
    return lines.view(f"V{lines.shape[-1] * lines.itemsize}")


def _as_channels_last(x: Array, already: bool) -> Array:
    batch, channels, height, width = x.shape
    return x.reshape(batch, height, width, channels) if already else x.transpose(0, 2, 3, 1)


def _copy_images(target: Array, source: Array) -> None:
    if source.shape[-1] > 8:
        target[...] = source
        return
    # NumPy's inner loop would run over the few channels; one plane at a time is much faster.
    for channel in range(source.shape[-1]):
        target[..., channel] = source[..., channel]
