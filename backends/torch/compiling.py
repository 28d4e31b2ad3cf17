"""The torch backend under --compile: each training step, and acting, as one call."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import torch

from twinrl.backends.graph import Graph
from twinrl.backends.optimizers import Adam, CenteredRMSprop, ClipNorm, Optimizer, RMSprop
from twinrl.backends.tensor import Array, Parameter
from twinrl.backends.torch import inductor
from twinrl.backends.torch.backend import TorchBackend
from twinrl.backends.torch.lowering import to_module
from twinrl.backends.torch.runners import HostInputs
from twinrl.backends.training import Outcome, Recipe, take_step
from twinrl.errors import UsageError

#: While a function is traced, gives the stand-in for one of the tensors that it works on.
_StandIn = Callable[[torch.Tensor], torch.Tensor]


class CompilingBackend(TorchBackend):
    compiles = True

    def __init__(self, threads: int | None = None, precision: str = "float32") -> None:
        inductor.require_compiler()
        super().__init__(None, threads, precision)

    def lower_acting(
        self, graph: Graph, storage: Mapping[Parameter, torch.Tensor]
    ) -> "CompiledProgram":
        return CompiledProgram(self, graph, storage)

    def lower_step(self, recipe: Recipe) -> "CompiledStep":
        return CompiledStep(self, recipe)


class _Call:
    """A graph between fixed tensors for its feeds and for its outputs."""

    def __init__(
        self, graph: Graph, storage: Mapping[Parameter, torch.Tensor], bf16: bool = False
    ) -> None:
        graph.refuse_modules("--compile")
        self._host = HostInputs(graph.feeds)
        # Inductor's own cast of bytes takes eight times as long as torch's.
        self._inputs = [x.float() if x.dtype == torch.uint8 else x for x in self._host.tensors]
        pairs = zip(self._inputs, self._host.tensors, strict=True)
        self._casts = [(floats, given) for floats, given in pairs if floats is not given]
        self._outputs = {
            name: torch.empty(node.shape, dtype=getattr(torch, node.dtype))
            for name, node in graph.outputs.items()
        }
        self._views = {name: tensor.numpy() for name, tensor in self._outputs.items()}
        self._graph, self._bf16 = graph, bf16
        self.tensors = [*self._inputs, *storage.values(), *self._outputs.values()]

    def trace(
        self, own: _StandIn, parameters: Mapping[Parameter, torch.Tensor]
    ) -> dict[str, torch.Tensor]:
        module = to_module(self._graph, parameters, torch.device("cpu"), self._bf16)
        # Copies, which cost nothing here, since pixels are scaled in place.
        results = module.forward(*(own(x).clone() for x in self._inputs))
        for output, result in zip(self._outputs.values(), results, strict=True):
            own(output).copy_(result.detach())
        return dict(zip(self._outputs, results, strict=True))

    def write(self, feeds: Sequence[Array]) -> None:
        self._host.write(feeds)
        for floats, given in self._casts:
            floats.copy_(given)

    def read(self) -> dict[str, Array]:
        return {name: view.copy() for name, view in self._views.items()}


class CompiledProgram:
    def __init__(
        self, backend: TorchBackend, graph: Graph, storage: Mapping[Parameter, torch.Tensor]
    ) -> None:
        read = {p: storage[p] for p in graph.parameters}
        self._call = _Call(graph, read)
        self._own_threads = backend.own_threads

        def work(own: _StandIn) -> None:
            self._call.trace(own, {p: own(value) for p, value in read.items()})

        with self._own_threads():
            self._compute = _build(work, self._call.tensors)

    def run(self, feeds: Sequence[Array]) -> dict[str, Array]:
        with self._own_threads():
            self._call.write(feeds)
            self._compute()
        return self._call.read()


class CompiledStep:
    def __init__(self, backend: TorchBackend, recipe: Recipe) -> None:
        self._recipe = recipe
        self._own_threads = backend.own_threads
        self._rates_at, self._rule = _split(recipe.optimizer)
        self._call = _Call(recipe.graph, recipe.storage, backend.precision == "bf16")
        self._gradients = [torch.empty_like(recipe.storage[p]) for p in recipe.slots]
        self._rates, self._norms = torch.empty(3), torch.empty(len(recipe.slots))
        self._is_finite = torch.empty((), dtype=torch.bool)
        small = (self._rates, self._norms, self._is_finite)
        self._views = [tensor.numpy() for tensor in small]
        slots = [slot for own in recipe.slots.values() for slot in own]
        others = [*self._gradients, *small, *slots, *recipe.targets, *recipe.sources, *recipe.zeros]
        with self._own_threads():
            self._compute = _build(self._work, [*self._call.tensors, *others])

    def run(self, feeds: Sequence[Array], lr: float, count: int) -> Outcome:
        rates, norms, is_finite = self._views
        rates[:] = *self._rates_at(lr, count), lr
        with self._own_threads():
            self._call.write(feeds)
            self._compute()
        return Outcome(self._call.read(), norms.tolist(), is_finite.item())

    def gradients(self) -> list[Array]:
        return [np.array(gradient.numpy(), order="C") for gradient in self._gradients]

    def _work(self, own: _StandIn) -> None:
        recipe = self._recipe
        leaves = {
            p: own(value).detach().requires_grad_(p in recipe.slots)
            for p, value in recipe.storage.items()
        }
        outputs = self._call.trace(own, leaves)
        gradients = torch.autograd.grad(outputs["loss"], [leaves[p] for p in recipe.slots])
        norms = torch.stack([gradient.square().sum() for gradient in gradients]).sqrt()
        self._own, self._traced_gradients, self.lr = own, gradients, own(self._rates)[2]
        take_step(recipe, {name: x.detach() for name, x in outputs.items()}, norms, self)

    # The `Arithmetic` of that step, while it is traced.

    def may_write(
        self, loss: torch.Tensor, norms: torch.Tensor, buffers: Iterable[torch.Tensor]
    ) -> bool:
        self._traced_is_finite = torch.stack(
            [x.isfinite().all() for x in (loss, norms, *buffers)]
        ).all()
        for kept, value in zip(self._gradients, self._traced_gradients, strict=True):
            self._own(kept).copy_(value)
        self._own(self._norms).copy_(norms)
        self._own(self._is_finite).copy_(self._traced_is_finite)
        return True

    def optimise(self, norms: torch.Tensor) -> None:
        recipe, scales = self._recipe, _scales(self._recipe.clip, norms)
        for (p, slots), gradient, scale in zip(
            recipe.slots.items(), self._traced_gradients, scales, strict=True
        ):
            stored = [recipe.storage[p], *slots]
            value, *moments = new = [self._own(x).clone() for x in stored]
            self._rule(value, gradient * scale, moments, *self._own(self._rates)[:2])
            for pair in zip(stored, new, strict=True):
                self.write(*pair)

    def write(self, storage: torch.Tensor, value: torch.Tensor) -> None:
        self._own(storage).copy_(value.where(self._traced_is_finite, self._own(storage)))

    def blend(
        self, targets: Sequence[torch.Tensor], sources: Sequence[torch.Tensor], tau: float
    ) -> None:
        for target, source in zip(targets, sources, strict=True):
            self.write(target, self._own(target).lerp(self._own(source), tau))


def _scales(clip: ClipNorm | None, norms: torch.Tensor) -> torch.Tensor:
    """`ClipNorm.scales`, within the graph."""
    if clip is None:
        return torch.ones_like(norms)
    if not clip.per_tensor:
        norms = norms.square().sum().sqrt().expand_as(norms)
    return clip.limit / norms.clamp(min=clip.limit)


def _split(
    optimizer: Optimizer,
) -> tuple[Callable[[float, int], tuple[float, float]], Callable[..., None]]:
    """The two numbers that the host works out for each step, and the rule that takes them."""
    rule = type(optimizer).step
    if isinstance(optimizer, Adam) and rule is Adam.step:
        return optimizer.corrected, optimizer.step_by
    if rule in (RMSprop.step, CenteredRMSprop.step):
        return lambda lr, count: (lr, count), optimizer.step
    raise UsageError(
        f"--compile knows only twinrl's own optimisers, and not {type(optimizer).__name__}"
    )


def _build(
    work: Callable[[_StandIn], None], tensors: Sequence[torch.Tensor]
) -> Callable[[], object]:
    distinct = {id(tensor): tensor for tensor in tensors}

    def on_stand_ins(*stand_ins: torch.Tensor) -> None:
        by_id = dict(zip(distinct, stand_ins, strict=True))
        work(lambda tensor: by_id[id(tensor)])

    return inductor.build(on_stand_ins, list(distinct.values()))
