"""Parameter storage, gradients and optimiser steps on nnabla."""

import importlib.util
import os
from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager

import nnabla as nn
from nnabla.ext_utils import get_extension_context, import_extension_module

from twinrl.backends.base import Backend
from twinrl.backends.float_errors import ignoring_float_errors
from twinrl.backends.graph import Graph
from twinrl.backends.nnabla.blas import lowerings_of, on_blas
from twinrl.backends.nnabla.lowering import to_variables
from twinrl.backends.nnabla.memory import CPU, DeviceMemory, HostMemory
from twinrl.backends.nnabla.schedule import Schedule, Walk
from twinrl.backends.nnabla.steppers import DeviceStepper, HostStepper
from twinrl.backends.nnabla.threads import blas_threads
from twinrl.backends.optimizers import Optimizer
from twinrl.backends.tensor import Array, Parameter, Tensor
from twinrl.errors import UsageError


class NnablaBackend(Backend):
    """On a CPU, layers and the optimiser run on NumPy unless `stock` is set.

    A GPU always uses nnabla's stock functions.
    """

    name = "nnabla"

    def __init__(
        self, gpu: int | None = None, threads: int | None = None, stock: bool = False
    ) -> None:
        self.context = CPU if gpu is None else _cudnn_context(gpu)
        self.stock = stock or gpu is not None
        self.memory = DeviceMemory(self.context) if self.stock else HostMemory()
        self._threads = threads

    def own_threads(self) -> AbstractContextManager[None]:
        return blas_threads(self._threads)

    def allocate(self, name: str, value: Array) -> nn.NdArray:
        storage = nn.NdArray(value.shape)
        self.write(storage, value)
        return storage

    def read(self, storage: nn.NdArray) -> Array:
        return self.memory.read(storage)

    def write(self, storage: nn.NdArray, value: Array) -> None:
        self.memory.write(storage, value)

    def blend(
        self, targets: Sequence[nn.NdArray], sources: Sequence[nn.NdArray], tau: float
    ) -> None:
        if tau == 1:
            for pair in zip(targets, sources, strict=True):
                self.memory.copy(*pair)
        else:
            self.memory.blend(targets, sources, tau)

    def lower(self, graph: Graph, storage: Mapping[Parameter, nn.NdArray]) -> "NnablaProgram":
        graph.refuse_modules("nnabla, or in a check of parity")
        return NnablaProgram(self, graph, _variables(storage))

    def lower_training(
        self,
        graph: Graph,
        storage: Mapping[Parameter, nn.NdArray],
        optimizer: Optimizer,
        slots: Mapping[Parameter, Sequence[nn.NdArray]],
    ) -> "NnablaTrainer":
        graph.refuse_modules("nnabla, or in a check of parity")
        return NnablaTrainer(self, graph, storage, optimizer, slots)


def _variables(
    storage: Mapping[Parameter, nn.NdArray], trained: Container[Parameter] = ()
) -> dict[Tensor, nn.Variable]:
    """Programs share data but not gradients, and nothing enters nnabla's global scope."""
    return {
        p: nn.Variable(p.shape, need_grad=p in trained).apply(data=array)
        for p, array in storage.items()
    }


class NnablaProgram:
    def __init__(
        self,
        backend: NnablaBackend,
        graph: Graph,
        parameters: Mapping[Tensor, nn.Variable],
        zeroed: Iterable[nn.Variable] = (),
    ) -> None:
        lowered, layers = (graph, {}) if backend.stock else on_blas(graph)
        overrides = {} if backend.stock else lowerings_of(lowered, layers)
        with nn.context_scope(backend.context), nn.auto_forward(False):
            variables = to_variables(lowered, parameters, overrides)
            outputs = {name: variables[node] for name, node in lowered.outputs.items()}
            loss = outputs.get("loss")
            self.passes = (
                Walk(list(outputs.values()), loss)
                if backend.stock
                else Schedule(variables, layers, loss, zeroed)
            )
        self._memory = backend.memory
        self._own_threads = backend.own_threads
        self._feeds = [self._memory.writer(variables[x].data, x.dtype) for x in graph.feeds]
        self._results = [(name, x.data, graph.outputs[name].dtype) for name, x in outputs.items()]

    def run(self, feeds: Sequence[Array]) -> dict[str, Array]:
        with self._own_threads(), ignoring_float_errors():
            return self.forward(feeds)

    def forward(self, feeds: Sequence[Array]) -> dict[str, Array]:
        for write, array in zip(self._feeds, feeds, strict=True):
            write(array)
        self.passes.run_forward()
        return {name: self._memory.read(data, dtype) for name, data, dtype in self._results}


class NnablaTrainer:
    def __init__(
        self,
        backend: NnablaBackend,
        graph: Graph,
        storage: Mapping[Parameter, nn.NdArray],
        optimizer: Optimizer,
        slots: Mapping[Parameter, Sequence[nn.NdArray]],
    ) -> None:
        parameters = _variables(storage, slots)
        self._trained = [parameters[p] for p in slots]
        self._memory = backend.memory
        self._own_threads = backend.own_threads
        self._stepper: DeviceStepper | HostStepper
        if isinstance(self._memory, DeviceMemory):
            self._stepper = DeviceStepper(self._memory, optimizer, self._trained, [*slots.values()])
            self._program = NnablaProgram(backend, graph, parameters)
        else:
            self._stepper = HostStepper(optimizer, self._trained, [*slots.values()])
            self._program = NnablaProgram(backend, graph, parameters, self._stepper.zeroed)

    def differentiate(self, feeds: Sequence[Array]) -> tuple[dict[str, Array], list[float]]:
        self._stepper.clear()
        with self._own_threads(), ignoring_float_errors():
            outputs = self._program.forward(feeds)
            self._program.passes.run_backward()
            return outputs, self._stepper.take()

    def gradients(self) -> list[Array]:
        return [self._memory.read(variable.grad) for variable in self._trained]

    def step(self, scales: Sequence[float], lr: float, count: int) -> None:
        with ignoring_float_errors():
            self._stepper.step(scales, lr, count)


def _cudnn_context(index: int) -> nn.Context:
    if importlib.util.find_spec("nnabla_ext.cudnn") is None:
        raise UsageError(
            "nnabla needs its CUDA extension to use a GPU. Install twinrl with the extra for your "
            "CUDA version (cuda110, cuda116 or cuda120), or drop --gpu to train on the CPU."
        )
    # cuDNN would otherwise be free to pick convolutions that add in a different order each time.
    os.environ.setdefault("NNABLA_CUDNN_DETERMINISTIC", "1")
    try:
        found = import_extension_module("cudnn").get_device_count()
    except (ImportError, RuntimeError) as error:
        raise UsageError(f"nnabla's CUDA extension cannot use a GPU here: {error}") from error
    if not 0 <= index < found:
        raise UsageError(f"GPU {index} was asked for, but nnabla finds {found} CUDA devices.")
    return get_extension_context("cudnn", device_id=str(index))
