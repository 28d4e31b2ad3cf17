"""What a framework must provide: parameter storage, and programs lowered from graphs."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol, TypeAlias

from twinrl.backends.graph import Graph
from twinrl.backends.optimizers import Optimizer
from twinrl.backends.tensor import Array, Parameter

#: A backend's own handle to one float32 array.
Storage: TypeAlias = Any

#: What `Backend.own_threads` gives when the thread count is right already.
UNCHANGED = nullcontext()


class Program(Protocol):
    def run(self, feeds: Sequence[Array]) -> dict[str, Array]:
        """Compute the outputs from arrays that match `Graph.feeds`. The caller owns the results."""


class Trainer(Protocol):
    def differentiate(self, feeds: Sequence[Array]) -> tuple[dict[str, Array], list[float]]:
        """Return the outputs, and the norm of the "loss"'s gradient for each trained parameter."""

    def gradients(self) -> list[Array]:
        """Copies of the gradients that `differentiate` found."""

    def step(self, scales: Sequence[float], lr: float, count: int) -> None:
        """Scale each gradient, then take one optimiser step in place."""


class Backend(ABC):
    """A framework on a device. Get one from `get_backend` and hand it to what needs it."""

    name: str
    #: That of the large layers in training steps. It is float32 wherever bf16 is not to be had.
    precision = "float32"

    def own_threads(self) -> AbstractContextManager[None]:
        """Have this backend's thread count within the block, and the earlier one after it.

        Each call that computes does this itself. A block around a loop spares them the switch.
        """
        return UNCHANGED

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
    def lower(self, graph: Graph, storage: Mapping[Parameter, Storage]) -> Program:
        """Build the framework's own form of `graph`."""

    @abstractmethod
    def lower_training(
        self,
        graph: Graph,
        storage: Mapping[Parameter, Storage],
        optimizer: Optimizer,
        slots: Mapping[Parameter, Sequence[Storage]],
    ) -> Trainer:
        """The same with gradients, for the parameters that have optimiser `slots` alone."""
