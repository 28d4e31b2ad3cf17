"""The named parts whose states make up a checkpoint."""

from typing import TypeVar

from twinrl.backends.state import State, Stateful
from twinrl.errors import UsageError

S = TypeVar("S", bound=Stateful)
T = TypeVar("T")


class Parts:
    """A name is a key in stored checkpoints, so it must never change."""

    def __init__(self) -> None:
        self.by_name: dict[str, Stateful] = {}

    def keep(self, name: str, part: S) -> S:
        if name in self.by_name:
            raise UsageError(f"there already is a part named {name!r}")
        self.by_name[name] = part
        return part

    def of_type(self, kind: type[T]) -> list[T]:
        return [part for part in self.by_name.values() if isinstance(part, kind)]

    def state(self) -> State:
        return {name: part.state() for name, part in self.by_name.items()}

    def load_state(self, state: State) -> None:
        for name, part in self.by_name.items():
            part.load_state(state[name])
