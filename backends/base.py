"""What a framework must provide: parameter storage, and programs lowered from graphs."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Protocol

from twinrl.backends.graph import Graph
from twinrl.backends.optimizers import Optimizer
from twinrl.backends.tensor import Array, Parameter
from twinrl.backends.training import Recipe, StagedStep, Stages, Step, Storage

#: What `Backend.own_threads` gives when the thread count is right already.
UNCHANGED = nullcontext()


class Program(Protocol):
    def run(self, feeds: Sequence[Array]) -> dict[str, Array]:
        """Compute the outputs from arrays that match `Graph.feeds`. The caller owns the results."""


class Backend(ABC):
    """A framework on a device. Get one from `get_backend` and hand it to what needs it."""

    name: str
    #: That of the large layers in training steps. It is float32 wherever bf16 is not to be had.
    precision = "float32"
    #: Whether it hands whole training steps to a compiler.
    compiles = False

    def own_threads(self) -> AbstractContextManager[None]:
        """Have this backend's thread count within the block, and the earlier one after it.

        Each call that computes does this itself. A block around a loop spares them the switch.
        """
        return UNCHANGED

    def sharing_cores(self, with_workers: bool = False) -> AbstractContextManager[None]:
        """Within the block, give way to other processes whenever the cores are crowded.

        They always are `with_workers`: processes that need them between two of its calls.
        """
        return UNCHANGED

    def could_compile(self) -> bool:
        """Whether `compile` is off, and yet to be had."""
        return False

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

    def lower_acting(self, graph: Graph, storage: Mapping[Parameter, Storage]) -> Program:
        """The same for a graph that runs at every step, and so is worth more work at the start."""
        return self.lower(graph, storage)

    def lower_step(self, recipe: Recipe) -> Step:
        """Build a whole training step. By default the host joins the stages of `lower_training`."""
        stages = self.lower_training(recipe.graph, recipe.storage, recipe.optimizer, recipe.slots)
        return StagedStep(recipe, stages, self.write, self.blend)

    def lower_training(
        self,
        graph: Graph,
        storage: Mapping[Parameter, Storage],
        optimizer: Optimizer,
        slots: Mapping[Parameter, Sequence[Storage]],
    ) -> Stages:
        """As `lower`, with gradients for the parameters that have optimiser `slots` alone."""
        raise NotImplementedError
