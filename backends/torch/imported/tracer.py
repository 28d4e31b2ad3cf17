"""A torch.fx tracer that notices what fx by itself would pass over in silence."""

import builtins
import inspect
import os
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NoReturn
from unittest.mock import patch

import numpy as np
import torch
from torch import fx, nn

from twinrl.backends.torch.imported.forwards import traceable_forward
from twinrl.backends.torch.imported.recorder import AUGMENTED, CallRecorder
from twinrl.errors import UsageError

#: The folders of the code that is not the user's.
_LIBRARIES = (f"{Path(torch.__file__).parent}{os.sep}", f"{Path(__file__).parents[1]}{os.sep}")
_isinstance = isinstance


class _Proxy(fx.Proxy):
    """fx's own would record `x += y` as `x = x + y`, which leaves other names for x unchanged."""

    # Makes `numpy_number * x` defer to this class.
    __array_ufunc__ = None

    def __getattr__(self, name: str) -> "_Attribute":
        if name.startswith(("__array", "__cuda_array", "__dlpack")):
            raise UsageError("making an array or a new tensor from a tensor is not supported")
        return _Attribute(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("data", "requires_grad"):
            raise UsageError(f"setting a tensor's {name} is not supported")
        super().__setattr__(name, value)

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise UsageError("assigning to an index is not supported")

    def __len__(self) -> NoReturn:
        raise UsageError("len() cannot be traced; for the batch size use x.shape[0]")


class _Attribute(fx.proxy.Attribute, _Proxy):
    pass


def _recording(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, other: x.tracer.create_proxy("call_function", function, (x, other), {})


for _function in AUGMENTED:
    setattr(_Proxy, f"__{_function.__name__}__", _recording(_function))


class Tracer(fx.Tracer):
    """Traces through every module down to torch's functions, and hands each node to `recorder`."""

    proxy_buffer_attributes = True

    def __init__(self, recorder: CallRecorder) -> None:
        super().__init__()
        self._recorder = recorder
        #: The modules that are being called, outermost first. After an error, those that were.
        self._entered: list[nn.Module] = []

    def run(self, root: nn.Module) -> None:
        self._paths = {module: path.partition(".")[2] for path, module in root.named_modules()}
        self._name = type(root.module).__name__
        try:
            with (
                torch.inference_mode(False),
                torch.enable_grad(),
                patch.object(torch.autograd.Function, "apply", _refuse_own_gradient),
                patch.object(builtins, "isinstance", _checked_isinstance),
                patch.object(torch, "reshape", _reshape),
            ):
                self.trace(root)
        except Exception as error:
            where = self._where(traceback.extract_tb(error.__traceback__), with_code=True)
            raise UsageError(f"{self._reason(error)}\n  in {where}") from error

    def proxy(self, node: fx.Node) -> fx.Proxy:
        return _Proxy(node, self)

    def create_arg(self, a: Any) -> Any:
        return super().create_arg(a.item() if isinstance(a, np.generic) else a)

    def create_node(self, *args: Any, **kwargs: Any) -> fx.Node:
        node: fx.Node = super().create_node(*args, **kwargs)
        frames = traceback.StackSummary.extract(traceback.walk_stack(None), lookup_lines=False)
        # The sign of a Function whose `apply` was looked up before the trace began.
        if not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled():
            _refuse_own_gradient()
        self._recorder.record(node, self._where(reversed(frames)))
        return node

    def call_module(self, m: nn.Module, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if m not in self._paths and [*m.parameters(), *m.buffers()]:
            raise UsageError(f"a {type(m).__name__} with weights must be registered as a submodule")
        self._entered.append(m)
        own = traceable_forward(m)
        result = own(m, *args, **kwargs) if own else forward(*args, **kwargs)
        self._entered.pop()
        return result

    def to_bool(self, obj: fx.Proxy) -> NoReturn:
        raise UsageError("control flow that depends on a tensor or its shape is not supported")

    def iter(self, obj: fx.Proxy) -> NoReturn:
        raise UsageError("looping over a tensor, a shape or the observation is not supported")

    def _reason(self, error: Exception) -> str:
        """A failure inside one of torch's own layers is put down to that layer."""
        kind = type(self._entered[-1]) if self._entered else type(None)
        reason = str(error) if isinstance(error, UsageError) else f"{type(error).__name__}: {error}"
        if kind.__module__.startswith("torch.") and kind is not nn.Sequential:
            return f"this {kind.__name__} is not supported ({reason})"
        return reason

    def _where(self, frames: Iterable[traceback.FrameSummary], with_code: bool = False) -> str:
        """The innermost module, and the innermost line of the user's own code."""
        where = self._name
        if self._entered and (path := self._paths.get(self._entered[-1])):
            where += f".{path} ({type(self._entered[-1]).__name__})"
        line = ""
        for frame in frames:
            if frame.filename == __file__ and frame.name == "run":
                line = ""
            elif not frame.filename.startswith(_LIBRARIES):
                line = f", at {Path(frame.filename).name}:{frame.lineno}"
                line += f": {frame.line}" if with_code else ""
        return where + line


def _reshape(input: Any, shape: Any) -> Any:
    """torch 2.7's own function rejects a shape that starts with a traced size."""
    return input.reshape(shape)


def _refuse_own_gradient(*_: Any, **__: Any) -> NoReturn:
    raise UsageError("a torch.autograd.Function is not supported")


def _checked_isinstance(value: Any, kinds: Any) -> bool:
    """A proxy is neither a tensor nor a dict, so a type test would choose the wrong branch."""
    if _isinstance(value, _Proxy) and (frame := inspect.currentframe()) and frame.f_back:
        code = frame.f_back.f_code
        if not code.co_filename.startswith(_LIBRARIES) or code.co_name == "is_tensor":
            raise UsageError("testing the type of a tensor or the observation is not supported")
    return _isinstance(value, kinds)
