"""Records torch's kernels once, and replays them on the same memory: a CUDA graph for the CPU.

A small network spends most of its time in autograd's bookkeeping, in making views and in
allocating. A replay does none of these.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from twinrl.backends.float_errors import ignoring_float_errors
from twinrl.backends.torch.private import copy_each
from twinrl.backends.torch.small_kernels import small_kernel

T = TypeVar("T")

#: Operators that read only the shapes of their arguments.
_FILLS = ("scalar_tensor", "ones_like", "zeros_like", "zeros", "new_zeros", "new_ones")


class _RecordedCall(NamedTuple):
    op: Any
    args: Any
    kwargs: Any
    result: Any


def record(work: Callable[[], T]) -> tuple[T, Callable[[], None]]:
    """Run `work`. Return its tensors, and a function that computes them again in place."""
    with _Recorder() as recorder:
        result = work()
    kernels = [_in_place(*call) for call in _varying(recorder.calls)]

    def replay() -> None:
        with ignoring_float_errors():
            for kernel in kernels:
                kernel()

    # Trying the kernels out has applied some of them twice.
    replay()
    return result, replay


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.calls: list[_RecordedCall] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # The default takes seconds to import torch's compiler, only to switch it off.
        return False

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result = op(*args, **kwargs or {})
        writes = op._schema.is_mutable and torch.Tag.inplace_view not in op.tags
        if writes or not _memory(result) <= _memory(args):
            call = (args, kwargs or {}, result)
            self.calls.append(_RecordedCall(op, *tree_map_only(torch.Tensor, torch.detach, call)))
        return result


def _varying(calls: Sequence[_RecordedCall]) -> list[_RecordedCall]:
    """Without those whose results never change, such as the first steps of a backward pass."""
    overwritten = _memory([call.result for call in calls if call.op._schema.is_mutable])
    fixed: set[int] = set()
    varying = []
    for call in calls:
        reads_fixed = _memory((call.args, call.kwargs)) <= fixed
        is_fixed = reads_fixed or call.op.overloadpacket.__name__ in _FILLS
        if is_fixed and overwritten.isdisjoint(_memory(call.result)):
            fixed |= _memory(call.result)
        else:
            varying.append(call)
    return varying


def _memory(tree: Any) -> set[int]:
    tensors = (x for x in tree_leaves(tree) if isinstance(x, torch.Tensor))
    return {x.untyped_storage().data_ptr() for x in tensors}


def _in_place(op: Any, args: Any, kwargs: Any, result: Any) -> Callable[[], object]:
    """The cheapest call that leaves the result of `op` where it was the first time."""
    name = op.overloadpacket.__name__
    if name in ("clone", "_to_copy"):
        return partial(result.copy_, args[0])
    if small := small_kernel(name, args, kwargs, result):
        return small
    if hasattr(op.overloadpacket, "grad_input"):
        return partial(op.overloadpacket.grad_input, *args, **kwargs, grad_input=result)
    try:
        # torch's Python bindings cost less than its operator objects, but not all of them exist.
        if op._schema.is_mutable:
            kernel = partial(getattr(torch.Tensor, name), *args, **kwargs)
        else:
            kernel = partial(
                getattr(torch._C._VariableFunctions, name), *args, **kwargs, out=result
            )
        kernel()
    except (AttributeError, TypeError):
        targets = tree_leaves(result)
        if len(targets) == 1:
            return lambda: result.copy_(op(*args, **kwargs))
        return lambda: copy_each(targets, op(*args, **kwargs))
    return kernel
