"""Reads a user's `torch.nn.Module`, in both of its modes, into a traced network."""

import copy
import functools
import math
import operator
from typing import Any

import numpy as np
import torch
from torch import nn

from twinrl.backends.imported.network import VERSION, ImportedNetwork, TracedNetwork
from twinrl.backends.imported.steps import Step
from twinrl.backends.tensor import Array
from twinrl.backends.torch.imported.recorder import CallRecorder, Stored
from twinrl.backends.torch.imported.statefulness import refusing_state
from twinrl.backends.torch.imported.tied import TiedNetwork
from twinrl.backends.torch.imported.tracer import Tracer
from twinrl.errors import UsageError

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def import_module(module: object) -> ImportedNetwork:
    """Converted if it can be, and otherwise as it is."""
    if not isinstance(module, nn.Module):
        raise UsageError(f"from_torch takes an instance of torch.nn.Module, not {module!r}")
    try:
        _require_whole_copies(module)
        module = _copy(module)
    except UsageError as error:
        raise UsageError(f"from_torch cannot take {type(module).__name__}: {error}") from error
    try:
        return _traced(module)
    except UsageError as error:
        return TiedNetwork(module, str(error))


def _traced(module: nn.Module) -> TracedNetwork:
    arrays = _Arrays()
    _refuse_hooks(module)
    training = _trace(_copy(module), arrays)
    evaluation = _trace(_copy(module).eval(), arrays)
    _refuse_training_steps(evaluation)
    description = {"version": VERSION, "name": type(module).__name__, "arrays": arrays.entries}
    description |= {"training": training, "evaluation": evaluation}
    return TracedNetwork(description, arrays.values, functools.partial(TiedNetwork, module))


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
        value = tensor.detach().float().nan_to_num(math.nan).cpu().numpy()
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

    def store(path: str) -> Stored:
        tensor = tensors[path] if path in tensors else operator.attrgetter(path)(root)
        transposed = id(tensor) in dense
        return Stored(arrays.store(path, tensor, transposed), tensor, transposed)

    # Twice, since a module that remembers its last call does something else the second time.
    first, second = CallRecorder(store), CallRecorder(store)
    with refusing_state(module):
        for recorder in (first, second):
            Tracer(recorder).run(root)
    if first.steps != second.steps:
        raise UsageError("forward does something else each time it is called")
    return first.steps


def _copy(module: nn.Module) -> nn.Module:
    """Tracing runs the module's code, which must not change the user's own object."""
    try:
        return copy.deepcopy(module)
    except Exception as error:
        raise UsageError(f"copy.deepcopy fails on it ({error})") from error


def _require_whole_copies(module: nn.Module) -> None:
    for path, parameter in module.named_parameters():
        if isinstance(parameter, nn.UninitializedParameter):
            raise UsageError(f"{path} has no weights yet; call the module once first")
        if parameter._backward_hooks:
            raise UsageError(f"{path} has a hook, which would be lost; remove it first")


def _refuse_hooks(module: nn.Module) -> None:
    for path, part in module.named_modules():
        if any(getattr(part, hooks) for hooks in _HOOKS):
            raise UsageError(f"{path} ({type(part).__name__}) has a hook".lstrip())


def _refuse_training_steps(evaluation: list[Step]) -> None:
    for step in evaluation:
        if step["op"].startswith("dropout") or step["kwargs"].get("training"):
            raise UsageError(
                f"{step['op']} stays in training mode after eval(); pass it "
                f"training=self.training\n  in {step['where']}"
            )
