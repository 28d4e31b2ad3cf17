"""Environments in other processes. Threads would not help: a step holds Python's lock."""

import faulthandler
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from operator import attrgetter
from typing import IO, Any, NamedTuple, TypeAlias, cast

import cloudpickle

from twinrl.common.core.values import AtRow
from twinrl.common.envs.simulators.local import LocalEnvs
from twinrl.common.envs.simulators.simulator import Simulator
from twinrl.errors import UsageError

#: Makes the simulators of the given numbers, and leaves closing them to the stack.
Opener: TypeAlias = Callable[[Sequence[int], ExitStack], list[Any]]
#: A simulator's place in its worker, the dotted name of a method, and the arguments.
Call: TypeAlias = tuple[int, str, tuple[Any, ...]]

_SECONDS_TO_CLOSE = 20
#: The processes whose reply is being waited for.
_awaited: "set[subprocess.Popen[bytes]]" = set()
_running: "set[subprocess.Popen[bytes]]" = set()


class WorkerProcess:
    """A process that holds simulators. It closes them when it is told to, or its input ends."""

    def __init__(self, opener: Opener, numbers: Sequence[int]) -> None:
        try:
            job = cloudpickle.dumps((opener, numbers))
        except (TypeError, pickle.PicklingError) as error:
            raise UsageError(
                f"--workers cannot send the environment's function or keywords: {error}"
            ) from error
        # It must find the modules that this process finds, whichever way they got on its path.
        program = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
        command, pipe = [sys.executable, "-c", program, *sys.path], subprocess.PIPE
        process = subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True)
        _running.add(process)
        self.stop = weakref.finalize(self, _stop, process)
        self._process, self.send_signal, self.kill = process, process.send_signal, process.kill
        self._requests = cast(IO[bytes], process.stdin)
        self._replies = cast(IO[bytes], process.stdout)
        self._owes_a_reply = False
        self.send(job)

    def send(self, request: bytes | list[Call]) -> None:
        if self._owes_a_reply:
            self.receive()
        # The worker's death is reported when its reply is due.
        with suppress(BrokenPipeError):
            _write(request, self._requests)
        self._owes_a_reply = True

    def receive(self) -> list[Any]:
        """The result of each call. If one fails, its `Failure` is the last."""
        self._owes_a_reply = False
        _awaited.add(self._process)
        try:
            return cast(list[Any], pickle.load(self._replies))
        except (EOFError, pickle.UnpicklingError):
            raise ChildProcessError("a process that runs environments has died") from None
        finally:
            _awaited.remove(self._process)


def has_workers() -> bool:
    return bool(_running)


def end_hung_workers() -> None:
    """Each prints where it is, and dies."""
    for process in list(_awaited):
        process.send_signal(getattr(signal, "SIGUSR1", signal.SIGTERM))


class Failure(NamedTuple):
    error: Exception
    trace: str

    @classmethod
    def of(cls, error: Exception) -> "Failure":
        trace = "".join(traceback.format_exception(error))
        try:
            return cls(pickle.loads(cloudpickle.dumps(error)), trace)
        except Exception:
            # Many errors cannot be pickled, or rebuilt from their arguments.
            return cls(RuntimeError(f"{type(error).__name__}: {error}"), trace)


def unless_failed(result: Any) -> Any:
    if isinstance(result, Failure):
        raise result.error from ChildProcessError(f"in a worker:\n{result.trace}")
    return result


class RemoteSimulator:
    """Stands in for one of a worker's simulators, or for its attribute at `path`."""

    def __init__(self, worker: WorkerProcess, place: int, path: tuple[str, ...] = ()) -> None:
        self.worker, self.place, self._path = worker, place, path

    def __getattr__(self, name: str) -> "RemoteSimulator":
        return RemoteSimulator(self.worker, self.place, (*self._path, name))

    def __call__(self, *arguments: Any) -> Any:
        self.worker.send([(self.place, ".".join(self._path), arguments)])
        return unless_failed(self.worker.receive()[0])


