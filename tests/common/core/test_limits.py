"""Limits of containers, read from folders that are laid out as Linux's are."""

import os

import psutil
import pytest

from twinrl.common.core.limits import free_memory, usable_cores, usable_cpus

MB = 2**20
V1 = "5:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n1:name=systemd:/\n"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Makes the files of a machine with 64 cores."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(psutil, "cpu_count", lambda logical: 64)

    def make(groups, files):
        files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
        for name, text in (files | ({"proc/self/cgroup": groups} if groups else {})).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}".rstrip() + "\n")
        return tmp_path

    return make


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        (None, {}, 64),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "350000 100000"}, 3),
        ("0::/", {"cpu.max": "20000 100000"}, 1),
        ("0::/", {"cpu.max": "9900000 100000"}, 64),
        ("0::/pod/job", {"pod/cpu.max": "200000 100000", "pod/job/cpu.max": "800000 100000"}, 2),
        ("0::/job", {"other/cpu.max": "200000 100000"}, 64),
        (V1, {"cpu/cpu.cfs_quota_us": 200000, "cpu/cpu.cfs_period_us": 50000}, 4),
        (V1, {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 64),
    ],
)
def test_cores(machine, groups, files, expected):
    assert usable_cores(machine(groups, files)) == expected


def test_ray_is_given_every_hardware_thread_within_the_limit(machine, monkeypatch):
    monkeypatch.setattr(psutil, "cpu_count", lambda logical: 32)
    root = machine("0::/", {"cpu.max": "4000000 100000"})
    assert (usable_cores(root), usable_cpus(root)) == (32, 40)


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"memory.max": 50 * MB, "memory.current": 20 * MB}, 30),
        ("0::/", {"memory.max": 50 * MB, "memory.current": 51 * MB}, 0),
        (
            "0::/pod/job",
            {
                "pod/memory.max": 50 * MB,
                "pod/memory.current": 45 * MB,
                "pod/memory.stat": f"anon 1\nactive_file {4 * MB}\ninactive_file {6 * MB}",
                "pod/job/memory.max": "max",
                "pod/job/memory.current": MB,
            },
            15,
        ),
        (
            V1,
            {
                "memory/docker/abc/memory.limit_in_bytes": 50 * MB,
                "memory/docker/abc/memory.usage_in_bytes": 20 * MB,
                "memory/docker/abc/memory.stat": f"inactive_file 1\ntotal_inactive_file {5 * MB}",
            },
            35,
        ),
    ],
)
def test_memory(machine, groups, files, expected):
    assert free_memory(machine(groups, files)) == expected * MB


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        (None, {}),
        ("0::/", {"memory.max": "max", "memory.current": MB}),
        (V1, {"memory/memory.limit_in_bytes": 2**63 - 4096, "memory/memory.usage_in_bytes": MB}),
    ],
)
def test_without_a_limit_the_machines_memory_counts(machine, groups, files):
    assert 100 * MB < free_memory(machine(groups, files)) <= psutil.virtual_memory().total
