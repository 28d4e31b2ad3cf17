"""Optimisers and gradient clipping, each defined once by its formula.

`step` uses only arithmetic operators, so it runs in place on NumPy, nnabla and torch arrays.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol


class Optimizer(Protocol):
    @property
    def slots(self) -> tuple[str, ...]:
        """The names of the arrays kept for each parameter. They start at zero."""

    def step(
        self, parameter: Any, gradient: Any, slots: Sequence[Any], lr: float, count: int
    ) -> None:
        """Update the parameter and its slots in place. `count` is 1 on the first step."""


@dataclass(frozen=True)
class RMSprop:
    """RMSprop, with the `decay` of its mean square, and `eps` outside the root."""

    decay: float = 0.99
    eps: float = 1e-8

    slots = ("square",)

    def step(
        self, parameter: Any, gradient: Any, slots: Sequence[Any], lr: float, count: int
    ) -> None:
        (square,) = slots
        square *= self.decay
        square += gradient * gradient * (1 - self.decay)
        parameter -= gradient * lr / (square**0.5 + self.eps)


@dataclass(frozen=True)
class CenteredRMSprop:
    """Graves's RMSprop, with the `decay` of its moments, and `eps` inside the root."""

    decay: float = 0.95
    eps: float = 1e-4

    slots = ("mean", "variance")

    def step(
        self, parameter: Any, gradient: Any, slots: Sequence[Any], lr: float, count: int
    ) -> None:
        mean, variance = slots
        deviation = gradient - mean
        mean += deviation * (1 - self.decay)
        # Equal to E[g²] - E[g]², but rounding cannot take it below zero.
        variance += deviation * deviation * (1 - self.decay)
        variance *= self.decay
        parameter -= gradient * lr / (variance + self.eps) ** 0.5


@dataclass(frozen=True)
class Adam:
    """Adam, with the decays `beta1` and `beta2`. `eps` is added after bias correction."""

    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-8

    slots = ("mean", "square")

    def step(
        self, parameter: Any, gradient: Any, slots: Sequence[Any], lr: float, count: int
    ) -> None:
        self.step_by(parameter, gradient, slots, *self.corrected(lr, count))

    def corrected(self, lr: float, count: int) -> tuple[float, float]:
        """The rate and the `eps` that have this step's bias correction in them."""
        root = math.sqrt(1 - self.beta2**count)
        return lr * root / (1 - self.beta1**count), self.eps * root

    def step_by(
        self, parameter: Any, gradient: Any, slots: Sequence[Any], rate: Any, eps: Any
    ) -> None:
        mean, square = slots
        mean += (gradient - mean) * (1 - self.beta1)
        square *= self.beta2
        square += gradient * gradient * (1 - self.beta2)
        parameter -= mean * rate / (square**0.5 + eps)


@dataclass(frozen=True)
class ClipNorm:
    """Scale gradients down to a norm of `limit`: all as one vector, or `per_tensor`."""

    limit: float
    per_tensor: bool = False

    def scales(self, norms: Sequence[float]) -> list[float]:
        if not self.per_tensor:
            norms = [math.hypot(*norms)] * len(norms)
        return [self.limit / max(norm, self.limit) for norm in norms]
