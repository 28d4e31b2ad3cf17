"""Layers: ops together with the named parameters that they need."""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from twinrl.backends import ops
from twinrl.backends.tensor import Array, Shape, Tensor, fail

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


class Layers:
    """Handed to a network's function. Each layer is named, and infers its input size."""

    def __init__(self, find: Callable[[str, Shape, Initializer], Tensor]) -> None:
        self._find = find
        self._used: set[str] = set()

    def parameter(self, name: str, shape: Shape, init: Initializer) -> Tensor:
        if name in self._used:
            fail(f"two layers both use the parameter name {name!r}")
        self._used.add(name)
        return self._find(name, shape, init)

    def dense(self, name: str, x: Tensor, units: int, init: Initializer = glorot_uniform) -> Tensor:
        weight = self.parameter(f"{name}/weight", (x.shape[-1], units), init)
        return ops.dense(x, weight, self.parameter(f"{name}/bias", (units,), filled(0)))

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
