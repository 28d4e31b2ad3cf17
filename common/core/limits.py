"""The memory and the cores that this process may use: the machine's, or less in a container."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_ROOT = Path("/")

#: The files of the limit and of the usage, and the prefix of memory.stat's keys, for v2 and v1.
_MEMORY_FILES = [
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
]
#: The files that hold the CPU time allowed in each period, and then that period, for v2 and v1.
_CPU_FILES = [("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us")]


def free_memory(root: Path = _ROOT) -> int:
    """In bytes."""
    free = psutil.virtual_memory().available
    for group in _control_groups(root, "memory"):
        for limit_file, usage_file, prefix in _MEMORY_FILES:
            # A group without a limit lacks the file, or says "max".
            with suppress(OSError, ValueError):
                limit, usage = (int((group / x).read_text()) for x in (limit_file, usage_file))
                free = min(free, max(limit - usage + _cached_files(group, prefix), 0))
    return free


def usable_cores(root: Path = _ROOT) -> int:
    """Whole physical cores, and at least one."""
    return min(usable_cpus(root), psutil.cpu_count(logical=False) or 1)


def usable_cpus(root: Path = _ROOT) -> int:
    """The same, but each of a core's hardware threads counts."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    cores = allowed or 1
    for group in _control_groups(root, "cpu"):
        for files in _CPU_FILES:
            # A group without a limit lacks the files, or says "max" or -1.
            with suppress(OSError, ValueError):
                quota, period = (int(x) for name in files for x in _words(group / name))
                if quota > 0:
                    cores = min(cores, max(math.floor(quota / period), 1))
    return cores


def _control_groups(root: Path, controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and of those above it, whose limits all hold.

    Some may not exist: a container often has its own group mounted as the topmost.
    """
    for line in _lines(root / "proc/self/cgroup"):
        _, controllers, path = line.split(":", 2)
        # Version 2 has one tree and names no controllers. Version 1 has a tree for each.
        if not controllers or controller in controllers.split(","):
            tree = root / "sys/fs/cgroup" / (controller if controllers else "")
            own = Path(path.lstrip("/"))
            yield from (tree / group for group in (own, *own.parents))


def _cached_files(group: Path, prefix: str) -> int:
    """They count as used, but the kernel drops them to make room."""
    sizes = dict(line.split() for line in _lines(group / "memory.stat"))
    return sum(int(sizes.get(f"{prefix}{kind}_file", 0)) for kind in ("active", "inactive"))


def _words(file: Path) -> list[str]:
    return file.read_text().split()


def _lines(file: Path) -> list[str]:
    try:
        return file.read_text().splitlines()
    except OSError:
        return []
