"""Ways to call a function of tensors on NumPy arrays, again and again."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TypeAlias

import cv2
import torch

from twinrl.backends.graph import Graph
from twinrl.backends.tensor import Array, Tensor
from twinrl.backends.torch import flags

try:
    from twinrl.backends.torch import tape
except ImportError:  # It rests on private modules of torch.
    _HAS_TAPE = False
else:
    _HAS_TAPE = True

#: From the feeds to the tensors that go back to the host, and those that stay on the device.
Work: TypeAlias = Callable[..., tuple[list[torch.Tensor], list[torch.Tensor]]]


def make_runner(graph: Graph, work: Work, device: torch.device) -> "EagerRunner":
    if graph.modules:
        # A user's own Python may do something else at each call, so nothing is recorded.
        is_cpu = device.type == "cpu"
        return EagerRunner(graph.feeds, work if is_cpu else partial(_on_gpu, work, device), device)
    if device.type == "cuda":
        return CudaGraphRunner(graph.feeds, work, device)
    # Convolutions cannot write in place, and are too large to gain from a tape.
    eager = not _HAS_TAPE or any(node.op == "conv2d" for node in graph.nodes)
    return (EagerRunner if eager else TapeRunner)(graph.feeds, work, device)


def _on_gpu(
    work: Work, device: torch.device, *feeds: torch.Tensor
) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
    with flags.exact():
        returned, kept = work(*(x.to(device) for x in feeds))
    return [x.cpu() for x in returned], kept


class HostInputs:
    """A fixed tensor for each feed."""

    def __init__(self, feeds: Sequence[Tensor], pinned: bool = False) -> None:
        self.tensors = [_allocate(feed, pinned) for feed in feeds]
        self._writers = [_writer(x) for x in self.tensors]

    def write(self, arrays: Sequence[Array]) -> None:
        for write, array in zip(self._writers, arrays, strict=True):
            write(array)


class EagerRunner:
    """Copies the arrays into fixed tensors, and calls the function on those."""

    def __init__(self, feeds: Sequence[Tensor], work: Work, device: torch.device) -> None:
        #: What the last call left on the device.
        self.kept: list[torch.Tensor] = []
        self._work = work
        self._device = device
        self._host = HostInputs(feeds, pinned=device.type == "cuda")
        self._inputs = self._host.tensors
        self._results: list[Array] = []

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        self._host.write(arrays)
        self._compute()
        return [result.copy() for result in self._results]

    def _compute(self) -> None:
        # Freed first, so that the allocator hands the same warm memory back.
        self.kept = []
        returned, self.kept = self._work(*self._inputs)
        self._results = [x.detach().numpy() for x in returned]


class TapeRunner(EagerRunner):
    _replay: Callable[[], None] | None = None

    def _compute(self) -> None:
        if self._replay:
            self._replay()
        else:
            (returned, self.kept), self._replay = tape.record(lambda: self._work(*self._inputs))
            self._results = [x.detach().numpy() for x in returned]


class CudaGraphRunner(EagerRunner):
    """One graph holds the copies from pinned memory, the work, and the copies back."""

    _graph: torch.cuda.CUDAGraph | None = None

    def _compute(self) -> None:
        with torch.cuda.device(self._device):
            if self._graph is None:
                with flags.exact(), _without_garbage_collection():
                    self._graph = self._capture()
            self._graph.replay()
            torch.cuda.current_stream().synchronize()

    def _capture(self) -> torch.cuda.CUDAGraph:
        def work() -> tuple[list[torch.Tensor], list[torch.Tensor]]:
            return self._work(*(x.to(self._device, non_blocking=True) for x in self._inputs))

        # Libraries set themselves up in their first call, which a capture does not allow.
        stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            hosts = [torch.empty(x.shape, dtype=x.dtype, pin_memory=True) for x in work()[0]]
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream):
            returned, self.kept = work()
            for host, x in zip(hosts, returned, strict=True):
                host.copy_(x.detach(), non_blocking=True)
        self._results = [host.numpy() for host in hosts]
        return graph


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """To free an old graph during a capture is an error."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _allocate(feed: Tensor, pinned: bool) -> torch.Tensor:
    dtype = getattr(torch, feed.dtype)
    layout = torch.channels_last if feed.ndim == 4 and not pinned else torch.contiguous_format
    return torch.empty(feed.shape, dtype=dtype, memory_format=layout, pin_memory=pinned)


def _writer(target: torch.Tensor) -> Callable[[Array], None]:
    view = target.numpy()
    if target.is_contiguous() or target.dtype != torch.uint8 or view.shape[1] > 4:
        return partial(view.__setitem__, ...)
    images = list(view.transpose(0, 2, 3, 1))

    def interleave(array: Array) -> None:
        # OpenCV moves bytes to channels-last several times as fast as NumPy or torch.
        for planes, image in zip(array, images, strict=True):
            cv2.merge(list(planes), image)

    return interleave
