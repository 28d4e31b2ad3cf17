"""Parameter storage, gradients and optimiser steps on nnabla."""

import importlib.util
from collections.abc import Mapping, Sequence

import nnabla as nn
import nnabla.functions as F
import numpy as np
from nnabla.ext_utils import get_extension_context, import_extension_module
from threadpoolctl import threadpool_limits

from twinrl.backends.base import Backend
from twinrl.backends.graph import Graph
from twinrl.backends.nnabla.blas import MIN_WORK, blas_lowerings
from twinrl.backends.nnabla.lowering import to_variables
from twinrl.backends.nnabla.memory import CPU, DeviceMemory, HostMemory
from twinrl.backends.optimizers import Optimizer
from twinrl.backends.tensor import Array, Parameter, Tensor
from twinrl.errors import UsageError


class NnablaBackend(Backend):
    """On a CPU, large layers and the optimiser run on NumPy unless `stock` is set.

    A GPU always uses nnabla's stock functions.
    """

    name = "nnabla"

    def __init__(
        self,
        gpu: int | None = None,
        threads: int | None = None,
        stock: bool = False,
        blas_min_work: int = MIN_WORK,
    ) -> None:
        self.context = CPU if gpu is None else _cudnn_context(gpu)
        self.stock = stock or gpu is not None
        self.blas_min_work = blas_min_work
        self.memory = DeviceMemory(self.context) if self.stock else HostMemory()
        if threads is not None:
            threadpool_limits(threads, "blas")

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
        for pair in zip(targets, sources, strict=True):
            if tau == 1:
                self.memory.copy(*pair)
            else:
                for target, source in self.memory.operands(*pair):
                    target += (source - target) * tau

    def lower(
        self,
        graph: Graph,
        storage: Mapping[Parameter, nn.NdArray],
        trained: Sequence[Parameter] = (),
    ) -> "NnablaProgram":
        return NnablaProgram(self, graph, storage, trained)


class NnablaProgram:
    def __init__(
        self,
        backend: NnablaBackend,
        graph: Graph,
        storage: Mapping[Parameter, nn.NdArray],
        trained: Sequence[Parameter],
    ) -> None:
        # Programs share data but not gradients, and nothing enters nnabla's global scope.
        parameters: dict[Tensor, nn.Variable] = {
            p: nn.Variable(p.shape, need_grad=p in trained).apply(data=array)
            for p, array in storage.items()
        }
        overrides = {} if backend.stock else blas_lowerings(graph, backend.blas_min_work)
        with nn.context_scope(backend.context), nn.auto_forward(False):
            variables = to_variables(graph, parameters, overrides)
            self._outputs = {name: variables[node] for name, node in graph.outputs.items()}
            self._sink = F.sink(*self._outputs.values())
        self._memory = backend.memory
        self._dtypes = {name: node.dtype for name, node in graph.outputs.items()}
        self._feeds = [variables[feed] for feed in graph.feeds]
        self._trained = [parameters[p] for p in trained]

    def run(self, feeds: Sequence[Array]) -> dict[str, Array]:
        for variable, array in zip(self._feeds, feeds, strict=True):
            self._memory.write(variable.data, array)
        # As on torch, overflow is not a warning: the caller checks the results.
        with np.errstate(all="ignore"):
            self._sink.forward()
        return {
            name: self._memory.read(variable.data, self._dtypes[name])
            for name, variable in self._outputs.items()
        }

    def backward(self) -> list[float]:
        for variable in self._trained:
            variable.grad.zero()
        with np.errstate(all="ignore"):
            # From the loss, since the sink would send a gradient into every other output too.
            self._outputs["loss"].backward()
            return self._memory.norms([variable.grad for variable in self._trained])

    def gradients(self) -> list[Array]:
        return [self._memory.read(variable.grad) for variable in self._trained]

    def step(
        self,
        optimizer: Optimizer,
        slots: Sequence[Sequence[nn.NdArray]],
        scales: Sequence[float],
        lr: float,
        count: int,
    ) -> None:
        with np.errstate(all="ignore"):
            for variable, own, scale in zip(self._trained, slots, scales, strict=True):
                for value, gradient, *rest in self._memory.operands(
                    variable.data, variable.grad, *own
                ):
                    scaled = gradient if scale == 1 else gradient * scale
                    optimizer.step(value, scaled, rest, lr, count)


def _cudnn_context(index: int) -> nn.Context:
    if importlib.util.find_spec("nnabla_ext.cudnn") is None:
        raise UsageError(
            "nnabla needs its CUDA extension to use a GPU. Install twinrl with the extra for your "
            "CUDA version (cuda110, cuda116 or cuda120), or drop --gpu to train on the CPU."
        )
    try:
        found = import_extension_module("cudnn").get_device_count()
    except (ImportError, RuntimeError) as error:
        raise UsageError(f"nnabla's CUDA extension cannot use a GPU here: {error}") from error
    if not 0 <= index < found:
        raise UsageError(f"GPU {index} was asked for, but nnabla finds {found} CUDA devices.")
    return get_extension_context("cudnn", device_id=str(index))
