"""Turns the nodes of a torch.fx trace into the steps of a traced network, one at a time."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx
from torch.nn import functional

from twinrl.backends.imported.steps import ALL_OPERATIONS, Step, check_call
from twinrl.errors import UsageError

_SYNONYMS = {
    "truediv": "div",
    "true_divide": "div",
    "divide": "div",
    "multiply": "mul",
    "subtract": "sub",
    "clip": "clamp",
    "concat": "cat",
    "concatenate": "cat",
    "view": "reshape",
    "swapaxes": "transpose",
}
#: The operators that change their left operand, if it is a tensor.
AUGMENTED = {
    operator.iadd: "add",
    operator.isub: "sub",
    operator.imul: "mul",
    operator.itruediv: "div",
    operator.ifloordiv: "floordiv",
    operator.ipow: "pow",
}
#: Operations whose result may share memory with their first operand.
_VIEWS = (
    *("reshape", "permute", "transpose", "t", "flatten", "unflatten", "squeeze", "unsqueeze"),
    *("getitem", "detach", "contiguous"),
)
#: By identity, since a function of another package may have one of these names.
_FUNCTIONS = {
    getattr(package, name): name
    for package in (torch, functional, operator, math)
    for base in (*ALL_OPERATIONS, *_SYNONYMS)
    for name in (base, f"{base}_")
    if callable(getattr(package, name, None))
    # These take other arguments than their namesakes in torch.nn.functional.
    and (package, base) not in ((torch, "batch_norm"), (torch, "dropout"), (operator, "concat"))
}


@dataclass(eq=False)
class _Value:
    """One Python object of the module's forward. An in-place change gives it a new `reference`."""

    reference: Any
    #: "observation" (or a part of it), "array", "tensor", "size", or "placement" (dtype or device).
    kind: str
    #: The values that may share its memory, itself among them.
    memory: list["_Value"] = field(default_factory=list)
    #: The operation that changed its memory through another value, if any did.
    overwritten_by: str | None = None
    parts: dict[str | int, "_Value"] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.memory.append(self)


