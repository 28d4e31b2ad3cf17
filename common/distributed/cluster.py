"""Joins a Ray cluster, or starts one that only this machine can reach."""

import importlib.util
import logging
import os
import secrets
import signal
import site
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import psutil

from twinrl.common.core.limits import usable_cpus
from twinrl.errors import UsageError

#: Ray's own name for the address of a Ray that is yet to be started on this machine.
LOCAL = "local"
#: For each of a host's addresses, of which it seldom has more than two.
_SECONDS_TO_CONNECT = 3
#: What schedulers and terminals send to a whole group of processes.
STOPS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
#: Whatever its name says, this is how Ray is kept on 127.0.0.1 on Linux too.
_BEYOND_LOOPBACK = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"
#: Ray starts a task again only when its connection fails, which for a node that has lost power
#: takes many minutes by default. Workers refuse pings that are less than a minute apart.
_PINGS = {
    "RAY_grpc_client_keepalive_time_ms": "65000",
    "RAY_grpc_client_keepalive_timeout_ms": "30000",
}


def is_local(address: str | None) -> bool:
    return address in (None, LOCAL)


def home_variables() -> dict[str, str]:
    """What a local Ray's processes are not shown, and the work in them needs back."""
    return {name: os.environ.get(name, str(Path.home())) for name in ("HOME", "USERPROFILE")}


@contextmanager
def loopback_only() -> Iterator[None]:
    """Ray that is started in here listens on loopback, and calls nobody."""
    with _on_loopback(), _blank_home() as home, _variables(home):
        yield


@contextmanager
def connected(address: str | None, tuning: Mapping[str, str] | None = None) -> Iterator[Any]:
    """Yield the `ray` module, connected. `tuning` has variables for a Ray that it starts."""
    with ExitStack() as stack:
        if not is_local(address):
            _require_listener(str(address))
            stack.enter_context(_unless_set(_PINGS))
            yield stack.enter_context(_session(address=address))
            return
        stack.enter_context(_unless_set(tuning or {}))
        stack.enter_context(_on_loopback())
        options = {"include_dashboard": False, "object_store_memory": 80 * 2**20}
        # Ray would count the cores that taskset or a batch system withholds.
        options["num_cpus"] = usable_cpus()
        # Only while it starts, since the rest of this program needs the real home folder.
        with _variables(stack.enter_context(_blank_home())):
            ray = stack.enter_context(_session(address=LOCAL, **options))
        yield ray


def _require_listener(address: str) -> None:
    """Ray would go on trying for many minutes. It finds the cluster of `auto` by itself."""
    if address == "auto":
        return
    try:
        place = urlsplit(address if "://" in address else f"//{address}")
        if not (place.hostname and place.port):
            raise ValueError("it must be HOST:PORT, auto or local")
        socket.create_connection((place.hostname, place.port), _SECONDS_TO_CONNECT).close()
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot reach Ray at {address}: {error}") from error


@contextmanager
def starting_deaf_processes() -> Iterator[None]:
    """Processes that start in here never get SIGTERM or SIGHUP.

    Schedulers and terminals signal a whole group, and Ray would take its workers down unsaved.
    """
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOPS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def hear_sigterm() -> None:
    """For a worker, since a simulator that it starts would be deaf too, and could not be closed."""
    if hasattr(signal, "pthread_sigmask"):
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])


@contextmanager
def _on_loopback() -> Iterator[None]:
    settings = {
        "RAY_USAGE_STATS_ENABLED": "0",
        # Other users of this machine can reach loopback too.
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        _BEYOND_LOOPBACK: "0",
    }
    try:
        with _variables(settings):
            _have_ray_read_its_variables()
            yield
    finally:
        _have_ray_read_its_variables()


def _have_ray_read_its_variables() -> None:
    """It reads them once, but a program may have imported it already, or start it again."""
    if "ray" not in sys.modules:
        return
    core: Any = importlib.import_module("ray._raylet")
    constants: Any = importlib.import_module("ray._private.ray_constants")
    by_default = sys.platform not in ("darwin", "win32")
    constants.ENABLE_RAY_CLUSTER = constants.env_bool(_BEYOND_LOOPBACK, by_default)
    core.Config.initialize("")
    core.AuthenticationTokenLoader.instance().reset_cache()


@contextmanager
def _blank_home() -> Iterator[dict[str, str]]:
    """Yield the variables that make a new folder the home."""
    with tempfile.TemporaryDirectory() as home:
        # Even with usage statistics off, Ray asks the clouds' metadata servers where it runs,
        # unless it finds this file in the home folder.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        yield {**dict.fromkeys(home_variables(), home), "PYTHONUSERBASE": site.getuserbase()}


@contextmanager
def _variables(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def _unless_set(values: Mapping[str, str]) -> AbstractContextManager[None]:
    return _variables({name: os.environ.get(name, value) for name, value in values.items()})


@contextmanager
def _session(**options: Any) -> Iterator[Any]:
    import ray

    own = psutil.Process()
    others, started = set(own.children()), set[psutil.Process]()
    try:
        try:
            _init(ray, options)
        finally:
            started = set(own.children()) - others
        yield ray
    finally:
        _shut_down(ray, started)


def _shut_down(ray: Any, started: set[psutil.Process]) -> None:
    """End the processes that Ray `started`, and all under them."""
    # Listed first, since a node's helpers are nobody's children once it has gone.
    everyone = set(started)
    for process in started:
        with suppress(psutil.Error):
            everyone.update(process.children(recursive=True))
            # Ray's monitors. It would wait a second for each to answer SIGTERM.
            if process.exe() == psutil.Process().exe():
                process.kill()
    ray.shutdown()
    for process in everyone:
        with suppress(psutil.Error):
            process.kill()


def _init(ray: Any, options: dict[str, Any]) -> None:
    handler = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(logging_level=logging.ERROR, log_to_driver=False, **options)
    except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise UsageError(f"cannot reach Ray at {options['address']}: {error}") from error
    except SystemExit:
        # Ray's own handler of SIGTERM, which exits with 1 or 15.
        raise SystemExit(128 + signal.SIGTERM) from None
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
