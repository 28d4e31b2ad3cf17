"""Reads a user's `torch.nn.Module`, in both of its modes, into a traced network."""

import copy
import operator
import pickle
import random
from typing import Any

import numpy as np
import torch
from torch import nn

from twinrl.backends.imported.network import VERSION, TracedNetwork
from twinrl.backends.imported.steps import Step
from twinrl.backends.tensor import Array
from twinrl.backends.torch.imported.recorder import CallRecorder
from twinrl.backends.torch.imported.tracer import Tracer
from twinrl.errors import UsageError

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def trace_module(module: object) -> TracedNetwork:
    if not isinstance(module, nn.Module):
        raise UsageError(f"from_torch takes an instance of torch.nn.Module, not {module!r}")
    name, arrays = type(module).__name__, _Arrays()
    try:
        _refuse_hooks(module)
        training = _trace(_copy(module), arrays)
        evaluation = _trace(_copy(module).eval(), arrays)
        _refuse_training_steps(evaluation)
    except UsageError as error:
        raise UsageError(f"from_torch cannot convert {name}: {error}") from error
    description = {"version": VERSION, "name": name, "arrays": arrays.entries}
    description |= {"training": training, "evaluation": evaluation}
    return TracedNetwork(description, arrays.values)


class _Root(nn.Module):
    """Passes the observation alone, and starts every array's name with `module/`."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, obs: Any) -> Any:
        return self.module(obs)


class _Arrays:
    """The parameters, buffers and constants that the traces read."""

    def __init__(self) -> None:
        self.entries: dict[str, dict[str, Any]] = {}
        self.values: dict[str, Array] = {}
        self._constants: dict[tuple[Any, ...], str] = {}

    def store(self, path: str, tensor: torch.Tensor, transposed: bool) -> str:
        if tensor.grad_fn is not None:
            raise UsageError("a parameter must be read as an attribute of its module")
        if tensor.is_complex() or not tensor.numel():
            raise UsageError(f"{path} is empty or complex, which is not supported")
        value = tensor.detach().float().cpu().numpy()
        value = np.array(value.T if transposed else value, order="C")
        name = path.replace(".", "/")
        if not path.startswith("module."):
            # Made inside forward, so each trace has its own.
            fresh = f"module_constants/{len(self._constants)}"
            name = self._constants.setdefault((value.shape, value.tobytes()), fresh)
        if self.values.setdefault(name, value).tobytes() != value.tobytes():
            raise UsageError(f"{path} changes between calls, which is not supported")
        trainable = isinstance(tensor, nn.Parameter) and tensor.requires_grad
        self.entries.setdefault(name, {"shape": list(value.shape), "trainable": trainable})
        return name


def _trace(module: nn.Module, arrays: _Arrays) -> list[Step]:
    root = _Root(module)
    tensors: dict[str, torch.Tensor] = dict([*root.named_parameters(), *root.named_buffers()])
    # twinrl's dense layers take their weights as (inputs, outputs).
    dense = {id(m.weight) for m in root.modules() if isinstance(m, nn.Linear)}

    def store(path: str) -> tuple[str, bool]:
        tensor = tensors[path] if path in tensors else operator.attrgetter(path)(root)
        transposed = id(tensor) in dense
        return arrays.store(path, tensor, transposed), transposed

    generators, attributes = _generator_states(), _plain_attributes(module)
    # Twice, since a module that remembers its last call does something else the second time.
    first, second = CallRecorder(store), CallRecorder(store)
    for recorder in (first, second):
        Tracer(recorder).run(root)
    for name, value in _plain_attributes(module).items():
        if attributes.get(name, value) != value:
            raise UsageError(f"forward changes {name}; state between calls is not supported")
    if _generator_states() != generators:
        raise UsageError("forward draws random numbers; of those only dropout is supported")
    if first.steps != second.steps:
        raise UsageError("forward does something else each time it is called")
    return first.steps


def _copy(module: nn.Module) -> nn.Module:
    """Tracing runs the module's code, which must not change the user's own object."""
    try:
        return copy.deepcopy(module)
    except Exception as error:
        raise UsageError(f"copy.deepcopy fails on it ({error})") from error


def _generator_states() -> bytes:
    return pickle.dumps([random.getstate(), np.random.get_state(), torch.get_rng_state().tolist()])


def _plain_attributes(module: nn.Module) -> dict[str, int | str]:
    return {
        f"{path}.{name}".lstrip("."): len(value) if isinstance(value, list) else repr(value)
        for path, part in module.named_modules()
        for name, value in vars(part).items()
        if isinstance(value, int | float | list)
    }


def _refuse_hooks(module: nn.Module) -> None:
    for path, part in module.named_modules():
        where = f"{path} ({type(part).__name__})".lstrip()
        if any(isinstance(p, nn.UninitializedParameter) for p in part.parameters(recurse=False)):
            raise UsageError(f"{where} has no weights yet; call the module once first")
        on_parameters = any(p._backward_hooks for p in part.parameters(recurse=False))
        if on_parameters or any(getattr(part, hooks) for hooks in _HOOKS):
            raise UsageError(f"{where} has a hook, which would be lost; remove it first")


def _refuse_training_steps(evaluation: list[Step]) -> None:
    for step in evaluation:
        if step["op"].startswith("dropout") or step["kwargs"].get("training"):
            raise UsageError(
                f"{step['op']} stays in training mode after eval(); pass it "
                f"training=self.training\n  in {step['where']}"
            )