def open_in_workers(opener: Opener, shares: Sequence[Sequence[int]], stack: ExitStack) -> list[Any]:
    """Start a worker for each share of the simulators' numbers."""
    workers = []
    for share in shares:
        workers.append(WorkerProcess(opener, share))
        stack.callback(workers[-1].stop)
    simulators = []
    for worker, share in zip(workers, shares, strict=True):
        unless_failed(worker.receive()[0])
        simulators += [RemoteSimulator(worker, place) for place in range(len(share))]
    return simulators


class WorkerEnvs(LocalEnvs):
    """Takes the same steps as `LocalEnvs`, with every process working at once."""

    def _each(self, method: str, numbers: Sequence[int], arguments: Sequence[Any]) -> list[Any]:
        simulators = [self._simulators[number] for number in numbers]
        return call_each(simulators, method, [(argument,) for argument in arguments])


def call_each(
    simulators: Sequence[Any], method: str, arguments: Sequence[tuple[Any, ...]]
) -> list[Any]:
    """This process's own simulators must come first, and then each worker's."""
    calls: dict[WorkerProcess, list[Call]] = {}
    own = []
    for simulator, given in zip(simulators, arguments, strict=True):
        if isinstance(simulator, RemoteSimulator):
            calls.setdefault(simulator.worker, []).append((simulator.place, method, given))
        else:
            own.append((simulator, given))
    for worker, request in calls.items():
        worker.send(request)
    results: list[Any] = []
    try:
        for simulator, given in own:
            results.append(getattr(simulator, method)(*given))
        for worker in calls:
            for result in worker.receive():
                results.append(unless_failed(result))
    except AtRow as error:
        error.row = len(results)
        raise
    return results


def serve() -> None:
    # A job scheduler signals every process, but the parent has yet to save the environments.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform != "win32":
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        faulthandler.register(signal.SIGUSR1, all_threads=False, chain=True)
    threading.Thread(target=_end_if_orphaned, args=[os.getppid()], daemon=True).start()
    # What a simulator prints or reads, even from C, must not touch the pipes.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    with suppress(EOFError, BrokenPipeError), ExitStack() as stack:
        job = pickle.load(requests)
        try:
            opener, numbers = pickle.loads(job)
            simulators = opener(numbers, stack)
        except Exception as error:
            _write([Failure.of(error)], replies)
            return
        _write([None], replies)
        while (calls := pickle.load(requests)) is not None:
            _reply(_carry_out(calls, simulators), replies)


def _end_if_orphaned(parent: int) -> None:
    """A worker whose environment hangs would never see its input end."""
    while os.getppid() == parent:
        time.sleep(1)
    time.sleep(_SECONDS_TO_CLOSE)
    os._exit(1)


def _carry_out(calls: Sequence[Call], simulators: Sequence[Simulator]) -> list[Any]:
    results = []
    try:
        for place, method, arguments in calls:
            results.append(attrgetter(method)(simulators[place])(*arguments))
    except Exception as error:
        results.append(Failure.of(error))
    return results


def _reply(results: list[Any], pipe: IO[bytes]) -> None:
    try:
        _write(results, pipe)
    except (TypeError, AttributeError, pickle.PicklingError) as error:
        _write([Failure.of(UsageError(f"--workers cannot send a step's info: {error}"))], pipe)


def _write(message: Any, pipe: IO[bytes]) -> None:
    pipe.write(cloudpickle.dumps(message))
    pipe.flush()


def _stop(process: "subprocess.Popen[bytes]") -> None:
    _running.discard(process)
    with process:
        # Its input may never end, since any process that was forked meanwhile holds the pipe.
        with suppress(BrokenPipeError):
            _write(None, cast(IO[bytes], process.stdin))
        try:
            process.communicate(timeout=_SECONDS_TO_CLOSE)
        except subprocess.TimeoutExpired:
            process.kill()
