"""Parameter storage, gradients and optimiser steps on torch."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager

import numpy as np
import torch

from twinrl.backends.base import UNCHANGED, Backend
from twinrl.backends.graph import Graph
from twinrl.backends.optimizers import Adam, Optimizer, RMSprop
from twinrl.backends.tensor import Array, Parameter
from twinrl.backends.torch import flags, inductor, private
from twinrl.backends.torch.lowering import LARGE_MATRIX, to_module
from twinrl.backends.torch.runners import make_runner
from twinrl.backends.torch.spinning import SpinControl
from twinrl.errors import UsageError


class TorchBackend(Backend):
    name = "torch"

    def __init__(
        self, gpu: int | None = None, threads: int | None = None, precision: str = "float32"
    ) -> None:
        self.device = torch.device("cpu") if gpu is None else _cuda_device(gpu)
        if precision == "bf16" and _has_bf16(self.device):
            self.precision = precision
        self._threads = threads
        self._spin_control = SpinControl()
        if threads is not None:
            # The first such call sizes torch's other pool for good, so it gets the host's count.
            # It also stops MKL from choosing a count of its own for each product.
            torch.set_num_threads(torch.get_num_threads())

    def own_threads(self) -> AbstractContextManager[None]:
        """It also sets torch's flags, but for those of CUDA, which the runners set."""
        has_threads = self._threads is None or self._threads == torch.get_num_threads()
        if has_threads and flags.are_exact_on_cpu():
            return UNCHANGED
        return _using_threads(self._threads or torch.get_num_threads())

    def sharing_cores(self, with_workers: bool = False) -> AbstractContextManager[None]:
        has_a_team = (self._threads or torch.get_num_threads()) > 1
        return self._spin_control.minding(with_workers) if has_a_team else UNCHANGED

    def could_compile(self) -> bool:
        return not self.compiles and self.device.type == "cpu" and inductor.has_compiler()

    def allocate(self, name: str, value: Array) -> torch.Tensor:
        layout = torch.channels_last if value.ndim == 4 else torch.contiguous_format
        storage = torch.empty(
            value.shape, dtype=torch.float32, device=self.device, memory_format=layout
        )
        if value.ndim == 2 and value.size >= LARGE_MATRIX:
            storage = storage.view(value.shape[::-1]).t()
        self.write(storage, value)
        return storage

    def read(self, storage: torch.Tensor) -> Array:
        return _to_numpy(storage)

    def write(self, storage: torch.Tensor, value: Array) -> None:
        # A copy, since torch refuses negative strides and warns about read-only memory.
        with self.own_threads():
            storage.copy_(torch.from_numpy(value.copy()))

    def blend(
        self, targets: Sequence[torch.Tensor], sources: Sequence[torch.Tensor], tau: float
    ) -> None:
        with self.own_threads():
            if tau == 1:
                private.copy_each(targets, sources)
            else:
                private.lerp_each(targets, sources, tau)

    def lower(self, graph: Graph, storage: Mapping[Parameter, torch.Tensor]) -> "TorchProgram":
        return TorchProgram(self, graph, storage)

    def lower_training(
        self,
        graph: Graph,
        storage: Mapping[Parameter, torch.Tensor],
        optimizer: Optimizer,
        slots: Mapping[Parameter, Sequence[torch.Tensor]],
    ) -> "TorchTrainer":
        return TorchTrainer(self, graph, storage, optimizer, slots)


class TorchProgram:
    def __init__(
        self, backend: TorchBackend, graph: Graph, storage: Mapping[Parameter, torch.Tensor]
    ) -> None:
        parameters = {p: torch.nn.Parameter(value, False) for p, value in storage.items()}
        module = to_module(graph, parameters, backend.device)
        self._names = list(graph.outputs)
        self._own_threads = backend.own_threads
        self._runner = make_runner(graph, lambda *xs: (module.forward(*xs), []), backend.device)

    def run(self, feeds: Sequence[Array]) -> dict[str, Array]:
        with self._own_threads():
            return dict(zip(self._names, self._runner(feeds), strict=True))


