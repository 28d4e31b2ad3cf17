"""Layers: ops together with the named parameters that they need."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from twinrl.backends import ops
from twinrl.backends.mode import current_mode
from twinrl.backends.norms import batch_norm, batch_renorm
from twinrl.backends.tensor import Array, Parameter, Shape, Tensor, fail, require

Initializer: TypeAlias = Callable[[np.random.Generator, Shape], Array]

#: Up to this rate, drawing where the zeros go is less work than a draw for each entry.
_SPARSE_DROPOUT = 0.1


def glorot_uniform(rng: np.random.Generator, shape: Shape) -> Array:
    limit = math.sqrt(6 / ((shape[0] + shape[1]) * math.prod(shape[2:])))
    return rng.uniform(-limit, limit, shape)


def _dropout_mask(rate: float, rng: np.random.Generator, shape: Shape, dtype: type) -> Array:
    scale = np.float32(1 / (1 - rate))
    if rate > _SPARSE_DROPOUT:
        return (rng.random(shape, np.float32) >= rate) * scale
    mask: Array = np.full(shape, scale, dtype)
    # With a Poisson number of hits at random places, each entry is independently hit at this rate.
    hits = rng.poisson(-math.log1p(-rate) * mask.size)
    mask.put(rng.integers(mask.size, size=hits), 0)
    return mask


def orthogonal(gain: float) -> Initializer:
    """Orthonormal rows or columns, whichever are fewer, times `gain` (Saxe et al., 2014)."""

    def draw(rng: np.random.Generator, shape: Shape) -> Array:
        rows, columns = shape[0], math.prod(shape[1:])
        q, r = np.linalg.qr(rng.standard_normal((max(rows, columns), min(rows, columns))))
        q *= gain * np.sign(r.diagonal())
        return (q if rows >= columns else q.T).reshape(shape)

    return draw


def filled(value: float) -> Initializer:
    """An initialiser that fills an array with `value`."""
    return lambda _, shape: np.full(shape, value)


def uniform(limit: float) -> Initializer:
    return lambda rng, shape: rng.uniform(-limit, limit, shape)


class Layers:
    """Handed to a network's function. Each layer is named, and infers its input size.

    Attributes:
        training: Whether this call of the network is in training mode.
    """

    def __init__(
        self,
        find: Callable[[str, Shape, Initializer, bool], Tensor],
        network: object = None,
        training: bool = False,
    ) -> None:
        self.training = training
        self._find = find
        self._network = network
        self._used: set[str] = set()
        self._draws = 0

    def parameter(self, name: str, shape: Shape, init: Initializer) -> Tensor:
        """A trained array `name` of `shape`, whose first value `init` draws."""
        return self._claim(name, shape, init, trainable=True)

    def buffer(self, name: str, shape: Shape, init: Initializer) -> Tensor:
        """An array `name` of `shape` that starts as `init` says, and is never trained.

        It is saved with the weights, and followed by targets.
        """
        return self._claim(name, shape, init, trainable=False)

    def _claim(self, name: str, shape: Shape, init: Initializer, trainable: bool) -> Tensor:
        if name in self._used:
            fail(f"two layers both use the parameter name {name!r}")
        self._used.add(name)
        return self._find(name, shape, init, trainable)

    def assign(self, buffer: Tensor, value: Tensor) -> None:
        """In training mode, have the update write `value` to `buffer` once it has succeeded."""
        if not isinstance(buffer, Parameter) or buffer.trainable:
            fail(f"assign needs a tensor from layers.buffer, not {buffer!r}")
        require("float32", "assign", value)
        if value.shape != buffer.shape:
            fail(f"{buffer.name} has shape {buffer.shape}, and cannot be assigned {value.shape}")
        if self.training:
            current_mode().assignments.setdefault(buffer, []).append(ops.stop_gradient(value))

    def dense(
        self,
        name: str,
        x: Tensor,
        units: int,
        init: Initializer = glorot_uniform,
        bias_init: Initializer | None = None,
    ) -> Tensor:
        """A linear layer `name` from the last axis of `x` to `units` outputs.

        `init` and `bias_init` are functions of a generator and a shape. The bias is 0 by default.
        """
        weight = self.parameter(f"{name}/weight", (x.shape[-1], units), init)
        bias = self.parameter(f"{name}/bias", (units,), bias_init or filled(0))
        return ops.dense(x, weight, bias)

    def conv(
        self,
        name: str,
        x: Tensor,
        channels: int,
        kernel: int,
        stride: int = 1,
        padding: int | tuple[int, int] = 0,
        init: Initializer = glorot_uniform,
    ) -> Tensor:
        """A convolution `name` of (B, C, H, W) images `x`, with `channels` outputs.

        `kernel` and `stride` are for both sides, and so is a single `padding`. `init` draws the
        weight.
        """
        if x.ndim != 4:
            fail(f"conv needs (batch, channels, height, width), not {x.shape}")
        weight = self.parameter(f"{name}/weight", (channels, x.shape[1], kernel, kernel), init)
        bias = self.parameter(f"{name}/bias", (channels,), filled(0))
        return ops.conv2d(x, weight, bias, stride, padding)

    def layer_norm(self, name: str, x: Tensor) -> Tensor:
        """A layer norm `name`, over all the axes of `x` but the first."""
        scale = self.parameter(f"{name}/scale", x.shape[1:], filled(1))
        return ops.layer_norm(x, scale, self.parameter(f"{name}/bias", x.shape[1:], filled(0)))

    def batch_norm(self, name: str, x: Tensor, momentum: float = 0.1, eps: float = 1e-5) -> Tensor:
        """A batch norm `name` of `x`, whose channels are axis 1.

        Its running statistics move by `momentum`, and `eps` is added to the variance.
        """
        scale, bias, running = self._norm_arrays(name, x)
        if not self.training:
            return batch_norm(x, scale, bias, eps, running)[0]
        y, seen = batch_norm(x, scale, bias, eps)
        self._follow(running, seen, momentum)
        return y

    def batch_renorm(
        self, name: str, x: Tensor, start: int = 0, momentum: float = 0.01, eps: float = 1e-3
    ) -> Tensor:
        """A batch norm that trains on its running statistics too, after `start` updates.

        `name`, `x`, `momentum` and `eps` are as in `batch_norm`.
        """
        scale, bias, running = self._norm_arrays(name, x)
        updates = self.buffer(f"{name}/updates", (1,), filled(0))
        if not self.training:
            return batch_norm(x, scale, bias, eps, running)[0]
        y, seen = batch_renorm(x, scale, bias, eps, running, on=updates >= start)
        self._follow(running, seen, momentum)
        self.assign(updates, updates + 1)
        return y

    def _norm_arrays(self, name: str, x: Tensor) -> tuple[Tensor, Tensor, tuple[Tensor, Tensor]]:
        shape = x.shape[1:2]
        scale = self.parameter(f"{name}/scale", shape, filled(1))
        bias = self.parameter(f"{name}/bias", shape, filled(0))
        mean = self.buffer(f"{name}/mean", shape, filled(0))
        return scale, bias, (mean, self.buffer(f"{name}/variance", shape, filled(1)))

    def _follow(self, running: Sequence[Tensor], seen: Sequence[Tensor], momentum: float) -> None:
        for buffer, value in zip(running, seen, strict=True):
            self.assign(buffer, buffer + (value - buffer) * momentum)

    def dropout(self, x: Tensor, rate: float, whole_channels: bool = False) -> Tensor:
        """In training mode, zero each entry of `x` with probability `rate`, and scale up the rest.

        With `whole_channels`, a channel of a sample is kept or dropped as one.
        """
        require("float32", "dropout", x)
        if not 0 <= rate < 1:
            fail(f"dropout needs a rate from 0 up to but not including 1, not {rate}")
        if not self.training or rate == 0:
            return x
        shape = (*x.shape[:2], *[1] * (x.ndim - 2)) if whole_channels else x.shape
        return x * self.noise(x, shape, functools.partial(_dropout_mask, rate))

    def noise(self, x: Tensor, shape: Shape, draw: Callable[..., Array]) -> Tensor:
        """Calls of this network on an equal `x` get one draw, and so are computed once."""
        self._draws += 1
        site = (self._network, self._draws)
        return Tensor("noise_for_input", [x], shape, "float32", site=site, draw=draw)
