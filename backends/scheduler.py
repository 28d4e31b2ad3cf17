"""Asks Linux how long this process's threads queue for a core, and for them to queue less."""

import ctypes
import platform
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_THREADS = Path("/proc/self/task")
#: The numbers of sched_setattr and sched_getattr, which most C libraries do not wrap.
_SYSTEM_CALLS = {"x86_64": (314, 315), "aarch64": (274, 275)}
#: The size of their structure, and the place in it of `sched_runtime`.
_SIZE, _SLICE_AT = 48, 24
_SHORTEST_SLICE_NS = 100_000


def is_available() -> bool:
    return Path("/proc/self/schedstat").exists() and platform.machine() in _SYSTEM_CALLS


def seconds_queued() -> float:
    """How long the threads have been ready to run, but without a core."""
    nanoseconds = 0
    for file in _THREADS.glob("*/schedstat"):
        # The thread may just have ended.
        with suppress(OSError):
            nanoseconds += int(file.read_text().split()[1])
    return nanoseconds / 1e9


@contextmanager
def short_turns() -> Iterator[None]:
    """From Linux 6.12, a thread that asks for short turns gets one sooner when it wakes.

    Its share of the cores stays the same. Older kernels ignore the wish.
    """
    _set_slice(_SHORTEST_SLICE_NS)
    try:
        yield
    finally:
        _set_slice(0)


def _set_slice(nanoseconds: int) -> None:
    """0 is the system's default."""
    set_attributes, get_attributes = _SYSTEM_CALLS[platform.machine()]
    system_call = ctypes.CDLL(None).syscall
    attributes = ctypes.create_string_buffer(_SIZE)
    for thread in [int(folder.name) for folder in _THREADS.iterdir()]:
        if system_call(get_attributes, thread, attributes, _SIZE, 0) == 0:
            struct.pack_into("Q", attributes, _SLICE_AT, nanoseconds)
            system_call(set_attributes, thread, attributes, 0)
