"""Turns the nodes of a torch.fx trace into the steps of a traced network, one at a time."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.nn import functional

from twinrl.backends.imported import masks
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
    "bmm": "matmul",
    "mm": "matmul",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "invert": "bitwise_not",
}
#: The methods and the dtypes that cast, by what the result holds.
_CASTS = {"float": "float", "long": "long", "int": "long", "bool": "bool"}
_DTYPES = {torch.float32: "float", torch.int64: "long", torch.int32: "long", torch.bool: "bool"}
#: The attributes of the pair that `max` returns.
_PAIR = ("values", "indices")
#: The operators that change their left operand, if it is a tensor.
AUGMENTED = {
    operator.iadd: "add",
    operator.isub: "sub",
    operator.imul: "mul",
    operator.itruediv: "div",
    operator.ifloordiv: "floordiv",
    operator.ipow: "pow",
    operator.iand: "bitwise_and",
    operator.ior: "bitwise_or",
}
#: Operations whose result may share memory with their first operand.
_VIEWS = (
    *("reshape", "permute", "transpose", "t", "flatten", "unflatten", "squeeze", "unsqueeze"),
    *("getitem", "detach", "contiguous", "split", "chunk", "unbind", "expand", "expand_as"),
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
    #: "observation" (or a part of it), "array", "tensor", "pair", "size", "dtype" or "device".
    kind: str
    #: The values that may share its memory, itself among them.
    memory: list["_Value"] = field(default_factory=list)
    #: The operation that changed its memory through another value, if any did.
    overwritten_by: str | None = None
    #: Whether torch may hold it as integers. Here it is float32 all the same.
    may_be_whole: bool = False
    parts: dict[str | int, "_Value"] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.memory.append(self)


class Stored(NamedTuple):
    name: str
    #: The array as the module has it.
    original: torch.Tensor
    is_transposed: bool


class CallRecorder:
    """`store` takes an array's path, and says how it is stored."""

    def __init__(self, store: Callable[[str], Stored]) -> None:
        self.steps: list[Step] = []
        self._store = store
        self._values: dict[fx.Node, _Value] = {}
        self._where = ""
        #: Until it does, every tensor is float32, and a cast to that is no step.
        self._has_other_types = False

    def record(self, node: fx.Node, where: str) -> None:
        self._where = where
        if node.op == "placeholder":
            self._values[node] = _Value({"value": 0}, "observation")
        elif node.op == "get_attr":
            stored = self._store(str(node.target))
            is_whole = _DTYPES.get(stored.original.dtype) == "long"
            self._values[node] = _Value(self._as_it_was(stored), "array", may_be_whole=is_whole)
        elif node.op == "output":
            if not isinstance(node.args[0], fx.Node):
                raise UsageError("forward must return one tensor, of shape (batch, features)")
            self._step("clone", self._encode(node.args))
        else:
            self._values[node] = self._call(node.target, list(node.args), dict(node.kwargs))

    def _as_it_was(self, stored: Stored) -> Any:
        """Arrays are stored as finite float32."""
        array = {"array": stored.name}
        if stored.original.dtype == torch.bool:
            return self._step("cast", [array, "bool"])
        self._has_other_types |= not stored.original.is_floating_point()
        for infinity in (-math.inf, math.inf):
            if (stored.original == infinity).any():
                largest = math.copysign(torch.finfo(torch.float32).max, infinity)
                places = self._step("eq", [array, largest])
                array = self._step("masked_fill", [array, places, self._encode(infinity)])
        return self._step("t", [array]) if stored.is_transposed else array

    def _call(self, target: Any, args: list[Any], kwargs: dict[str, Any]) -> _Value:
        name = _name_of(target, args)
        if target is getattr:
            args = [args[0], _PAIR.index(args[1])] if args[1] in _PAIR else args[:1]
        if target == "where":
            # The method has its condition second.
            args[:2] = args[1::-1]
        if not args:
            args = [kwargs.pop(key) for key in ("input", "tensors") if key in kwargs]
        first = self._value(args[0]) if args and isinstance(args[0], fx.Node) else None
        in_place = bool(kwargs.pop("inplace", False)) or name.endswith("_")
        in_place |= target in AUGMENTED and first is not None and first.kind != "size"
        op = _SYNONYMS.get(name.removesuffix("_"), name.removesuffix("_"))
        if op not in ALL_OPERATIONS and op not in ("device", "to", "type", "type_as", *_CASTS):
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
        memory = first.memory if first and op in _VIEWS else []
        is_whole = op != "embedding" and any(operand.may_be_whole for operand in operands)
        is_whole |= op == "argmax" or (
            op == "getitem" and operands[0].kind == "pair" and args[1] != 0
        )
        return _Value(
            reference, "pair" if op in ("max", "min") else "tensor", memory, may_be_whole=is_whole
        )

    def _special(
        self, op: str, first: _Value, args: list[Any], kwargs: dict[str, Any]
    ) -> _Value | None:
        """Calls that read no numbers from their first operand, or return that operand itself."""
        if op == "device":
            return _Value(None, "device")
        if op == "dtype":
            return _Value(first, "dtype")
        if op in ("to", "type", "type_as", *_CASTS):
            kwargs.pop("non_blocking", None)
            return self._cast(first, [_CASTS.get(op), *args, *kwargs.values()])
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

    def _cast(self, source: _Value, wishes: list[Any]) -> _Value:
        """A wish is a dtype, a device, or a tensor that has them."""
        kind: Any = None
        for wish in wishes:
            if isinstance(wish, fx.Node):
                value = self._value(wish)
                like = value.reference if value.kind == "dtype" else value
                if like.may_be_whole:
                    raise UsageError("a cast to the type of integers is not supported; use .long()")
                if value.kind != "device" and self._has_other_types:
                    kind = self._step("dtype", [like.reference])
            elif wish in _CASTS or wish in _DTYPES:
                kind = _DTYPES.get(wish, wish)
            elif not isinstance(wish, str | torch.device | None):
                raise UsageError(f"to({wish}) is not supported; numbers are float32")
        if kind is None or (kind == "float" and not self._has_other_types):
            return source
        reference = self._step("cast", [self._read(source), kind])
        memory = [] if kind in ("long", "bool") else source.memory
        return _Value(reference, "tensor", memory, may_be_whole=kind == "long")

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
        self._has_other_types |= op in (*masks.OPERATIONS, "any", "all")
        self.steps.append({"op": op, "args": args, "kwargs": kwargs or {}, "where": self._where})
        return {"value": len(self.steps)}

    def _value(self, node: fx.Node) -> _Value:
        if node not in self._values:
            raise UsageError("a tensor that is kept from an earlier call is not supported")
        return self._values[node]

    def _read(self, value: _Value) -> Any:
        if value.overwritten_by:
            raise UsageError(
                f"this reads a tensor that was changed in place, through a view, by "
                f"{value.overwritten_by}; write that operation out of place"
            )
        return None if value.kind == "dtype" else value.reference

    def _encode(self, argument: Any) -> Any:
        match argument:
            case fx.Node():
                return self._read(self._value(argument))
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
        if attribute in _PAIR:
            return "getitem"
        if attribute not in ("shape", "T", "dtype", "device"):
            raise UsageError(f"the attribute {attribute} is not supported")
        return {"shape": "size", "T": "t"}.get(attribute, attribute)
    if target not in AUGMENTED and target not in _FUNCTIONS:
        raise UsageError(f"{target.__name__} is not supported")
    # The underscore of these only avoids a keyword.
    keywords = {operator.and_: "and", operator.or_: "or"}
    return AUGMENTED.get(target) or keywords.get(target) or _FUNCTIONS[target]
