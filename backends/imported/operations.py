"""torch's functions, under torch's names and with its arguments, written with twinrl's ops.

A traced network is a list of calls of these. Their operands are tensors, or the numbers and tuples
that come from shapes.
"""

import functools
import inspect
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from twinrl.backends import ops
from twinrl.backends.imported import masks, products
from twinrl.backends.imported.masks import as_numbers, broadcast, is_mask
from twinrl.backends.norms import scale_channels
from twinrl.backends.tensor import Tensor, checked_axis, elementwise
from twinrl.errors import UsageError

# Arithmetic


def _numbers(*operands: Any) -> list[Any]:
    if not all(isinstance(x, Tensor | int | float) for x in operands):
        raise UsageError("it needs tensors or numbers")
    return broadcast(*map(as_numbers, operands))


def _add(input: Any, other: Any, *, alpha: float = 1) -> Any:
    if isinstance(input, tuple) and isinstance(other, tuple):
        return input + other
    if is_mask(input) and is_mask(other):
        return masks.either(input, other)
    a, b = _numbers(input, other if alpha == 1 else _mul(other, alpha))
    return a + b


def _sub(input: Any, other: Any, *, alpha: float = 1) -> Any:
    a, b = _numbers(input, other if alpha == 1 else _mul(other, alpha))
    return a - b


def _mul(input: Any, other: Any) -> Any:
    if is_mask(input) and is_mask(other):
        return masks.both(input, other)
    a, b = _numbers(input, other)
    return a * b


def _div(input: Any, other: Any, *, rounding_mode: None = None) -> Any:
    a, b = _numbers(input, other)
    return a / b


def _floordiv(input: int, other: int) -> int:
    if not isinstance(input, int) or not isinstance(other, int):
        raise UsageError("it is supported for sizes alone")
    return input // other


def _pow(input: Any, exponent: Any) -> Any:
    if isinstance(exponent, int | float):
        if not isinstance(input, Tensor):
            return math.pow(input, exponent)
        if exponent in (1, 2, 3, 4):
            return functools.reduce(_mul, [input] * int(exponent))
        if exponent == 0.5:
            return ops.sqrt(input)
    raise UsageError("only the exponents 0.5, 1, 2, 3 and 4 are supported")


def _clamp(input: Tensor, min: Any = None, max: Any = None) -> Tensor:
    input, low, high = broadcast(input, min, max)
    raised = input if low is None else ops.maximum(input, low)
    return raised if high is None else ops.minimum(raised, high)


def _matmul(input: Tensor, other: Tensor) -> Tensor:
    if other.ndim == 1:
        return _squeeze(_matmul(input, other[:, None]), -1)
    if input.ndim == 1:
        return _squeeze(_matmul(input[None], other), -2)
    if other.ndim != 2:
        return ops.matmul(*broadcast(input, other))
    return ops.dense(input, other, _filled(0, other.shape[1]))


def _reduction(reduce: Callable[[Tensor, int], Tensor]) -> Callable[..., Tensor]:
    def over_axes(
        input: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: None = None
    ) -> Tensor:
        listed = (dim,) if isinstance(dim, int) else dim or range(input.ndim)
        axes = {checked_axis(input, axis) for axis in listed}
        kept = [1 if axis in axes else size for axis, size in enumerate(input.shape)]
        result = functools.reduce(reduce, sorted(axes, reverse=True), input)
        return result.reshape(*kept) if keepdim else result

    return over_axes


def _shared_max(x: Tensor, axis: int) -> Tensor:
    """Equal entries share the gradient, as in torch's `amax`."""
    is_top = x == ops.stop_gradient(x).max(axis, keepdims=True)
    return ops.where(is_top, x, 0).sum(axis) / is_top.to_float().sum(axis)


def _amax(input: Tensor, dim: Any = (), keepdim: bool = False) -> Tensor:
    listed = (dim,) if isinstance(dim, int) else dim or range(input.ndim)
    axes = sorted({checked_axis(input, axis) for axis in listed})
    others = [axis for axis in range(input.ndim) if axis not in axes]
    rows = input.transpose(*others, *axes).reshape(*(input.shape[axis] for axis in others), -1)
    kept = [1 if axis in axes else size for axis, size in enumerate(input.shape)]
    return _shared_max(rows, -1).reshape(*kept) if keepdim else _shared_max(rows, -1)


