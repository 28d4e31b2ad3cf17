"""torch's comparisons, masks and whole numbers. Numbers are float32, and only masks are bool."""

import operator
from collections.abc import Callable
from typing import Any

from twinrl.backends import ops
from twinrl.backends.tensor import Tensor
from twinrl.errors import UsageError

#: float32 counts exactly up to here.
_LARGEST_INDEX = 2**24


def is_mask(x: Any) -> bool:
    return isinstance(x, Tensor) and x.dtype == "bool"


def as_numbers(x: Any) -> Any:
    return x.to_float() if isinstance(x, Tensor) else x


def broadcast(*operands: Any) -> list[Any]:
    """torch gives an operand of lower rank leading axes."""
    rank = max((x.ndim for x in operands if isinstance(x, Tensor)), default=0)
    return [
        x.reshape(*[1] * (rank - x.ndim), *x.shape) if isinstance(x, Tensor) else x
        for x in operands
    ]


def _comparison(compare: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda input, other: compare(*broadcast(input, other))


def _logic(true_from: int) -> Callable[..., Tensor]:
    def combine(input: Tensor, other: Tensor) -> Tensor:
        if not (is_mask(input) and is_mask(other)):
            raise UsageError("it is supported for masks alone")
        a, b = broadcast(input.to_float(), other.to_float())
        count: Tensor = a + b
        return count >= true_from

    return combine


both, either = _logic(2), _logic(1)


def _invert(input: Tensor) -> Tensor:
    if not is_mask(input):
        raise UsageError("it is supported for masks alone")
    return input == 0


def _where(condition: Tensor, input: Any, other: Any) -> Tensor:
    chosen = ops.where(*broadcast(condition, as_numbers(input), as_numbers(other)))
    return chosen > 0 if is_mask(input) and is_mask(other) else chosen


def _masked_fill(input: Tensor, mask: Tensor, value: Any) -> Tensor:
    filled = _where(mask, value, input)
    return filled != 0 if is_mask(input) else filled


def _long(input: Tensor) -> Tensor:
    """Towards zero."""
    size = ops.floor(abs(ops.stop_gradient(input))).to_float()
    return ops.where(input < 0, -size, size)


def _cast(input: Tensor, kind: str) -> Tensor:
    if kind == "bool":
        return input != 0
    return _long(input.to_float()) if kind == "long" else input.to_float()


def _embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    if weight.size > _LARGEST_INDEX:
        raise UsageError(f"its table has more than {_LARGEST_INDEX:,} numbers")
    count, width = weight.shape
    given = input.reshape(*input.shape, 1)
    index = ops.clip(ops.stop_gradient(given), 0, count - 1)
    starts, offsets = broadcast(index * width, ops.constant(range(width)))
    rows = ops.lookup(weight.reshape(-1), ops.floor(starts + offsets))
    if padding_idx is not None:
        rows = ops.where(index == padding_idx % count, ops.stop_gradient(rows), rows)
    # A graph cannot raise torch's error for an index outside the table, but this stops training.
    return rows / (index == given).to_float()


OPERATIONS: dict[str, Callable[..., Any]] = {
    **{x: _comparison(getattr(operator, x)) for x in ("lt", "le", "gt", "ge", "eq", "ne")},
    "logical_and": lambda input, other: both(input != 0, other != 0),
    "logical_or": lambda input, other: either(input != 0, other != 0),
    "logical_not": lambda input: input == 0,
    "bitwise_and": both,
    "bitwise_or": either,
    "bitwise_not": _invert,
    "where": _where,
    "masked_fill": _masked_fill,
    "cast": _cast,
    "embedding": _embedding,
}
