"""The one collector of --policy-lag: a process on this machine, which needs no Ray."""

import functools
import queue
import signal
import threading
from collections.abc import Callable, Sequence
from concurrent import futures
from contextlib import ExitStack
from typing import Any

from twinrl.backends.state import State
from twinrl.common.distributed.worker import (
    SECONDS_BETWEEN_LOOKS,
    SECONDS_TO_CLOSE,
    Job,
    Lost,
    Request,
    Worker,
)
from twinrl.common.envs.simulators.workers import WorkerProcess, unless_failed

#: Tells a collector that the steps it is playing are not wanted. Windows has no such signal.
_DISMISS = getattr(signal, "SIGUSR2", None)


class LocalHost:
    """`Hosts` with one process. A thread talks to it, so that a full pipe holds up neither."""

    _process: WorkerProcess | None = None

    def __init__(self, job: Job) -> None:
        self._job = job

    def start(self, numbers: Sequence[int]) -> None:
        self.close()
        self._process = WorkerProcess(functools.partial(_open, self._job), numbers)
        self._calls: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._thread = threading.Thread(
            target=_pass_on, args=[self._calls, self._process], daemon=True
        )
        self._thread.start()

    def share(self, policy: State) -> State:
        return policy

    def send(self, number: int, request: Request, policy: Any) -> "futures.Future[bytes | Lost]":
        answer: futures.Future[bytes | Lost] = futures.Future()
        self._calls.put((request, policy, answer))
        return answer

    def receive(self, calls: Sequence[Any], give_way: Callable[[], None]) -> list[bytes | Lost]:
        while futures.wait(calls, SECONDS_BETWEEN_LOOKS).not_done:
            give_way()
        return [call.result() for call in calls]

    def close(self) -> None:
        if not (process := self._process):
            return
        self._process = None
        self._calls.put(None)
        if _DISMISS:
            process.send_signal(_DISMISS)
        self._thread.join(SECONDS_TO_CLOSE)
        if self._thread.is_alive():
            process.kill()
        process.stop()


def _pass_on(calls: "queue.SimpleQueue[Any]", process: WorkerProcess) -> None:
    while call := calls.get():
        request, policy, answer = call
        try:
            process.send([(0, "call", (request, policy))])
            answer.set_result(unless_failed(process.receive()[0]))
        except ChildProcessError as error:
            answer.set_result(Lost(str(error)))
        except Exception as error:
            answer.set_exception(error)


def _open(job: Job, numbers: Sequence[int], stack: ExitStack) -> list[Worker]:
    """In the new process."""
    job.move_in()
    worker = Worker()
    stack.callback(worker.close)
    if _DISMISS:
        signal.signal(_DISMISS, lambda *_: worker.dismiss())
    return [worker]
