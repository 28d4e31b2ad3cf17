"""What a framework must provide: parameter storage, and programs lowered from graphs."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeAlias

from twinrl.backends.graph import Graph
from twinrl.backends.optimizers import Optimizer
from twinrl.backends.tensor import Array, Parameter

#: A backend's own handle to one float32 array.
Storage: TypeAlias = Any


class Program(Protocol):
    def run(self, feeds: Sequence[Array]) -> dict[str, Array]:
        """Compute the outputs from arrays that match `Graph.feeds`. The caller owns the results."""

    def backward(self) -> list[float]:
        """Differentiate the last run's "loss". Return the norm of each trained gradient."""

    def gradients(self) -> list[Array]:
        """Copies of the gradients that `backward` found."""

    def step(
        self,
        optimizer: Optimizer,
        slots: Sequence[Sequence[Storage]],
        scales: Sequence[float],
        lr: float,
        count: int,
    ) -> None:
        """Scale each gradient, then take one optimiser step in place."""


class Backend(ABC):
    """A framework on a device. Get one from `get_backend` and hand it to what needs it."""

    name: str

    @abstractmethod
    def allocate(self, name: str, value: Array) -> Storage:
        """Store a copy of `value`. The name serves only in reports."""

    @abstractmethod
    def read(self, storage: Storage) -> Array:
        """Return a C-ordered copy."""

    @abstractmethod
    def write(self, storage: Storage, value: Array) -> None: ...

    @abstractmethod
    def blend(self, targets: Sequence[Storage], sources: Sequence[Storage], tau: float) -> None:
        """target += tau * (source - target); an exact copy when tau is 1."""

    @abstractmethod
    def lower(
        self, graph: Graph, storage: Mapping[Parameter, Storage], trained: Sequence[Parameter] = ()
    ) -> Program:
        """Build the framework's own form of `graph`, with gradients for `trained` alone."""
