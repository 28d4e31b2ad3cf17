"""Parameter storage, gradients and optimiser steps on torch."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch

from twinrl.backends.base import Backend
from twinrl.backends.graph import Graph
from twinrl.backends.optimizers import Adam, Optimizer, RMSprop
from twinrl.backends.tensor import Array, Parameter
from twinrl.backends.torch.lowering import LARGE_MATRIX, to_module
from twinrl.errors import UsageError


class TorchBackend(Backend):
    name = "torch"

    def __init__(self, gpu: int | None = None, threads: int | None = None) -> None:
        self.device = torch.device("cpu") if gpu is None else _cuda_device(gpu)
        if threads is not None:
            torch.set_num_threads(threads)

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
        storage.copy_(_from_numpy(value))

    def blend(
        self, targets: Sequence[torch.Tensor], sources: Sequence[torch.Tensor], tau: float
    ) -> None:
        if tau == 1:
            torch._foreach_copy_(list(targets), list(sources))
        else:
            torch._foreach_lerp_(list(targets), list(sources), tau)

    def lower(
        self,
        graph: Graph,
        storage: Mapping[Parameter, torch.Tensor],
        trained: Sequence[Parameter] = (),
    ) -> "TorchProgram":
        return TorchProgram(graph, storage, trained, self.device)


class TorchProgram:
    def __init__(
        self,
        graph: Graph,
        storage: Mapping[Parameter, torch.Tensor],
        trained: Sequence[Parameter],
        device: torch.device,
    ) -> None:
        # Programs share memory but not `requires_grad`, so autograd records only what is trained.
        parameters = {p: torch.nn.Parameter(value, p in trained) for p, value in storage.items()}
        self.module = to_module(graph, parameters, device)
        self._names = list(graph.outputs)
        self._device = device
        self._leaves = [parameters[p] for p in trained]
        self._values = [_flat(storage[p]) for p in trained]
        self._gradients: list[torch.Tensor] = []
        self._flat_gradients: list[torch.Tensor] = []
        self._count = torch.zeros((), dtype=torch.float32, device=device)

    def run(self, feeds: Sequence[Array]) -> dict[str, Array]:
        results = self.module.forward(*[_from_numpy(feed).to(self._device) for feed in feeds])
        self._outputs = dict(zip(self._names, results, strict=True))
        return {name: _to_numpy(output) for name, output in self._outputs.items()}

    def backward(self) -> list[float]:
        # Freed first, so that the allocator hands the same warm memory back.
        self._gradients, self._flat_gradients = [], []
        found = torch.autograd.grad(self._outputs["loss"], self._leaves)
        self._gradients = [
            g if g.stride() == leaf.stride() else torch.empty_like(leaf).copy_(g)
            for g, leaf in zip(found, self._leaves, strict=True)
        ]
        self._flat_gradients = [_flat(g) for g in self._gradients]
        squares = torch.stack([g.dot(g) for g in self._flat_gradients])
        return [math.sqrt(square) for square in squares.tolist()]

    def gradients(self) -> list[Array]:
        return [_to_numpy(gradient) for gradient in self._gradients]

    def step(
        self,
        optimizer: Optimizer,
        slots: Sequence[Sequence[torch.Tensor]],
        scales: Sequence[float],
        lr: float,
        count: int,
    ) -> None:
        pairs = zip(self._flat_gradients, scales, strict=True)
        gradients = [g if scale == 1 else g * scale for g, scale in pairs]
        slots = [[_flat(slot) for slot in own] for own in slots]
        if isinstance(optimizer, Adam):
            means, squares = map(list, zip(*slots, strict=True))
            beta1, beta2 = optimizer.beta1, optimizer.beta2
        elif isinstance(optimizer, RMSprop):
            # torch has no fused RMSprop, but it is Adam without momentum at a step so late that
            # bias correction is 1. The running mean is then the gradient itself.
            means, squares = gradients, [square for (square,) in slots]
            beta1, beta2, count = 0.0, optimizer.decay, 2**40
        else:
            for value, gradient, own in zip(self._values, gradients, slots, strict=True):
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


def _cuda_device(index: int) -> torch.device:
    found = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if not 0 <= index < found:
        raise UsageError(
            f"GPU {index} was asked for, but torch {torch.__version__} finds {found} CUDA "
            "devices. Check --device and the driver, or drop --gpu to train on the CPU."
        )
    # cuDNN would otherwise round convolutions to TF32, far outside the parity tolerance.
    torch.backends.cudnn.allow_tf32 = False
    return torch.device("cuda", index)


def _flat(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor's memory as a vector. The fused kernel would copy any other layout to and fro."""
    return tensor if tensor.ndim == 1 else tensor.as_strided((tensor.numel(),), (1,))


def _from_numpy(array: Array) -> torch.Tensor:
    # torch refuses negative strides and warns about read-only memory.
    shareable = array.flags.writeable and min(array.strides, default=0) >= 0
    return torch.from_numpy(array if shareable else array.copy())


def _to_numpy(tensor: torch.Tensor) -> Array:
    return np.array(tensor.numpy(force=True), order="C")