def _maximum(input: Tensor, other: Tensor) -> Tensor:
    a, b = broadcast(input, other)
    return (ops.maximum(a, b) + ops.maximum(b, a)) * 0.5


def _argmax(input: Tensor, dim: int, keepdim: bool = False) -> Tensor:
    index = input.argmax(dim).to_float()
    return _unsqueeze(index, dim) if keepdim else index


def _max(input: Tensor, dim: Any = None, keepdim: bool = False) -> Any:
    if dim is None or isinstance(dim, Tensor):
        return _amax(input) if dim is None else _maximum(input, dim)
    return input.max(dim, keepdim), _argmax(input, dim, keepdim)


def _min(input: Tensor, dim: Any = None, keepdim: bool = False) -> Any:
    found = _max(-input, -dim if isinstance(dim, Tensor) else dim, keepdim)
    return (-found[0], found[1]) if isinstance(found, tuple) else -found


def _count(input: Tensor, dim: Any, keepdim: bool) -> Tensor:
    return _reduction(Tensor.sum)(input.to_float(), dim, keepdim)


# Activations. Each has torch's gradient at its kinks.


def _leaky_relu(input: Tensor, negative_slope: float | Tensor = 0.01) -> Tensor:
    positive = ops.relu(input)
    return positive + (input - positive) * negative_slope


def _prelu(input: Tensor, weight: Tensor) -> Tensor:
    return _leaky_relu(input, weight.reshape(1, -1, *[1] * (input.ndim - 2)))


def _elu(input: Tensor, alpha: float = 1.0) -> Tensor:
    positive = ops.relu(input)
    return positive + (ops.exp(input - positive) - 1) * alpha


def _selu(input: Tensor) -> Tensor:
    return _elu(input, 1.6732632423543772) * 1.0507009873554805


def _gelu(input: Tensor, approximate: str = "none") -> Tensor:
    if approximate == "tanh":
        curve = ops.tanh((input + input * input * input * 0.044715) * math.sqrt(2 / math.pi))
    else:
        curve = elementwise("erf", input / math.sqrt(2))
    return input * (curve + 1) * 0.5


def _softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    return ops.softplus(input) if beta == 1 else ops.softplus(input * beta) / beta


def _hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    return ops.where(input <= min_val, min_val, ops.where(input >= max_val, max_val, input))


def _hardsigmoid(input: Tensor) -> Tensor:
    return _hardtanh(input + 3, 0, 6) / 6


def _log_softmax(input: Tensor, dim: int | None = None, dtype: None = None) -> Tensor:
    if dim is None:
        raise UsageError("it needs its dim")
    return ops.log_softmax(input, dim)


# Layers


def _filled(value: float, size: int) -> Tensor:
    return ops.constant([value] * size)


def scale_and_bias(weight: Tensor | None, bias: Tensor | None, size: int) -> tuple[Tensor, Tensor]:
    return (
        _filled(1, size) if weight is None else weight,
        _filled(0, size) if bias is None else bias,
    )


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if weight.ndim != 2 or input.shape[-1:] != weight.shape[1:]:
        raise UsageError(f"it takes {weight.shape[-1]} features, not the shape {input.shape}")
    # A Linear's weight is stored as (inputs, outputs), and so was just transposed.
    stored = weight.inputs[0] if weight.attrs == {"axes": (1, 0)} else weight.transpose(1, 0)
    return ops.dense(input, stored, _filled(0, weight.shape[0]) if bias is None else bias)


