"""Joins a Ray cluster, or starts one that only this machine can reach."""

import importlib.util
import logging
import os
import secrets
import signal
import site
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from twinrl.common.sweeps.plan import Trial
from twinrl.errors import UsageError


def home_variables() -> dict[str, str]:
    """What `loopback_only` hides from Ray, and its trials need back."""
    return {name: os.environ.get(name, str(Path.home())) for name in ("HOME", "USERPROFILE")}


@contextmanager
def loopback_only() -> Iterator[None]:
    """Ray that is imported and started in here listens on loopback, and calls nobody."""
    with tempfile.TemporaryDirectory() as home:
        # Even with usage statistics off, Ray asks the clouds' metadata servers where it runs,
        # unless it finds this file in the home folder.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        settings = {
            **dict.fromkeys(home_variables(), home),
            "PYTHONUSERBASE": site.getuserbase(),
            "RAY_USAGE_STATS_ENABLED": "0",
            # Other users of this machine can reach loopback too.
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            # Whatever its name says, this is how Ray is kept on 127.0.0.1 on Linux too.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        before = dict(os.environ)
        os.environ.update(settings)
        try:
            yield
        finally:
            os.environ.clear()
            os.environ.update(before)


@contextmanager
def connected(address: str | None, trials: Sequence[Trial]) -> Iterator[Any]:
    """Yield the `ray` module, connected."""
    if importlib.util.find_spec("ray") is None:
        raise UsageError('sweeps need Ray: install twinrl with its extra, as ".[ray]"')
    if address is not None:
        with _session(address=address) as ray:
            yield ray
        return
    options = {"include_dashboard": False, "object_store_memory": 80 * 2**20}
    # Ray would count the machine's cores, also those that taskset or a batch system withholds.
    if hasattr(os, "sched_getaffinity") and len(os.sched_getaffinity(0)) != os.cpu_count():
        options["num_cpus"] = len(os.sched_getaffinity(0))
    with loopback_only(), _session(address="local", **options) as ray:
        # A cluster may grow, but here such a trial would wait for ever.
        for kind, key in (("CPU", "cpus"), ("GPU", "gpus")):
            wanted, there = (
                max(getattr(t, key) for t in trials),
                ray.cluster_resources().get(kind, 0),
            )
            if wanted > there:
                raise UsageError(f"{key} = {wanted}, but Ray finds {there:.0f} on this machine")
        yield ray


@contextmanager
def _session(**options: Any) -> Iterator[Any]:
    import ray

    others = set(psutil.Process().children(recursive=True))
    try:
        _init(ray, options)
        yield ray
    finally:
        _shut_down(ray, others)


def _shut_down(ray: Any, others: set[psutil.Process]) -> None:
    """End every process under this one but `others`."""
    own = psutil.Process()
    # Listed first, since workers and agents are nobody's children once their node has gone.
    started = set(own.children(recursive=True)) - others
    for process in started:
        with suppress(psutil.Error):
            # Ray's monitors. It would wait a second for each to answer SIGTERM.
            if process.ppid() == own.pid and process.exe() == own.exe():
                process.kill()
    ray.shutdown()
    for process in started:
        with suppress(psutil.Error):
            process.kill()


def _init(ray: Any, options: dict[str, Any]) -> None:
    try:
        ray.init(logging_level=logging.ERROR, log_to_driver=False, **options)
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise UsageError(f"cannot reach Ray at {options['address']}: {error}") from error
    except SystemExit:
        # Ray's own handler of SIGTERM, which exits with 1 or 15.
        raise SystemExit(128 + signal.SIGTERM) from None
