"""Traced functions and training steps. Both take and return NumPy arrays."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from twinrl.backends.base import Backend, Program
from twinrl.backends.graph import ONLY_OUTPUT, Graph, Traceable, trace
from twinrl.backends.network import Network
from twinrl.backends.optimizers import ClipNorm, Optimizer
from twinrl.backends.state import State, check_arrays
from twinrl.backends.summaries import Summaries
from twinrl.backends.tensor import Array, Parameter, Shape, Spec, fail
from twinrl.backends.training import Outcome, Recipe, Storage
from twinrl.errors import NonFiniteError


class Function:
    """A compiled function. Call it with NumPy arrays as keywords, for an array or a dict of them.

    Args:
        backend: Where it runs.
        function: Takes tensors as keywords, and returns a tensor or a dict of them.
        inputs: A `Spec` for each keyword. With a free batch size, each new size is traced again.
        rng: Draws its noise.
        acts_on: The batch size with which it is called at every step, if it is. --compile covers
            those calls.
    """

    def __init__(
        self,
        backend: Backend,
        function: Traceable,
        inputs: Mapping[str, Spec],
        rng: np.random.Generator | None = None,
        acts_on: int | None = None,
    ) -> None:
        def build(batch_size: int) -> tuple[_Feeder, Program]:
            graph = trace(function, inputs, batch_size)
            lower = backend.lower_acting if batch_size == acts_on else backend.lower
            return _Feeder(graph, inputs, batch_size, rng), lower(graph, _storage(graph))

        self._free = next((name for name, s in inputs.items() if s.shape[:1] == (None,)), "")
        self._build = functools.lru_cache(maxsize=16)(build)
        self._build(1)
        if acts_on and backend.compiles:
            self._build(acts_on)

    def __call__(self, **arrays: npt.ArrayLike) -> Any:
        shape = np.asarray(arrays.get(self._free, ())).shape
        feed, program = self._build(max(shape[0], 1) if shape else 1)
        outputs = program.run(feed(arrays))
        return outputs.get(ONLY_OUTPUT, outputs) if len(outputs) == 1 else outputs


class Update:
    """One training step: loss, gradients, clipping and optimiser. Call it with `(arrays, lr)`.

    Args:
        function: Takes tensors as keywords, and returns a dict of tensors with a scalar "loss".
        inputs: A `Spec` for each keyword. A call may leave out those that the graph does not read.
        networks: Those to train. They are traced in training mode, and only the parameters that
            the loss's gradient reaches are changed.
        optimizer: `Adam`, `RMSprop` or `CenteredRMSprop`.
        clip: A `ClipNorm` for the gradients.
        rng: Draws its noise.
        targets: Pairs of a target network and its source.
        tau: How far each of those targets moves after the step.
        weight_decay: Before the step, weights shrink by `lr` times this share, as in AdamW. Those
            of a network without inputs, such as a temperature, do not.
    """

    def __init__(
        self,
        function: Traceable,
        inputs: Mapping[str, Spec],
        networks: Sequence[Network],
        optimizer: Optimizer,
        clip: ClipNorm | None = None,
        rng: np.random.Generator | None = None,
        *,
        targets: Sequence[tuple[Network, Network]] = (),
        tau: float = 1.0,
        weight_decay: float = 0.0,
    ) -> None:
        #: Holds each `Summary` that `function` returns, which a call leaves out of its result.
        self.summaries = Summaries(function)
        self.graph = trace(self.summaries.tensors, inputs, trained=networks)
        loss = self.graph.outputs.get("loss")
        if loss is None or loss.shape or loss.dtype != "float32":
            fail(f'an update must return a scalar float32 "loss", not {loss!r}')
        reached = self.graph.reached_by_gradient("loss")
        #: The parameters that a step changes.
        self.trained = [
            p for net in networks for p in net.parameters.values() if p.trainable and p in reached
        ]
        if not self.trained:
            fail("the gradient of the loss reaches no parameter of the networks to train")
        self.count = 0
        #: The norm of all the last step's gradients as one vector, before clipping.
        self.gradient_norm = 0.0
        self._backend = backend = networks[0].backend
        self._optimizer = optimizer
        self._feed = _Feeder(self.graph, inputs, 1, rng)
        #: The inputs that the graph reads.
        self.reads = [name for name, _, _ in self._feed.expected]
        self._slots = {
            p: [backend.allocate(p.name, np.zeros(p.shape, np.float32)) for _ in optimizer.slots]
            for p in self.trained
        }
        storage = _storage(self.graph) | {p: p.storage for p in self.graph.assigned.values()}
        pairs = [pair for target, source in targets for pair in target.paired_with(source)]
        following, followed = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        recipe = Recipe(self.graph, storage, optimizer, self._slots, clip, following, followed, tau)
        if weight_decay:
            of_layers = {p for net in networks if net.inputs for p in net.parameters.values()}
            decayed = [p for p in self.trained if p in of_layers]
            zeros = [backend.allocate(p.name, np.zeros(p.shape, np.float32)) for p in decayed]
            stored = [p.storage for p in decayed]
            recipe = recipe._replace(weight_decay=weight_decay, decayed=stored, zeros=zeros)
        self._step = backend.lower_step(recipe)

    def __call__(self, arrays: Mapping[str, npt.ArrayLike], lr: float) -> dict[str, Array]:
        """Take a step and return the outputs, as computed before it."""
        outcome = self._step.run(self._feed(arrays), float(lr), self.count + 1)
        outputs, norms, is_finite = outcome
        if not is_finite:
            raise NonFiniteError(f"{self._what_is_not_finite(outcome)} in update {self.count + 1}")
        self.count += 1
        self.gradient_norm = math.hypot(*norms)
        for name in self.graph.assigned:
            del outputs[name]
        self.summaries.take_from(outputs)
        return outputs

    def _what_is_not_finite(self, outcome: Outcome) -> str:
        if not math.isfinite(outcome.outputs["loss"]):
            return f"the loss is {outcome.outputs['loss']}"
        for parameter, norm in zip(self.trained, outcome.norms, strict=True):
            if not math.isfinite(norm):
                return f"the loss's gradient for {parameter.name} has norm {norm}"
        assigned = self.graph.assigned
        name = next(name for name in assigned if not np.isfinite(outcome.outputs[name]).all())
        return f"the new value of {assigned[name].name} is not finite"

    def gradients(self) -> dict[str, Array]:
        """The last step's gradients before clipping, by parameter name."""
        return dict(zip((p.name for p in self.trained), self._step.gradients(), strict=True))

    def _named_slots(self) -> dict[str, tuple[Parameter, Any]]:
        return {
            f"{parameter.name}/{name}": (parameter, slot)
            for parameter, slots in self._slots.items()
            for name, slot in zip(self._optimizer.slots, slots, strict=True)
        }

    def state(self) -> State:
        """The optimiser's state, and the number of steps taken."""
        slots = {name: self._backend.read(slot) for name, (_, slot) in self._named_slots().items()}
        return {"count": self.count, "slots": slots}

    def load_state(self, state: State) -> None:
        """Take the optimiser's `state`, as `state()` gave it."""
        named = self._named_slots()
        check_arrays(state["slots"], {name: p.shape for name, (p, _) in named.items()})
        for name, (_, slot) in named.items():
            self._backend.write(slot, state["slots"][name])
        self.count = state["count"]


