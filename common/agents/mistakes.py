"""Mistakes in an algorithm that earlier releases let pass. Their runs must still open."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

log = logging.getLogger(__name__)

_stored_run = ContextVar("stored_run", default=False)


@contextmanager
def opening_a_stored_run() -> Iterator[None]:
    token = _stored_run.set(True)
    try:
        yield
    finally:
        _stored_run.reset(token)


def refuse(mistake: Exception) -> None:
    """Raise it for a new run. For a stored one, which was trained this way, only warn."""
    refuser()(mistake)


def refuser() -> Callable[[Exception], None]:
    """`refuse` for the agent that is being built, for a mistake that shows only later."""
    return _warn if _stored_run.get() else _raise


def _raise(mistake: Exception) -> None:
    raise mistake


def _warn(mistake: Exception) -> None:
    log.warning(f"warning: {mistake}")