class TorchTrainer:
    def __init__(
        self,
        backend: TorchBackend,
        graph: Graph,
        storage: Mapping[Parameter, torch.Tensor],
        optimizer: Optimizer,
        slots: Mapping[Parameter, Sequence[torch.Tensor]],
    ) -> None:
        # Programs share memory but not `requires_grad`, so autograd records only what is trained.
        parameters = {p: torch.nn.Parameter(value, p in slots) for p, value in storage.items()}
        module = to_module(graph, parameters, backend.device, backend.precision == "bf16")
        self._names = names = list(graph.outputs)
        self._leaves = leaves = [parameters[p] for p in slots]

        def work(*feeds: torch.Tensor) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
            outputs = module.forward(*feeds)
            # A torch module may leave some of its weights unused.
            found = torch.autograd.grad(
                outputs[names.index("loss")], leaves, materialize_grads=True
            )
            gradients = [
                _flat(g if _order(g) == _order(leaf) else torch.empty_like(leaf).copy_(g))
                for g, leaf in zip(found, leaves, strict=True)
            ]
            return [*outputs, torch.stack([g.dot(g) for g in gradients])], gradients

        self._runner = make_runner(graph, work, backend.device)
        self._own_threads = backend.own_threads
        self._optimizer = optimizer
        self._values = [_flat(storage[p]) for p in slots]
        self._slots = [[_flat(slot) for slot in own] for own in slots.values()]
        self._slots_by_kind = [list(kind) for kind in zip(*self._slots, strict=True)]
        self._count = torch.zeros((), dtype=torch.float32, device=backend.device)

    def differentiate(self, feeds: Sequence[Array]) -> tuple[dict[str, Array], list[float]]:
        with self._own_threads():
            *outputs, squares = self._runner(feeds)
        return dict(zip(self._names, outputs, strict=True)), [*map(math.sqrt, squares.tolist())]

    def gradients(self) -> list[Array]:
        pairs = zip(self._runner.kept, self._leaves, strict=True)
        return [_to_numpy(g.as_strided(leaf.shape, leaf.stride())) for g, leaf in pairs]

    def step(self, scales: Sequence[float], lr: float, count: int) -> None:
        with self._own_threads():
            gradients = self._runner.kept
            self._step(
                private.scale_each(gradients, scales) if min(scales) < 1 else gradients, lr, count
            )

    def _step(self, gradients: list[torch.Tensor], lr: float, count: int) -> None:
        optimizer = self._optimizer
        # A subclass with a `step` of its own is another rule, which the fused kernel does not know.
        fused_rule = type(optimizer).step if private.HAS_FUSED_ADAM else None
        if isinstance(optimizer, Adam) and fused_rule is Adam.step:
            means, squares = self._slots_by_kind
            beta1, beta2 = optimizer.beta1, optimizer.beta2
        elif isinstance(optimizer, RMSprop) and fused_rule is RMSprop.step:
            # torch has no fused RMSprop, but it is Adam without momentum at a step so late that
            # bias correction is 1. The running mean is then the gradient itself.
            means, (squares,) = gradients, self._slots_by_kind
            beta1, beta2, count = 0.0, optimizer.decay, 2**40
        else:
            for value, gradient, own in zip(self._values, gradients, self._slots, strict=True):
                optimizer.step(value, gradient, own, lr, count)
            return
        torch._fused_adam_(
            self._values,
            gradients,
            means,
            squares,
            [],
            [self._count.fill_(count)] * len(gradients),
            lr=lr,
            beta1=beta1,
            beta2=beta2,
            eps=optimizer.eps,
            weight_decay=0.0,
            amsgrad=False,
            maximize=False,
        )


@contextmanager
def _using_threads(count: int) -> Iterator[None]:
    earlier = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        with UNCHANGED if flags.are_exact_on_cpu() else flags.exact():
            yield
    finally:
        torch.set_num_threads(earlier)


def _has_bf16(device: torch.device) -> bool:
    """Whether the hardware computes in it. Emulated, it would be slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return private.cpu_has_bf16()


def _cuda_device(index: int) -> torch.device:
    found = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if not 0 <= index < found:
        raise UsageError(
            f"GPU {index} was asked for, but torch {torch.__version__} finds {found} CUDA "
            "devices. Check --device and the driver, or drop --gpu to train on the CPU."
        )
    return torch.device("cuda", index)


def _flat(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor's memory as a vector. The fused kernel would copy any other layout to and fro."""
    return tensor if tensor.ndim == 1 else tensor.as_strided((tensor.numel(),), (1,))


def _order(tensor: torch.Tensor) -> list[int]:
    """The strides that matter: an axis of size 1 can have any."""
    return [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]


def _to_numpy(tensor: torch.Tensor) -> Array:
    return np.array(tensor.numpy(force=True), order="C")
