"""Has torch's threads spin between kernels while the cores are free, and sleep while they are not.

Spinning makes a lone run much faster. Beside another process, it wastes the very time that the
awaited thread needs, and the run is several times slower. Using fewer threads would help too, but
would change the rounding, and so make a run's result depend on what else the machine was doing.
"""

import ctypes
import functools
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from threadpoolctl import ThreadpoolController

from twinrl.backends import scheduler

_SECONDS_BETWEEN_LOOKS = 0.1
#: The cores are crowded if this process's threads queue for one this share of the time.
_CROWDED = 0.2
#: For this many looks in a row they must be free again, since each try at spinning costs.
_LOOKS_TO_CALM = 3


class SpinControl:
    """It needs Linux and GNU OpenMP, and leaves alone a wait policy that the user has set."""

    def __init__(self) -> None:
        self._looks_since_crowded = _LOOKS_TO_CALM

    def minding(self, always_crowded: bool) -> AbstractContextManager[None]:
        is_chosen = os.environ.keys() & {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT"}
        if is_chosen or not scheduler.is_available() or not _openmp_libraries():
            return nullcontext()
        return _in_background(_hold_idle_teams if always_crowded else self._watch)

    @property
    def _is_crowded(self) -> bool:
        return self._looks_since_crowded < _LOOKS_TO_CALM

    def _watch(self, done: threading.Event) -> None:
        while not done.is_set():
            was_crowded = self._is_crowded
            with _in_background(_hold_idle_teams) if was_crowded else nullcontext():
                while self._is_crowded == was_crowded and not done.is_set():
                    self._look(done)

    def _look(self, done: threading.Event) -> None:
        queued, started = scheduler.seconds_queued(), time.perf_counter()
        if not done.wait(_SECONDS_BETWEEN_LOOKS):
            share = (scheduler.seconds_queued() - queued) / (time.perf_counter() - started)
            self._looks_since_crowded = 0 if share > _CROWDED else self._looks_since_crowded + 1


def _hold_idle_teams(done: threading.Event) -> None:
    """GNU OpenMP reads its wait policy only once, but hardly spins while it has more threads than
    there are cores. The threads of a team sleep, and last as long as the thread that started them.
    """
    nothing = ctypes.CDLL(None).getpid
    for library in _openmp_libraries():
        library.GOMP_parallel(nothing, None, (os.cpu_count() or 1) + 1, 0)
    with scheduler.short_turns():
        done.wait()


@contextmanager
def _in_background(work: Callable[[threading.Event], None]) -> Iterator[None]:
    done = threading.Event()
    thread = threading.Thread(target=work, args=[done], daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


@functools.cache
def _openmp_libraries() -> list[ctypes.CDLL]:
    found = ThreadpoolController().select(prefix="libgomp").lib_controllers
    return [ctypes.CDLL(library.filepath) for library in found]
