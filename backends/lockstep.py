"""A backend that runs two others side by side and measures how far they differ.

An algorithm trains on it unchanged. Every program runs on both backends from a common state, and
after each step the second one's state is set back to the first one's. A buffer's new value is
compared as an output of the update.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from twinrl.backends.base import Backend, Program
from twinrl.backends.graph import Graph
from twinrl.backends.summaries import UNCOMPARED
from twinrl.backends.tensor import Array, Parameter, Shape, Tensor
from twinrl.backends.training import Outcome, Recipe, Storage

TOLERANCE = 1e-4
_BRANCHING = ("max", "max_pool", "argmax", "less", "less_equal", "equal")

#: Relative differences by (kind of tensor, its name).
Differences = dict[tuple[str, str], float]
_Side = tuple[Backend, Mapping[Parameter, Storage]]


def relative_difference(a: Array, b: Array, least_norm: float = 0.0) -> float:
    """‖a - b‖ / max(‖a‖, ‖b‖); infinite where that is undefined because of a NaN or infinity."""
    if np.array_equal(a, b):
        return 0.0
    a, b = a.astype(np.float64), b.astype(np.float64)
    with np.errstate(all="ignore"):
        ratio = np.linalg.norm(a - b) / np.max([np.linalg.norm(a), np.linalg.norm(b), least_norm])
    return float(ratio) if np.isfinite(ratio) else np.inf


@dataclass
class _Pair:
    first: Storage
    second: Storage
    name: str


class Lockstep(Backend):
    def __init__(self, first: Backend, second: Backend) -> None:
        self.name, self.compiles = first.name, first.compiles
        self.first, self.second = first, second
        #: The largest difference seen for each tensor.
        self.worst: Differences = {}
        self.updates = 0
        #: Updates left out because they hit a kink, or Adam magnified rounding noise.
        self.set_aside = 0

    def note(self, differences: Differences) -> None:
        for key, difference in differences.items():
            self.worst[key] = max(self.worst.get(key, 0.0), difference)

    def compare_and_rejoin(self, pair: _Pair) -> float:
        value = self.read(pair)
        difference = relative_difference(value, self.second.read(pair.second))
        self.second.write(pair.second, value)
        return difference

    def allocate(self, name: str, value: Array) -> _Pair:
        return _Pair(self.first.allocate(name, value), self.second.allocate(name, value), name)

    def read(self, storage: _Pair) -> Array:
        return self.first.read(storage.first)

    def write(self, storage: _Pair, value: Array) -> None:
        self.first.write(storage.first, value)
        self.second.write(storage.second, value)

    def blend(self, targets: Sequence[_Pair], sources: Sequence[_Pair], tau: float) -> None:
        self.first.blend([x.first for x in targets], [x.first for x in sources], tau)
        self.second.blend([x.second for x in targets], [x.second for x in sources], tau)
        # Filed under the source's name, so that each parameter has one row in a report.
        pairs = zip(targets, sources, strict=True)
        self.note({("target", source.name): self.compare_and_rejoin(x) for x, source in pairs})

    def lower(self, graph: Graph, storage: Mapping[Parameter, _Pair]) -> Program:
        return _LockstepProgram(self, [side.lower(graph, own) for side, own in self.sides(storage)])

    def lower_acting(self, graph: Graph, storage: Mapping[Parameter, _Pair]) -> Program:
        programs = [side.lower_acting(graph, own) for side, own in self.sides(storage)]
        return _LockstepProgram(self, programs)

    def lower_step(self, recipe: Recipe) -> "_LockstepStep":
        return _LockstepStep(self, recipe)

    def sides(self, storage: Mapping[Parameter, _Pair]) -> list[_Side]:
        return [
            (self.first, {p: pair.first for p, pair in storage.items()}),
            (self.second, {p: pair.second for p, pair in storage.items()}),
        ]


class _Outputs:
    """A small output can pass close to zero, so its scale is its largest norm so far."""

    def __init__(self) -> None:
        self._scales: dict[str, float] = {}

    def compare(self, first: Mapping[str, Array], second: Mapping[str, Array]) -> Differences:
        for name, value in first.items():
            if name.startswith(UNCOMPARED):
                continue
            self._scales[name] = max(self._scales.get(name, 0), float(np.linalg.norm(value * 1.0)))
        return {
            ("output", name): relative_difference(first[name], second[name], scale)
            for name, scale in self._scales.items()
        }


class _LockstepProgram:
    def __init__(self, backend: Lockstep, programs: Sequence[Program]) -> None:
        self._programs = programs
        self._backend = backend
        self._outputs = _Outputs()

    def run(self, feeds: Sequence[Array]) -> dict[str, Array]:
        first, second = (program.run(feeds) for program in self._programs)
        self._backend.note(self._outputs.compare(first, second))
        return first


class _LockstepStep:
    def __init__(self, backend: Lockstep, recipe: Recipe) -> None:
        self._first = backend.first.lower_step(_half_of(recipe, lambda pair: pair.first))
        self._second = backend.second.lower_step(_half_of(recipe, lambda pair: pair.second))
        self._kinks = _Kinks(recipe.graph, backend.sides(recipe.storage))
        self._backend, self._recipe = backend, recipe
        self._trained = [recipe.storage[p] for p in recipe.slots]
        self._outputs = _Outputs()

    def run(self, feeds: Sequence[Array], lr: float, count: int) -> Outcome:
        backend, recipe = self._backend, self._recipe
        on_a_kink = self._kinks.split_by_rounding(feeds)
        first, second = self._first.run(feeds, lr, count), self._second.run(feeds, lr, count)
        if not first.is_finite:
            return first
        found = self._outputs.compare(first.outputs, second.outputs)
        found["gradient", "(norms)"] = relative_difference(*np.array([first.norms, second.norms]))
        found |= self._compare_targets()
        unexplained = self._compare_trained(found)
        if recipe.graph.assigned:
            names = [pair.name for pair in self._trained]
            for name in _cancelled_biases(names, first.norms, second.norms):
                del unexplained["parameter", name]
                for kind in ("gradient", "parameter", "optimiser"):
                    del found[kind, name]
        for buffer in recipe.graph.assigned.values():
            backend.compare_and_rejoin(recipe.storage[buffer])
        explained = on_a_kink or max((found | unexplained).values()) <= TOLERANCE
        if explained and max(found.values()) > TOLERANCE:
            backend.set_aside += 1
        else:
            backend.updates += 1
            backend.note(found)
        return first

    def _compare_targets(self) -> Differences:
        """Without their share of what the step has just made their sources differ by."""
        backend, recipe, found = self._backend, self._recipe, {}
        for target, source in zip(recipe.targets, recipe.sources, strict=True):
            apart = backend.read(source) - backend.second.read(source.second)
            second = backend.second.read(target.second) + recipe.tau * apart
            backend.second.write(target.second, second)
            found["target", source.name] = backend.compare_and_rejoin(target)
        return found

    def _compare_trained(self, found: Differences) -> Differences:
        """Add to `found`. Return what remains once rounding noise in the gradients is left out."""
        backend, unexplained = self._backend, {}
        gradients = zip(self._first.gradients(), self._second.gradients(), strict=True)
        slots = self._recipe.slots.values()
        for pair, own, (a, b) in zip(self._trained, slots, gradients, strict=True):
            found["gradient", pair.name] = relative_difference(a, b)
            # Adam scales any gradient to a full step, even a 0 that rounding made ±1e-9.
            noise = abs(a - b) > TOLERANCE * abs(a)
            first, second = backend.read(pair), backend.second.read(pair.second)
            unexplained["parameter", pair.name] = relative_difference(
                first, np.where(noise, first, second)
            )
            found["parameter", pair.name] = backend.compare_and_rejoin(pair)
            found["optimiser", pair.name] = max(map(backend.compare_and_rejoin, own))
        return unexplained

    def gradients(self) -> list[Array]:
        return self._first.gradients()


def _half_of(recipe: Recipe, pick: Callable[[_Pair], Storage]) -> Recipe:
    return recipe._replace(
        storage={p: pick(pair) for p, pair in recipe.storage.items()},
        slots={p: [pick(pair) for pair in own] for p, own in recipe.slots.items()},
        targets=[pick(pair) for pair in recipe.targets],
        sources=[pick(pair) for pair in recipe.sources],
        decayed=[pick(pair) for pair in recipe.decayed],
        zeros=[pick(pair) for pair in recipe.zeros],
    )


def _cancelled_biases(names: Sequence[str], *norms: Sequence[float]) -> list[str]:
    """Biases whose gradient on both backends is only rounding, beside that of their layer.

    A batch norm subtracts any bias before it, so there the true gradient is 0.
    """
    largest = dict(zip(names, np.max(norms, axis=0), strict=True))
    return [
        name
        for name, norm in largest.items()
        if name.endswith("/bias")
        and norm < TOLERANCE * largest.get(name.removesuffix("bias") + "weight", 0)
    ]


class _Kinks:
    """Detects that two backends took different branches on values that agree up to rounding.

    A ReLU input of +1e-9 on one and -1e-9 on the other changes a gradient by far more than the
    tolerance, though both are right. Branches are decided here, from each backend's values, so a
    wrong comparison or argmax in a backend is never mistaken for rounding.
    """

    def __init__(self, graph: Graph, sides: Sequence[_Side]) -> None:
        self._branches = [
            (node, [node] if _is_relu(node) else node.inputs)
            for node in graph.nodes
            if _is_relu(node) or node.op in _BRANCHING
        ]
        probe = Graph({str(id(x)): x for _, operands in self._branches for x in operands})
        positions = {feed: i for i, feed in enumerate(graph.feeds)}
        self._positions = [positions[feed] for feed in probe.feeds]
        # A compiled backend's values must come from compiled code too.
        self._probes = [side.lower_acting(probe, own) for side, own in sides if self._branches]

    def split_by_rounding(self, feeds: Sequence[Array]) -> bool:
        results = [probe.run([feeds[i] for i in self._positions]) for probe in self._probes]
        for node, operands in self._branches:
            first, second = ([result[str(id(x))] for x in operands] for result in results)
            if not np.array_equal(_branch(node, *first), _branch(node, *second)):
                return all(
                    relative_difference(*np.nan_to_num([a, b], neginf=0)) <= TOLERANCE / 10
                    for a, b in zip(first, second, strict=True)
                )
        return False


def _is_relu(node: Tensor) -> bool:
    return node.op == "relu" or bool(node.attrs.get("relu"))


def _branch(node: Tensor, a: Array, b: Array | float = 0.0) -> Array:
    if node.op == "max_pool":
        return _winners(a, **node.attrs)
    branch: Array = a.argmax(node.attrs["axis"]) if "axis" in node.attrs else np.sign(a - b)
    return branch


def _winners(images: Array, kernel: Shape, stride: Shape, padding: Shape) -> Array:
    """The place of the largest entry in each window."""
    padded = np.pad(images, [(n, n) for n in (0, 0, *padding)], constant_values=-np.inf)
    windows = sliding_window_view(padded, (1, 1, *kernel))[:, :, :: stride[0], :: stride[1]]
    winners: Array = windows.reshape(*windows.shape[:4], -1).argmax(-1)
    return winners