def _storage(graph: Graph) -> dict[Parameter, Storage]:
    return {p: p.storage for p in graph.parameters}


class _Feeder:
    """Checks a call's arrays exactly, since both frameworks would broadcast a wrong shape."""

    def __init__(
        self,
        graph: Graph,
        specs: Mapping[str, Spec],
        batch_size: int,
        rng: np.random.Generator | None,
    ) -> None:
        if rng is None and any(feed.op == "noise" for feed in graph.feeds):
            fail("this function draws noise, so it needs an rng")
        self._rng = rng
        self._names = specs.keys()
        #: The name, shape and dtype of each input that the graph reads.
        self.expected = [
            (x.attrs["name"], specs[x.attrs["name"]].resolve(batch_size), np.dtype(x.dtype))
            for x in graph.feeds
            if x.op == "input"
        ]
        self._read = {name for name, _, _ in self.expected}
        self._noises = [(place, x) for place, x in enumerate(graph.feeds) if x.op == "noise"]

    def __call__(self, arrays: Mapping[str, Any]) -> list[Array]:
        given = arrays.keys()
        if given != self._read and not self._read <= given <= self._names:
            fail(f"expected the inputs {sorted(self._names)}, not {sorted(arrays)}")
        feeds = []
        for name, shape, dtype in self.expected:
            array = arrays[name]
            if type(array) is not np.ndarray or array.shape != shape or array.dtype is not dtype:
                array = _converted(name, np.asarray(array), shape, dtype)
            feeds.append(array)
        for place, noise in self._noises:
            feeds.insert(place, noise.attrs["draw"](self._rng, noise.shape, dtype=np.float32))
        return feeds


def _converted(name: str, array: Array, shape: Shape, dtype: np.dtype[Any]) -> Array:
    if array.shape != shape:
        fail(f"input {name!r} must have shape {shape}, not {array.shape}")
    if not np.can_cast(array.dtype, dtype, "same_kind"):
        fail(f"input {name!r} must be {dtype}, not {array.dtype}")
    return array.astype(dtype, copy=False)
