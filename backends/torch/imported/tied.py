"""A module that cannot be converted, as one node of a graph that only torch can run."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.func import functional_call

from twinrl.backends import ops
from twinrl.backends.imported.network import ImportedNetwork, mapped, tensors_in
from twinrl.backends.layers import Layers
from twinrl.backends.tensor import Array, Shape, Tensor
from twinrl.backends.torch.imported.statefulness import refusing_state
from twinrl.errors import UsageError


class TiedNetwork(ImportedNetwork):
    """The agent's networks hold its weights and buffers, and lend them to it for each call."""

    def __init__(self, module: nn.Module, reason: str) -> None:
        self.name, self.tied_by = type(module).__name__, reason
        module = copy.deepcopy(module).cpu().float()
        self.identity = type(module), repr(module)
        self._modules = {True: module, False: copy.deepcopy(module).eval()}
        arrays = [*module.named_parameters(), *module.named_buffers()]
        # No file of weights may hold an infinity, so such a buffer, which is a mask, stays put.
        self._arrays = {path: x for path, x in arrays if x.numel() and x.isfinite().all()}
        self._buffers = [path for path, _ in module.named_buffers() if path in self._arrays]
        dense = {id(x.weight) for x in module.modules() if isinstance(x, nn.Linear)}
        self._transposed = {path for path, x in self._arrays.items() if id(x) in dense}
        self._widths: dict[str, int] = {}
        for path, x in self._arrays.items():
            if not torch.equal(x.float().to(x.dtype), x):
                raise UsageError(f"{path} of {self.name} holds numbers that float32 cannot")

    def features(self, layers: Layers, obs: Any) -> Tensor:
        parts, layout = tensors_in(obs), mapped(lambda _: None, obs)
        batch, width = parts[0].shape[0], self._width(obs)
        arrays = {path: self._array(layers, path) for path in self._arrays}
        seed = layers.noise(parts[0], (1,), _draw_seed) if layers.training else ops.constant([0])
        moved = [arrays[path] for path in self._buffers] if layers.training else []
        # A node has one result, so the buffers' new values follow the features in one vector.
        size = batch * width + sum(x.size for x in moved)
        call = _ModuleCall(self, layers.training, layout, len(parts))
        inputs = [seed, *parts, *arrays.values()]
        result, start = Tensor("module", inputs, (size,), "float32", call=call), batch * width
        for buffer in moved:
            layers.assign(buffer, result[start : start + buffer.size].reshape(*buffer.shape))
            start += buffer.size
        return result[: batch * width].reshape(batch, width)

    def _array(self, layers: Layers, path: str) -> Tensor:
        tensor = self._arrays[path]
        value = tensor.float().numpy(force=True)
        value = value.T if path in self._transposed else value
        make = layers.parameter if tensor.requires_grad else layers.buffer
        return make(f"module/{path.replace('.', '/')}", value.shape, lambda *_: value.copy())

    def _width(self, obs: Any) -> int:
        """Found by running it, which also shows whether a run with it could be resumed."""
        shapes = str(mapped(lambda x: x.shape[1:], obs))
        if shapes not in self._widths:
            example = mapped(lambda x: torch.full((2, *x.shape[1:]), 0.5, dtype=torch.float32), obs)
            try:
                (self._widths[shapes],) = {
                    _width_of(copy.deepcopy(x).cpu(), example) for x in self._modules.values()
                }
            except Exception as error:
                raise UsageError(
                    f"{self.name} cannot be converted, since {self.tied_by}\nNor can it run as it "
                    f"is, on observations of shape {shapes}: {error}"
                ) from error
        return self._widths[shapes]

    def run(
        self, training: bool, seed: int, obs: Any, stored: Sequence[torch.Tensor]
    ) -> torch.Tensor:
        arrays = {
            path: _own_copy(x.t() if path in self._transposed else x).to(own.dtype)
            for (path, own), x in zip(self._arrays.items(), stored, strict=True)
        }
        device = tensors_in(obs)[0].device
        gpus = [device] if device.type == "cuda" else []
        with torch.random.fork_rng(gpus):
            torch.default_generator.manual_seed(seed)
            for gpu in gpus:
                self._modules[training].to(gpu)
                torch.cuda.default_generators[gpu.index].manual_seed(seed)
            features = functional_call(self._modules[training], arrays, (obs,))
        moved = [arrays[path].detach() for path in self._buffers] if training else []
        return torch.cat([x.float().reshape(-1) for x in (features, *moved)])


class _ModuleCall:
    """What a node does. Two that are equal on equal inputs are computed once."""

    def __init__(self, network: TiedNetwork, training: bool, layout: Any, parts: int) -> None:
        self.network, self._training, self._layout, self._parts = network, training, layout, parts

    def __repr__(self) -> str:
        return f"{self.network.name}(training={self._training})"

    def __hash__(self) -> int:
        return hash((self.network, self._training))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ModuleCall) and vars(other) == vars(self)

    def __call__(self, seed: torch.Tensor, *inputs: torch.Tensor) -> torch.Tensor:
        parts = map(_own_copy, inputs[: self._parts])
        obs = mapped(lambda _: next(parts), self._layout)
        return self.network.run(self._training, int(seed), obs, inputs[self._parts :])


def _own_copy(x: torch.Tensor) -> torch.Tensor:
    """A module may change it in place, or take a view that needs the usual layout."""
    return x.clone(memory_format=torch.contiguous_format)


def _draw_seed(rng: np.random.Generator, shape: Shape, dtype: type) -> Array:
    return rng.integers(2**24, size=shape).astype(dtype)


def _width_of(module: nn.Module, obs: Any) -> int:
    outputs = []
    with refusing_state(module), torch.no_grad():
        for _ in range(2):
            buffers = {path: x.clone() for path, x in module.named_buffers()}
            with torch.random.fork_rng([]):
                outputs.append(functional_call(module, buffers, (mapped(_own_copy, obs),)))
    first, second = outputs
    if not isinstance(first, torch.Tensor) or first.ndim != 2 or len(first) != 2:
        found = "several tensors" if isinstance(first, Mapping | tuple) else np.shape(first)
        raise UsageError(f"it must return (batch, features), but for a batch of 2 returns {found}")
    if not torch.allclose(first, second, equal_nan=True):
        raise UsageError("forward does something else each time it is called")
    return first.shape[1]