def _conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: int = 1,
    groups: int = 1,
) -> Tensor:
    if input.ndim != 4 or input.shape[1] != weight.shape[1]:
        raise UsageError(f"it takes (batch, {weight.shape[1]}, height, width), not {input.shape}")
    bias = _filled(0, weight.shape[0]) if bias is None else bias
    if padding != "same":
        return ops.conv2d(input, weight, bias, stride, 0 if padding == "valid" else padding)
    # For an even kernel torch pads one less before than after, so the first output goes.
    height, width = weight.shape[2:]
    padded = ops.conv2d(input, weight, bias, stride, (height // 2, width // 2))
    return padded[:, :, 1 - height % 2 :, 1 - width % 2 :]


def _max_pool2d(
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: int = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor:
    return ops.max_pool(input, kernel_size, stride or None, padding)


def _avg_pool2d(
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: None = None,
) -> Tensor:
    means = ops.avg_pool(input, kernel_size, stride or None, padding)
    if count_include_pad:
        return means
    ones = _filled(1, math.prod(input.shape[2:])).reshape(1, 1, *input.shape[2:])
    return means / ops.avg_pool(ones, kernel_size, stride or None, padding)


def _adaptive(pool: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def to_size(input: Tensor, output_size: Any, return_indices: bool = False) -> Tensor:
        if input.ndim != 4:
            raise UsageError(f"it takes (batch, channels, height, width), not {input.shape}")
        wanted = (output_size,) * 2 if isinstance(output_size, int) else output_size
        (height, rows), (width, columns) = (
            (size, count or size) for size, count in zip(input.shape[2:], wanted, strict=True)
        )
        if height % rows == width % columns == 0:
            return pool(input, (height // rows, width // columns))
        # Rows first, so that a tie goes to the entry that torch would choose.
        strips = [input[:, :, :, span] for span in _spans(width, columns)]
        narrow = ops.concatenate([pool(x, (1, x.shape[3])) for x in strips], 3)
        strips = [narrow[:, :, span] for span in _spans(height, rows)]
        return ops.concatenate([pool(x, (x.shape[2], 1)) for x in strips], 2)

    return to_size


def _in_one_row(operation: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """From a convolution or a pool of images to the same for sequences."""
    signature = inspect.signature(operation)

    @functools.wraps(operation)
    def along_a_row(*args: Any, **kwargs: Any) -> Tensor:
        given = signature.bind(*args, **kwargs).arguments
        if given["input"].ndim != 3:
            raise UsageError(f"it takes (batch, channels, length), not {given['input'].shape}")
        for name in given.keys() & {"input", "weight"}:
            given[name] = given[name][:, :, None]
        for name in given.keys() & {"kernel_size", "stride", "padding", "output_size"}:
            if given[name] and not isinstance(given[name], str):
                given[name] = (int(name != "padding"), *_listed([given[name]]))
        return operation(**given)[:, :, 0]

    return along_a_row


def _spans(size: int, count: int) -> list[slice]:
    return [slice(i * size // count, math.ceil((i + 1) * size / count)) for i in range(count)]


def _layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    scale, bias = scale_and_bias(weight, bias, math.prod(normalized_shape))
    return ops.layer_norm(
        input, scale.reshape(*normalized_shape), bias.reshape(*normalized_shape), eps
    )


def _group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    scale, bias = scale_and_bias(weight, bias, input.shape[1])
    if scale.shape != input.shape[1:2] or scale.size % num_groups:
        raise UsageError(f"{scale.size} channels in {num_groups} groups do not fit {input.shape}")
    groups = input.reshape(input.shape[0], num_groups, -1)
    centred = groups - groups.mean(2, keepdims=True)
    normalised = centred / ops.sqrt(ops.square(centred).mean(2, keepdims=True) + eps)
    return scale_channels(normalised.reshape(*input.shape), scale, bias)


# Shapes


def _listed(sizes: Sequence[Any]) -> Sequence[int]:
    """torch takes both f(1, 2) and f((1, 2))."""
    return sizes[0] if len(sizes) == 1 and isinstance(sizes[0], tuple) else sizes


def _reshape(input: Tensor, *sizes: Any, shape: Sequence[int] = ()) -> Tensor:
    return input.reshape(*_listed(sizes), *shape)


def _permute(input: Tensor, *axes: Any, dims: Sequence[int] = ()) -> Tensor:
    return input.transpose(*(checked_axis(input, axis) for axis in (*_listed(axes), *dims)))


def _transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    axes = list(range(input.ndim))
    axes[dim0], axes[dim1] = axes[dim1], axes[dim0]
    return input.transpose(*axes)


def _flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    first, last = checked_axis(input, start_dim), checked_axis(input, end_dim)
    return input.reshape(*input.shape[:first], -1, *input.shape[last + 1 :])


def _unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    axis = checked_axis(input, dim)
    return input.reshape(*input.shape[:axis], *sizes, *input.shape[axis + 1 :])


def _squeeze(input: Tensor, dim: int | tuple[int, ...]) -> Tensor:
    axes = [checked_axis(input, axis) for axis in _listed([dim])]
    return input.reshape(*(n for axis, n in enumerate(input.shape) if n > 1 or axis not in axes))


def _unsqueeze(input: Tensor, dim: int) -> Tensor:
    axis = range(input.ndim + 1)[dim]
    return input.reshape(*input.shape[:axis], 1, *input.shape[axis:])


def _cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    joined = ops.concatenate([x.to_float() for x in tensors], dim)
    return joined > 0 if all(map(is_mask, tensors)) else joined


def _split(input: Tensor, split_size_or_sections: Any, dim: int = 0) -> tuple[Tensor, ...]:
    axis, sizes = checked_axis(input, dim), split_size_or_sections
    length = input.shape[axis]
    if isinstance(sizes, int):
        sizes = [min(sizes, length - start) for start in range(0, length, sizes)]
    if sum(sizes) != length:
        raise UsageError(f"the sizes {sizes} do not add up to {length}")
    cuts = itertools.pairwise([0, *itertools.accumulate(sizes)])
    before = (slice(None),) * axis
    keys = [(*before, slice(*cut)) for cut in cuts]
    return tuple(input[key] for key in keys)


def _expand(input: Tensor, *sizes: Any) -> Tensor:
    wanted = _listed(sizes)
    x = input.reshape(*[1] * (len(wanted) - input.ndim), *input.shape)
    shape = tuple(own if size == -1 else size for own, size in zip(x.shape, wanted, strict=True))
    return ops.broadcast_to(x, shape)


def _mask_by_head(input: Tensor, mask: Tensor) -> Tensor:
    """One of rank 3 has a matrix for each head of each sample of the queries `input`."""
    return mask.reshape(*input.shape[:2], *mask.shape[1:]) if mask.ndim == 3 else mask


def _getitem(input: Any, key: Any) -> Any:
    if isinstance(input, Tensor) and isinstance(key, tuple) and ... in key:
        place = key.index(...)
        skipped = input.ndim - sum(item is not None and item is not ... for item in key)
        key = (*key[:place], *[slice(None)] * skipped, *key[place + 1 :])
    return input[key]


def _part(observation: Any, key: str | int) -> Any:
    if isinstance(observation, Tensor):
        raise UsageError(f"it asks for the part {key!r} of an observation that has no parts")
    keys = list(observation if isinstance(observation, Mapping) else range(len(observation)))
    try:
        return observation[key]
    except (LookupError, TypeError):
        raise UsageError(f"the observation has no part {key!r}, only {keys}") from None


def _detach(input: Any) -> Any:
    if isinstance(input, tuple):
        return tuple(map(_detach, input))
    return input if is_mask(input) else ops.stop_gradient(input)


def _unchanged(input: Tensor) -> Tensor:
    return input


OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": _add,
    "sub": _sub,
    "mul": _mul,
    "div": _div,
    "floordiv": _floordiv,
    "pow": _pow,
    "neg": lambda input: -input,
    "abs": lambda input: abs(input),
    "square": lambda input: _mul(input, input),
    "sqrt": lambda input: _pow(input, 0.5),
    "exp": lambda input: ops.exp(input),
    "log": lambda input: ops.log(input),
    "clamp": _clamp,
    "matmul": _matmul,
    "sum": _reduction(Tensor.sum),
    "mean": _reduction(Tensor.mean),
    "max": _max,
    "min": _min,
    "amax": _amax,
    "amin": lambda input, dim=(), keepdim=False: -_amax(-input, dim, keepdim),
    "maximum": _maximum,
    "minimum": lambda input, other: -_maximum(-input, -other),
    "argmax": _argmax,
    "any": lambda input, dim=None, keepdim=False: _count(input != 0, dim, keepdim) > 0,
    "all": lambda input, dim=None, keepdim=False: _count(input == 0, dim, keepdim) == 0,
    "einsum": products.einsum,
    "attention_weights": products.attention_weights,
    "mask_by_head": _mask_by_head,
    **masks.OPERATIONS,
    "relu": lambda input: ops.relu(input),
    "relu6": lambda input: _hardtanh(input, 0, 6),
    "leaky_relu": _leaky_relu,
    "prelu": _prelu,
    "elu": _elu,
    "selu": _selu,
    "gelu": _gelu,
    "silu": lambda input: input * ops.sigmoid(input),
    "mish": lambda input: input * ops.tanh(ops.softplus(input)),
    "tanh": lambda input: ops.tanh(input),
    "sigmoid": lambda input: ops.sigmoid(input),
    "softplus": _softplus,
    "hardtanh": _hardtanh,
    "hardsigmoid": _hardsigmoid,
    "hardswish": lambda input: input * _hardsigmoid(input),
    "log_softmax": _log_softmax,
    "softmax": lambda input, dim=None, dtype=None: ops.exp(_log_softmax(input, dim)),
    "linear": _linear,
    "conv2d": _conv2d,
    "max_pool2d": _max_pool2d,
    "avg_pool2d": _avg_pool2d,
    "adaptive_max_pool2d": _adaptive(ops.max_pool),
    "adaptive_avg_pool2d": _adaptive(ops.avg_pool),
    "conv1d": _in_one_row(_conv2d),
    "max_pool1d": _in_one_row(_max_pool2d),
    "avg_pool1d": _in_one_row(_avg_pool2d),
    "adaptive_max_pool1d": _in_one_row(_adaptive(ops.max_pool)),
    "adaptive_avg_pool1d": _in_one_row(_adaptive(ops.avg_pool)),
    "layer_norm": _layer_norm,
    "group_norm": _group_norm,
    "reshape": _reshape,
    "permute": _permute,
    "transpose": _transpose,
    "t": lambda input: input.transpose(*reversed(range(input.ndim))),
    "flatten": _flatten,
    "unflatten": _unflatten,
    "squeeze": _squeeze,
    "unsqueeze": _unsqueeze,
    "cat": _cat,
    "stack": lambda tensors, dim=0: _cat([_unsqueeze(x, dim) for x in tensors], dim),
    "split": _split,
    "chunk": lambda input, chunks, dim=0: _split(input, math.ceil(input.shape[dim] / chunks), dim),
    "unbind": lambda input, dim=0: tuple(_squeeze(x, dim) for x in _split(input, 1, dim)),
    "expand": _expand,
    "expand_as": lambda input, other: _expand(input, other.shape),
    "dtype": lambda input: "bool" if is_mask(input) else "float",
    "getitem": _getitem,
    "part": _part,
    "size": lambda input, dim=None: input.shape if dim is None else input.shape[dim],
    "detach": _detach,
    "contiguous": _unchanged,
    "clone": _unchanged,
}

#: The operations that tell a mask from numbers. The others are given it as ones and zeros.
TAKE_MASKS = {
    *masks.OPERATIONS,
    *("add", "mul", "reshape", "permute", "transpose", "t", "flatten", "unflatten", "squeeze"),
    *("unsqueeze", "split", "chunk", "unbind", "expand", "expand_as", "getitem", "detach"),
    *("contiguous", "clone", "dtype", "mask_by_head", "scaled_dot_product_attention"),
}

#: Arguments that are accepted only with the value that they have by default.
DEFAULT_ONLY = (
    "ceil_mode",
    "dilation",
    "divisor_override",
    "dtype",
    "groups",
    "max_norm",
    "return_indices",
    "rounding_mode",
    "scale_grad_by_freq",
    "threshold",
)
