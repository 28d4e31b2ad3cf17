"""Recurrent cells. A state is one float array, (batch, width), and an episode starts from zeros."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from twinrl.backends import Layers, Tensor, ops
from twinrl.backends.layers import orthogonal
from twinrl.backends.tensor import Array, Shape, fail
from twinrl.common.core.config import Config
from twinrl.common.core.settings import setting


class Cell(ABC):
    """One layer of `size` units. Its gates are in torch's order, and its weights transposed."""

    num_gates: ClassVar[int]
    #: A state has this many parts of `size` numbers. The first is the cell's output.
    num_parts: ClassVar[int]

    def __init__(self, layers: Layers, name: str, size: int) -> None:
        self._layers, self._name, self._size = layers, name, size
        gates = self.num_gates * size
        self._weight = layers.parameter(f"{name}/state/weight", (size, gates), orthogonal(1))
        self._bias = layers.parameter(f"{name}/state/bias", (gates,), self._first_bias)

    def _first_bias(self, _: np.random.Generator, shape: Shape) -> Array:
        """The second gate of either cell keeps the old state. It starts mostly open."""
        bias = np.zeros(shape)
        bias[self._size : 2 * self._size] = 1
        return bias

    @abstractmethod
    def _advance(self, from_input: Tensor, from_state: Tensor, parts: list[Tensor]) -> list[Tensor]:
        """The next state's parts, given what the input and the last output add to the gates."""

    def step(self, x: Tensor, state: Tensor) -> Tensor:
        """From (batch, features) and a state to the next state, which begins with the output."""
        parts = self._next(self._project(x), _split(state, self.num_parts))
        return ops.concatenate(parts, axis=1)

    def unroll(
        self, x: Tensor, state: Tensor, first: Tensor | None = None, fresh: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """From (batch, time, features) to the (batch, time, size) outputs and the last state.

        A step for which `first`, (batch, time), is true starts from zeros, or else from its own
        entry of `fresh`, (batch, time, width). No gradient passes back from it.
        """
        if x.ndim != 3 or (first is not None and first.shape != x.shape[:2]):
            fail(f"unroll needs (batch, time, features) and (batch, time), not {x!r} and {first!r}")
        batch, time, _ = x.shape
        parts, outputs = _split(state, self.num_parts), []
        projected = self._project(x.reshape(batch * time, -1)).reshape(batch, -1)
        for t, from_input in enumerate(_split(projected, time)):
            if first is not None:
                starts: Sequence[Tensor | float] = [0.0] * len(parts)
                if fresh is not None:
                    starts = _split(fresh[:, t], len(parts))
                pairs = zip(starts, parts, strict=True)
                parts = [ops.where(first[:, t : t + 1], start, part) for start, part in pairs]
            parts = self._next(from_input, parts)
            outputs.append(parts[0])
        return ops.concatenate(outputs, 1).reshape(batch, time, -1), ops.concatenate(parts, 1)

    def _project(self, x: Tensor) -> Tensor:
        gates = self.num_gates * self._size
        return self._layers.dense(f"{self._name}/input", x, gates, orthogonal(1))

    def _next(self, from_input: Tensor, parts: list[Tensor]) -> list[Tensor]:
        return self._advance(from_input, ops.dense(parts[0], self._weight, self._bias), parts)


class LSTM(Cell):
    """Hochreiter and Schmidhuber, 1997. Its state is the output, followed by the memory cells."""

    num_gates, num_parts = 4, 2

    def _advance(self, from_input: Tensor, from_state: Tensor, parts: list[Tensor]) -> list[Tensor]:
        write, keep, candidate, read = _split(from_input + from_state, 4)
        cells = ops.sigmoid(keep) * parts[1] + ops.sigmoid(write) * ops.tanh(candidate)
        return [ops.sigmoid(read) * ops.tanh(cells), cells]


class GRU(Cell):
    """Cho et al., 2014, with the reset gate applied after the product, as torch and cuDNN do."""

    num_gates, num_parts = 3, 1

    def _advance(self, from_input: Tensor, from_state: Tensor, parts: list[Tensor]) -> list[Tensor]:
        end = 2 * self._size
        reset, keep = _split(ops.sigmoid(from_input[:, :end] + from_state[:, :end]), 2)
        candidate = ops.tanh(from_input[:, end:] + reset * from_state[:, end:])
        return [candidate + keep * (parts[0] - candidate)]


CELLS: dict[str, type[Cell]] = {"lstm": LSTM, "gru": GRU}


@dataclass(frozen=True, kw_only=True)
class RecurrentConfig(Config):
    recurrent: str | None = setting(
        None,
        "add a recurrent layer, which remembers the episode",
        choices=tuple(CELLS),
        on_load="match",
    )
    recurrent_size: int = setting(
        128, "units of the recurrent layer", at_least=1, on_load="match", needs="recurrent"
    )


def _split(x: Tensor, count: int) -> list[Tensor]:
    """Cut the columns into `count` equal pieces."""
    width = x.shape[1] // count
    return [x[:, start : start + width] for start in range(0, x.shape[1], width)]
