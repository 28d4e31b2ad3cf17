"""A training step as backends see it: whole, or in stages that the host joins."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from twinrl.backends.graph import Graph
from twinrl.backends.optimizers import ClipNorm, Optimizer
from twinrl.backends.tensor import Array, Parameter

#: A backend's own handle to one float32 array.
Storage: TypeAlias = Any


class Recipe(NamedTuple):
    """All that one training step reads and writes."""

    #: It has a scalar "loss".
    graph: Graph
    #: That of the graph's parameters, and of the buffers that it assigns.
    storage: Mapping[Parameter, Storage]
    optimizer: Optimizer
    #: The optimiser's arrays, for the parameters to train and no others.
    slots: Mapping[Parameter, Sequence[Storage]]
    clip: ClipNorm | None
    #: After the step, each target moves a fraction `tau` of the way to its source.
    targets: Sequence[Storage]
    sources: Sequence[Storage]
    tau: float
    #: Before the step, each of `decayed` moves `lr` times this much of the way to its `zeros`.
    weight_decay: float = 0.0
    decayed: Sequence[Storage] = ()
    zeros: Sequence[Storage] = ()


class Outcome(NamedTuple):
    outputs: dict[str, Array]
    #: That of the loss's gradient for each trained parameter, before clipping.
    norms: list[float]
    #: Whether the loss, the norms and the buffers' new values are all finite.
    is_finite: bool


class Step(Protocol):
    def run(self, feeds: Sequence[Array], lr: float, count: int) -> Outcome:
        """Unless the outcome is finite, nothing is written. `count` is 1 on the first step."""

    def gradients(self) -> list[Array]:
        """Copies of the last run's gradients, before clipping."""


class Stages(Protocol):
    def differentiate(self, feeds: Sequence[Array]) -> tuple[dict[str, Array], list[float]]:
        """Return the outputs, and the norm of the "loss"'s gradient for each trained parameter."""

    def gradients(self) -> list[Array]:
        """Copies of the gradients that `differentiate` found."""

    def step(self, scales: Sequence[float], lr: float, count: int) -> None:
        """Scale each gradient, then take one optimiser step in place."""


class Arithmetic(Protocol):
    """The means of `take_step`: on the host with real values, or on a compiler's stand-ins."""

    lr: Any

    def may_write(self, loss: Any, norms: Any, buffers: Iterable[Any]) -> bool:
        """False unless all are finite. A compiler says True, and makes each write conditional."""

    def optimise(self, norms: Any) -> None:
        """Clip the gradients, and take one step of the optimiser."""

    def write(self, storage: Storage, value: Any) -> None: ...

    def blend(self, targets: Sequence[Storage], sources: Sequence[Storage], tau: float) -> None: ...


def take_step(recipe: Recipe, outputs: Mapping[str, Any], norms: Any, means: Arithmetic) -> bool:
    """All that follows the gradients, on every backend. Return whether it has written anything."""
    assigned = {buffer: outputs[name] for name, buffer in recipe.graph.assigned.items()}
    # A finite loss proves little: nnabla's relu and max swallow NaN.
    if not means.may_write(outputs["loss"], norms, assigned.values()):
        return False
    if recipe.decayed:
        means.blend(recipe.decayed, recipe.zeros, means.lr * recipe.weight_decay)
    means.optimise(norms)
    for buffer, value in assigned.items():
        means.write(recipe.storage[buffer], value)
    if recipe.targets:
        means.blend(recipe.targets, recipe.sources, recipe.tau)
    return True


class StagedStep:
    """The framework differentiates, the host checks and clips, and the framework steps."""

    lr: float

    def __init__(
        self, recipe: Recipe, stages: Stages, write: Callable[..., None], blend: Callable[..., None]
    ) -> None:
        self._recipe, self._stages, self.write, self.blend = recipe, stages, write, blend

    def run(self, feeds: Sequence[Array], lr: float, count: int) -> Outcome:
        self.lr, self._count = lr, count
        outputs, norms = self._stages.differentiate(feeds)
        return Outcome(outputs, norms, take_step(self._recipe, outputs, norms, self))

    def may_write(self, loss: Any, norms: Sequence[float], buffers: Iterable[Array]) -> bool:
        is_finite = math.isfinite(loss) and math.isfinite(sum(norms))
        return is_finite and all(np.isfinite(x).all() for x in buffers)

    def optimise(self, norms: Sequence[float]) -> None:
        clip = self._recipe.clip
        self._stages.step(clip.scales(norms) if clip else [1.0] * len(norms), self.lr, self._count)

    def gradients(self) -> list[Array]:
        return self._stages.gradients()
