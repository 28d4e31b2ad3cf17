"""The steps of a traced network, which are JSON values: how to check them, and how to run them.

A step is {"op", "args", "kwargs", "where"}. An argument is a literal, a list of arguments, or a
dict with one key: {"value": n} is the observation if n is 0 and otherwise the result of the nth
step; {"array": name} is a parameter or buffer; "slice", "ellipsis" and "float" spell what JSON
lacks. The last step's result is the network's.
"""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from twinrl.backends import norms, ops
from twinrl.backends.imported.masks import as_numbers, broadcast, is_mask
from twinrl.backends.imported.operations import DEFAULT_ONLY, OPERATIONS, TAKE_MASKS, scale_and_bias
from twinrl.backends.imported.products import attention_weights
from twinrl.backends.layers import Layers
from twinrl.backends.tensor import Tensor
from twinrl.errors import UsageError

Step: TypeAlias = dict[str, Any]

#: What an operation raises when its operands are not what it takes.
_MISFITS = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


class Playback:
    """One call of a traced network."""

    def __init__(self, layers: Layers, arrays: Mapping[str, Tensor]) -> None:
        self._layers = layers
        self._stored = arrays
        # As in torch, later steps read the running statistics that a batch norm has moved.
        self._arrays = dict(arrays)

    def run(self, steps: Sequence[Step], obs: Any) -> Any:
        values = [obs]
        for step in steps:
            args = _decode(step["args"], values, self._arrays)
            kwargs = {key: _decode(x, values, self._arrays) for key, x in step["kwargs"].items()}
            if step["op"] not in TAKE_MASKS:
                args = tuple(map(as_numbers, args))
                kwargs = {key: as_numbers(x) for key, x in kwargs.items()}
            own = (self,) if step["op"] in _WITH_STATE else ()
            try:
                values.append(ALL_OPERATIONS[step["op"]](*own, *args, **kwargs))
            except _MISFITS as error:
                # A ShapeError's second line would point at twinrl's code, not the module's.
                reason = str(error).partition("\n")[0]
                if args and isinstance(args[0], Mapping) and step["op"] != "part":
                    reason = f"it takes a tensor, not the parts {list(args[0])}"
                raise UsageError(f"{step['op']} in {step['where']}: {reason}") from error
        for name, value in self._arrays.items():
            if value is not self._stored[name]:
                self._layers.assign(self._stored[name], value)
        return as_numbers(values[-1])

    def _move(self, array: Tensor, value: Tensor) -> None:
        (name,) = (name for name, held in self._arrays.items() if held is array)
        self._arrays[name] = ops.stop_gradient(value)

    def dropout(self, input: Tensor, p: float) -> Tensor:
        return self._layers.dropout(input, p)

    def dropout2d(self, input: Tensor, p: float) -> Tensor:
        return self._layers.dropout(input, p, whole_channels=True)

    def scaled_dot_product_attention(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        scale: float | None = None,
    ) -> Tensor:
        if dropout_p and not self._layers.training:
            raise UsageError("its dropout stays on after eval()")
        masks = []
        if attn_mask is not None:
            # Here a mask is true where a key is kept.
            masks.append(attn_mask == 0 if is_mask(attn_mask) else attn_mask)
        if is_causal:
            masks.append(ops.constant(np.tri(query.shape[-2], key.shape[-2])) == 0)
        weights = self._layers.dropout(attention_weights(query, key, masks, scale), dropout_p)
        return ops.matmul(*broadcast(weights, value))

    def batch_norm(
        self,
        input: Tensor,
        running_mean: Tensor,
        running_var: Tensor,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        training: bool = False,
        momentum: float | Tensor = 0.1,
        eps: float = 1e-5,
    ) -> Tensor:
        """For a cumulative average, `momentum` is the buffer that counts the batches."""
        scale, bias = scale_and_bias(weight, bias, input.shape[1])
        if running_mean is None or running_var is None:
            # Its output would depend on which observations happen to be acted on together.
            raise UsageError("a batch norm needs running statistics to act with")
        running = running_mean, running_var
        if not training:
            return norms.batch_norm(input, scale, bias, eps, running)[0]
        if isinstance(momentum, Tensor):
            self._move(momentum, momentum + 1)
            momentum = 1 / (momentum + 1)
        y, seen = norms.batch_norm(input, scale, bias, eps)
        for old, new in zip(running, seen, strict=True):
            self._move(old, old + (new - old) * momentum)
        return y


_WITH_STATE: dict[str, Callable[..., Any]] = {
    "dropout": Playback.dropout,
    "dropout2d": Playback.dropout2d,
    "batch_norm": Playback.batch_norm,
    "scaled_dot_product_attention": Playback.scaled_dot_product_attention,
}
ALL_OPERATIONS = OPERATIONS | _WITH_STATE


def check_steps(steps: Any, arrays: Collection[str]) -> None:
    """Refuse anything but calls of known operations, on literals, arrays and earlier results."""
    if not isinstance(steps, list) or not steps:
        raise UsageError("its steps must be a list")
    for earlier, step in enumerate(steps, 1):
        match step:
            case {"op": str(op), "args": list(args), "kwargs": dict(kwargs), "where": str()}:
                _decode([*args, *kwargs.values()], range(earlier), dict.fromkeys(arrays))
                check_call(op, args, kwargs)
            case _:
                raise UsageError(f"step {earlier} needs an op, args, kwargs and where")


def check_call(op: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    if op not in ALL_OPERATIONS:
        raise UsageError(f"{op} is not supported")
    signature = inspect.signature(ALL_OPERATIONS[op])
    own = (None,) if op in _WITH_STATE else ()
    try:
        given = signature.bind(*own, *args, **kwargs).arguments
    except TypeError as error:
        raise UsageError(f"{op} is not supported with these arguments ({error})") from None
    for name in DEFAULT_ONLY:
        if name in given:
            default = signature.parameters[name].default
            if given[name] not in (default, [default], [default] * 2):
                raise UsageError(f"{op} with {name}={given[name]} is not supported")


def _decode(argument: Any, values: Sequence[Any], arrays: Mapping[str, Any]) -> Any:
    match argument:
        case None | int() | float() | str():
            return argument
        case list():
            return tuple(_decode(item, values, arrays) for item in argument)
        case {"value": int(number)} if 0 <= number < len(values):
            return values[number]
        case {"array": str(name)} if name in arrays:
            return arrays[name]
        case {"slice": [_, _, _] as bounds}:
            return slice(*_decode(bounds, values, arrays))
        case {"ellipsis": None}:
            return ...
        case {"float": "inf" | "-inf" | "nan" as word}:
            return float(word)
    raise UsageError(f"{argument!r} is not an argument that a step can have")
