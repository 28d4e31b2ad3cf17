"""Layers: ops together with the named parameters that they need."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from twinrl.backends import ops
from twinrl.backends.mode import current_mode
from twinrl.backends.norms import batch_norm, batch_renorm
from twinrl.backends.tensor import Array, Parameter, Shape, Tensor, fail, require

Initializer: TypeAlias = Callable[[np.random.Generator, Shape], Array]


def glorot_uniform(rng: np.random.Generator, shape: Shape) -> Array:
    limit = math.sqrt(6 / ((shape[0] + shape[1]) * math.prod(shape[2:])))
    return rng.uniform(-limit, limit, shape)


def orthogonal(gain: float) -> Initializer:
    """Orthonormal rows or columns, whichever are fewer, times `gain` (Saxe et al., 2014)."""

    def draw(rng: np.random.Generator, shape: Shape) -> Array:
        rows, columns = shape[0], math.prod(shape[1:])
        q, r = np.linalg.qr(rng.standard_normal((max(rows, columns), min(rows, columns))))
        q *= gain * np.sign(r.diagonal())
        return (q if rows >= columns else q.T).reshape(shape)

    return draw


def filled(value: float) -> Initializer:
    return lambda _, shape: np.full(shape, value)


def uniform(limit: float) -> Initializer:
    return lambda rng, shape: rng.uniform(-limit, limit, shape)


class Layers:
    """Handed to a network's function. Each layer is named, and infers its input size."""

    def __init__(
        self,
        find: Callable[[str, Shape, Initializer, bool], Tensor],
        network: object = None,
        training: bool = False,
    ) -> None:
        #: Whether this call of the network is in training mode.
        self.training = training
        self._find = find
        self._network = network
        self._used: set[str] = set()
        self._dropouts = 0

    def parameter(self, name: str, shape: Shape, init: Initializer) -> Tensor:
        return self._claim(name, shape, init, trainable=True)

    def buffer(self, name: str, shape: Shape, init: Initializer) -> Tensor:
        """An array that is saved with the weights and followed by targets, but never trained."""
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
        padding: int = 0,
        init: Initializer = glorot_uniform,
    ) -> Tensor:
        if x.ndim != 4:
            fail(f"conv needs (batch, channels, height, width), not {x.shape}")
        weight = self.parameter(f"{name}/weight", (channels, x.shape[1], kernel, kernel), init)
        bias = self.parameter(f"{name}/bias", (channels,), filled(0))
        return ops.conv2d(x, weight, bias, stride, padding)

    def layer_norm(self, name: str, x: Tensor) -> Tensor:
        """Normalise each sample over all of its axes."""
        scale = self.parameter(f"{name}/scale", x.shape[1:], filled(1))
        return ops.layer_norm(x, scale, self.parameter(f"{name}/bias", x.shape[1:], filled(0)))

    def batch_norm(self, name: str, x: Tensor, momentum: float = 0.1, eps: float = 1e-5) -> Tensor:
        """Normalise each entry of axis 1 over all other axes, or by its running statistics."""
        scale, bias, running = self._norm_arrays(name, x)
        if not self.training:
            return batch_norm(x, scale, bias, eps, running)[0]
        y, seen = batch_norm(x, scale, bias, eps)
        self._follow(running, seen, momentum)
        return y

    def batch_renorm(
        self, name: str, x: Tensor, start: int = 0, momentum: float = 0.01, eps: float = 1e-3
    ) -> Tensor:
        """A batch norm that trains on its running statistics too, after `start` updates."""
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
        """In training mode, zero each entry with probability `rate`, and scale up the others."""
        require("float32", "dropout", x)
        if not 0 <= rate < 1:
            fail(f"dropout needs a rate from 0 up to but not including 1, not {rate}")
        if not self.training or rate == 0:
            return x
        shape = (*x.shape[:2], *[1] * (x.ndim - 2)) if whole_channels else x.shape
        self._dropouts += 1
        # Calls of this network on equal inputs get one mask, and so are computed once.
        site = (self._network, self._dropouts)
        noise = Tensor("uniform_for_input", [x], shape, "float32", site=site)
        return x * ((noise >= rate).to_float() / (1 - rate))