class CallRecorder:
    """`store` takes an array's path, and gives its name and whether it is stored transposed."""

    def __init__(self, store: Callable[[str], tuple[str, bool]]) -> None:
        self.steps: list[Step] = []
        self._store = store
        self._values: dict[fx.Node, _Value] = {}
        self._where = ""

    def record(self, node: fx.Node, where: str) -> None:
        self._where = where
        if node.op == "placeholder":
            self._values[node] = _Value({"value": 0}, "observation")
        elif node.op == "get_attr":
            name, transposed = self._store(str(node.target))
            array = {"array": name}
            self._values[node] = _Value(self._step("t", [array]) if transposed else array, "array")
        elif node.op == "output":
            if not isinstance(node.args[0], fx.Node):
                raise UsageError("forward must return one tensor, of shape (batch, features)")
            self._step("clone", self._encode(node.args))
        else:
            self._values[node] = self._call(node.target, list(node.args), dict(node.kwargs))

    def _call(self, target: Any, args: list[Any], kwargs: dict[str, Any]) -> _Value:
        name = _name_of(target, args)
        if target is getattr:
            args = args[:1]
        if not args:
            args = [kwargs.pop(key) for key in ("input", "tensors") if key in kwargs]
        first = self._value(args[0]) if args and isinstance(args[0], fx.Node) else None
        in_place = bool(kwargs.pop("inplace", False)) or name.endswith("_")
        in_place |= target in AUGMENTED and first is not None and first.kind != "size"
        op = _SYNONYMS.get(name.removesuffix("_"), name.removesuffix("_"))
        if op not in ALL_OPERATIONS and op not in ("dtype", "device", "to", "float"):
            raise UsageError(f"{name} is not supported")
        if first and (special := self._special(op, first, args[1:], kwargs)):
            return special
        kwargs.pop("_stacklevel", None)
        if "axis" in kwargs:
            kwargs["dim"] = kwargs.pop("axis")
        if "keepdims" in kwargs:
            kwargs["keepdim"] = kwargs.pop("keepdims")
        reference = self._step(op, self._encode(args), self._encode(kwargs))
        operands: list[_Value] = []
        fx.node.map_arg((args, kwargs), lambda node: operands.append(self._value(node)))
        if all(operand.kind == "size" for operand in operands):
            return _Value(reference, "size")
        if not torch.is_grad_enabled():
            reference = self._step("detach", [reference])
        if first and in_place:
            return self._overwrite(first, reference, name)
        return _Value(reference, "tensor", first.memory if first and op in _VIEWS else [])

    def _special(
        self, op: str, first: _Value, args: list[Any], kwargs: dict[str, Any]
    ) -> _Value | None:
        """Calls that read no numbers from their first operand, or return that operand itself."""
        if op in ("dtype", "device"):
            return _Value(None, "placement")
        if op in ("to", "float"):
            kwargs.pop("non_blocking", None)
            for wish in (*args, *kwargs.values()):
                placement = isinstance(wish, fx.Node) and self._value(wish).kind == "placement"
                if not (placement or wish is torch.float32 or isinstance(wish, str | torch.device)):
                    raise UsageError(f"to({wish}) is not supported; everything is float32")
            return first
        if op == "size":
            operands = [first.reference, *self._encode(args)]
            return _Value(self._step(op, operands, self._encode(kwargs)), "size")
        if op == "getitem" and first.kind == "observation" and isinstance(args[0], str | int):
            if args[0] not in first.parts:
                part = self._step("part", [first.reference, args[0]])
                first.parts[args[0]] = _Value(part, "observation")
            return first.parts[args[0]]
        if op in ("dropout", "dropout2d") and not (kwargs.pop("training") and kwargs["p"]):
            return first
        return None

    def _overwrite(self, changed: _Value, reference: Any, name: str) -> _Value:
        if not torch.is_grad_enabled():
            raise UsageError(f"{name} in place, under no_grad, is not supported")
        if any(value.kind == "array" for value in changed.memory):
            raise UsageError(f"{name} changes a parameter, a buffer or a constant in place")
        for value in changed.memory:
            value.overwritten_by = f"{name} in {self._where}"
        changed.reference, changed.overwritten_by = reference, None
        return changed

    def _step(self, op: str, args: list[Any], kwargs: dict[str, Any] | None = None) -> Any:
        check_call(op, args, kwargs or {})
        self.steps.append({"op": op, "args": args, "kwargs": kwargs or {}, "where": self._where})
        return {"value": len(self.steps)}

    def _value(self, node: fx.Node) -> _Value:
        if node not in self._values:
            raise UsageError("a tensor that is kept from an earlier call is not supported")
        return self._values[node]

    def _encode(self, argument: Any) -> Any:
        match argument:
            case fx.Node():
                value = self._value(argument)
                if value.overwritten_by:
                    raise UsageError(
                        f"this reads a tensor that was changed in place, through a view, by "
                        f"{value.overwritten_by}; write that operation out of place"
                    )
                return value.reference
            case float() if not math.isfinite(argument):
                return {"float": str(argument)}
            case float():
                return float(argument)
            case None | int() | str():
                return argument
            case list() | tuple():
                return [self._encode(item) for item in argument]
            case dict():
                return {key: self._encode(item) for key, item in argument.items()}
            case slice():
                return {"slice": self._encode([argument.start, argument.stop, argument.step])}
        if argument is ...:
            return {"ellipsis": None}
        raise UsageError(f"the argument {argument} is not supported")


def _name_of(target: Any, args: list[Any]) -> str:
    if isinstance(target, str):
        return target
    if target is getattr:
        attribute = str(args[1])
        if attribute not in ("shape", "T", "dtype", "device"):
            raise UsageError(f"the attribute {attribute} is not supported")
        return {"shape": "size", "T": "t"}.get(attribute, attribute)
    if target not in AUGMENTED and target not in _FUNCTIONS:
        raise UsageError(f"{target.__name__} is not supported")
    return AUGMENTED.get(target) or _FUNCTIONS[target]
