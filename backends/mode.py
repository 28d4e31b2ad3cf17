"""Which networks are in training mode while a function is traced, and what they assign."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from twinrl.backends.tensor import Parameter, Tensor


@dataclass(frozen=True)
class TracingMode:
    #: The networks that the traced update trains.
    trained: Collection[object] = ()
    #: What `network(x, training=...)` asked for, during that call.
    forced: bool | None = None
    assignments: dict[Parameter, list[Tensor]] = field(default_factory=dict)

    def is_training(self, network: object) -> bool:
        return network in self.trained if self.forced is None else self.forced


# Losses call networks with tensors alone, so the mode cannot travel as an argument.
_CURRENT: ContextVar[TracingMode] = ContextVar("mode")


def current_mode() -> TracingMode:
    return _CURRENT.get(TracingMode())


@contextmanager
def using(mode: TracingMode) -> Iterator[TracingMode]:
    token = _CURRENT.set(mode)
    try:
        yield mode
    finally:
        _CURRENT.reset(token)
