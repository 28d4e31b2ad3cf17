"""Turns Ctrl-C, SIGTERM and SIGHUP into an orderly stop, even if an environment hangs."""

import _thread
import os
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from twinrl.common.training.trainer import Trainer

#: How long a stop waits for an environment. Schedulers commonly allow 30 seconds in all.
SECONDS_TO_STOP = 15.0
#: Two signals that are closer than this are one key press, which a parent process has passed on.
_SECONDS_BETWEEN_PRESSES = 1.0
_ENDING = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def stopping_on_signals(trainer: Trainer, report_hang: Callable[[str], None]) -> Iterator[None]:
    """Hold them back until the trainer has stopped and the block is done.

    A second Ctrl-C is not held back.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    stopper = _Stopper(trainer, report_hang)
    previous = {n: signal.signal(n, stopper.handle) for n in (signal.SIGINT, *_heeded())}
    try:
        with stopper.watching():
            yield
    except KeyboardInterrupt:
        if stopper.interrupted_a_hang:
            trainer.fail()
        raise
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    if stopper.received:
        first = next(iter(stopper.received))
        raise KeyboardInterrupt if first == signal.SIGINT else SystemExit(128 + first)


@contextmanager
def exiting_on_signals() -> Iterator[None]:
    """SIGTERM and SIGHUP then unwind the main thread as Ctrl-C does, so that it tidies up."""
    previous = {n: signal.signal(n, lambda number, _: sys.exit(128 + number)) for n in _heeded()}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _heeded() -> list[signal.Signals]:
    # nohup asks for SIGHUP to be ignored.
    return [n for n in _ENDING if n == signal.SIGTERM or signal.getsignal(n) != signal.SIG_IGN]


class _Stopper:
    """Python runs no handler while it is inside C, so a thread listens for the signals too."""

    def __init__(self, trainer: Trainer, report_hang: Callable[[str], None]) -> None:
        #: When each signal first came.
        self.received: dict[int, float] = {}
        self.interrupted_a_hang = False
        self._trainer, self._report_hang = trainer, report_hang
        self._done = threading.Event()
        #: While the watching thread holds it, a handler keeps the main thread from going on.
        self._main_may_run = threading.RLock()

    def handle(self, number: int, _: object) -> None:
        with self._main_may_run:
            if number == signal.SIGINT and number in self.received:
                waited = time.monotonic() - self.received[number] > _SECONDS_BETWEEN_PRESSES
                self.interrupted_a_hang = waited and self._trainer.is_waiting
                raise KeyboardInterrupt
            self.received.setdefault(number, time.monotonic())
            self._trainer.request_stop()

    @contextmanager
    def watching(self) -> Iterator[None]:
        reader, writer = socket.socketpair()
        writer.setblocking(False)
        watcher = threading.Thread(target=self._watch, args=[reader], daemon=True)
        with reader, writer:
            previous = signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
            _watching.set()
            watcher.start()
            try:
                yield
            finally:
                _watching.clear()
                signal.set_wakeup_fd(previous)
                self._done.set()
                writer.shutdown(socket.SHUT_WR)
                watcher.join()

    def _watch(self, signals: socket.socket) -> None:
        while heard := signals.recv(1):
            if heard[0] in _ENDING:
                self._end_a_hang(heard[0])
                return

    def _end_a_hang(self, number: signal.Signals | int) -> None:
        while not self._done.wait(SECONDS_TO_STOP):
            with self._main_may_run:
                _thread.interrupt_main(signal.Signals(number))
                if self._trainer.is_waiting:
                    try:
                        self._give_up(signal.Signals(number).name)
                    finally:
                        os._exit(128 + number)

    def _give_up(self, signal_name: str) -> None:
        frame = sys._current_frames()[threading.main_thread().ident or 0]
        stack = "".join(traceback.format_stack(frame))
        self._trainer.fail()
        self._report_hang(
            f"the run had not stopped {SECONDS_TO_STOP:g} seconds after {signal_name}. "
            f"It hung here:\n{stack}"
        )
        with suppress(OSError):
            sys.stdout.flush()


_watching = threading.Event()


def _stop_listening() -> None:
    """A forked environment's signals are not the run's."""
    if _watching.is_set():
        signal.set_wakeup_fd(-1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_stop_listening)
