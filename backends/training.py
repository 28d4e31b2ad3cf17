"""A training step as backends see it: whole, or in stages that the host joins."""

import math
from collections.abc import Callable, Mapping, Sequence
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


class StagedStep:
    """The framework differentiates, the host checks and clips, and the framework steps."""

    def __init__(
        self,
        recipe: Recipe,
        stages: Stages,
        write: Callable[[Storage, Array], None],
        blend: Callable[[Sequence[Storage], Sequence[Storage], float], None],
    ) -> None:
        self._recipe, self._stages, self._write, self._blend = recipe, stages, write, blend

    def run(self, feeds: Sequence[Array], lr: float, count: int) -> Outcome:
        recipe = self._recipe
        outputs, norms = self._stages.differentiate(feeds)
        # A finite loss proves little: nnabla's relu and max swallow NaN.
        is_finite = math.isfinite(outputs["loss"]) and math.isfinite(sum(norms))
        for name in recipe.graph.assigned:
            is_finite &= bool(np.isfinite(outputs[name]).all())
        if is_finite:
            scales = recipe.clip.scales(norms) if recipe.clip else [1.0] * len(norms)
            self._stages.step(scales, lr, count)
            for name, buffer in recipe.graph.assigned.items():
                self._write(recipe.storage[buffer], outputs[name])
            if recipe.targets:
                self._blend(recipe.targets, recipe.sources, recipe.tau)
        return Outcome(outputs, norms, is_finite)

    def gradients(self) -> list[Array]:
        return self._stages.gradients()
