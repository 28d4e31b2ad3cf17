"""Lets the sweep alone answer Ctrl-C, SIGTERM and SIGHUP, so that its trials have time to save."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from twinrl.common.distributed.cluster import STOPS


@contextmanager
def holding_signals() -> Iterator[Callable[[], None]]:
    """Yield a function that raises if a signal has come. Only a second Ctrl-C raises by itself."""
    received: list[int] = []

    def hold(number: int, _: object) -> None:
        if number == signal.SIGINT and received:
            raise KeyboardInterrupt
        received.append(number)

    def raise_if_signalled() -> None:
        if received:
            raise SystemExit(128 + received[0])

    # Under nohup, SIGHUP is ignored and must stay so.
    heeded = [n for n in (signal.SIGINT, *STOPS) if signal.getsignal(n) != signal.SIG_IGN]
    previous = {number: signal.signal(number, hold) for number in heeded}
    try:
        yield raise_if_signalled
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    raise_if_signalled()
