"""The named parts whose states make up a checkpoint."""

import copy
from typing import TypeVar

import numpy as np

from twinrl.backends.state import State, Stateful
from twinrl.common.core import seeding

S = TypeVar("S", bound=Stateful)
T = TypeVar("T")


class Parts:
    """A name is a key in stored checkpoints, so it must never change."""

    def __init__(self) -> None:
        self._parts: dict[str, Stateful] = {}

    def keep(self, name: str, part: S) -> S:
        if name in self._parts:
            raise ValueError(f"there already is a part named {name!r}")
        self._parts[name] = part
        return part

    def generator(self, seed: int, purpose: str) -> np.random.Generator:
        rng = seeding.generator(seed, purpose)
        self.keep(f"generator {purpose}", seeding.GeneratorState(rng))
        return rng

    @property
    def by_name(self) -> dict[str, Stateful]:
        return dict(self._parts)

    def of_type(self, kind: type[T]) -> list[T]:
        return [part for part in self._parts.values() if isinstance(part, kind)]

    def state(self) -> State:
        return {name: part.state() for name, part in self._parts.items()}

    def copy_from(self, other: "Parts", but: str | None = None) -> None:
        for name, part in self._parts.items():
            if name != but:
                part.load_state(copy.deepcopy(other._parts[name].state()))

    def load_state(self, state: State) -> None:
        for name, part in self._parts.items():
            part.load_state(state[name])
