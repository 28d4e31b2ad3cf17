"""Starts trials on Ray, stops them, and tells how they ended."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from twinrl.common.core.extras import require_extra
from twinrl.common.core.secrets import scrubbed
from twinrl.common.core.writing import write_atomically
from twinrl.common.distributed import cluster
from twinrl.common.runs import folder
from twinrl.common.runs.metrics import latest_record
from twinrl.common.sweeps.outcomes import TrialFailure
from twinrl.common.sweeps.plan import Trial
from twinrl.common.sweeps.signals import holding_signals
from twinrl.errors import NonFiniteError, UsageError

#: How often Ray starts a trial again after its worker or node has died.
_RETRIES = 10
_SECONDS_TO_SAVE = 60

#: Runs in a worker, given the trial, the storage, the working folder and environment variables.
Runner = Callable[[Trial, Path, str, dict[str, str]], None]


@contextmanager
def open_pool(
    runner: Runner, storage: Path, address: str | None, examples: Sequence[Trial]
) -> Iterator["Pool"]:
    """However the block ends, running trials save first. `examples` show what trials will need."""
    # Not as a runtime environment, for which Ray would throw away the workers that it has started.
    variables = cluster.home_variables() if cluster.is_local(address) else {}
    require_extra("ray", "sweeps need")
    with ExitStack() as until_ray_has_gone, ExitStack() as connection:
        with cluster.starting_deaf_processes():
            ray = connection.enter_context(cluster.connected(address))
            # Before a signal that came meanwhile is let in.
            raise_if_signalled = until_ray_has_gone.enter_context(holding_signals())
        if cluster.is_local(address):
            _require_room(ray, examples)
        pool = Pool(ray, runner, storage, variables, raise_if_signalled)
        try:
            yield pool
        finally:
            pool.stop_all()


def _require_room(ray: Any, trials: Sequence[Trial]) -> None:
    """A cluster may grow, but on this machine too large a trial would wait for ever."""
    for kind, key in (("CPU", "cpus"), ("GPU", "gpus")):
        wanted, there = max(getattr(t, key) for t in trials), ray.cluster_resources().get(kind, 0)
        if wanted > there:
            raise UsageError(f"{key} = {wanted}, but Ray finds {there:.0f} on this machine")


class Pool:
    def __init__(
        self,
        ray: Any,
        runner: Runner,
        storage: Path,
        variables: dict[str, str],
        raise_if_signalled: Callable[[], None],
    ) -> None:
        self._ray, self._storage, self._raise_if_signalled = ray, storage, raise_if_signalled
        self._arguments = storage, os.getcwd(), variables
        self._cpu_task = ray.remote(max_retries=_RETRIES)(runner)
        # A worker that went on to another trial would keep its CUDA memory, and its device.
        self._gpu_task = ray.remote(max_retries=_RETRIES, max_calls=1)(runner)
        self._pending: dict[Any, Trial] = {}
        #: The last metrics of each trial that is to stop, when that was asked for.
        self._stopping: dict[str, dict[str, Any]] = {}
        self._cancelled: set[Any] = set()

    def __len__(self) -> int:
        return len(self._pending)

    def has_room(self, cpus: int, gpus: float) -> bool:
        """For one more trial, if all have this size. One may always wait for a cluster to grow."""
        there = self._ray.cluster_resources()
        fit = there.get("CPU", 0) // cpus
        if gpus:
            fit = min(fit, there.get("GPU", 0) * int(1 / gpus))
        return bool(len(self) < max(fit, 1))

    def start(self, trial: Trial) -> None:
        self._raise_if_signalled()
        task = self._gpu_task if trial.gpus else self._cpu_task
        sized = task.options(num_cpus=trial.cpus, num_gpus=trial.gpus)
        self._pending[sized.remote(trial, *self._arguments)] = trial

    def stop(self, trial: Trial) -> None:
        """Have it save and end, once it is seen to train.

        A worker that was interrupted in the middle of an import would fail its later trials.
        """
        self._stopping.setdefault(trial.name, latest_record(self._storage / trial.name))

    def wait(self, seconds: float) -> list[tuple[Trial, TrialFailure | None]]:
        """Return the trials that have ended. One without a failure need not be finished."""
        for result, trial in self._pending.items():
            before = self._stopping.get(trial.name)
            if before is not None and before != latest_record(self._storage / trial.name):
                self._cancel(result)
        results = self._ended(seconds)
        self._raise_if_signalled()
        return [self._collect(result) for result in results]

    def stop_all(self) -> None:
        if self._pending:
            # The last first, or Ray would start those that wait in the place of those that stop.
            for result in reversed(self._pending):
                self._cancel(result)
            _say_if_heard("stopping; the same command goes on from the checkpoints")
            self._ended(_SECONDS_TO_SAVE)

    def _cancel(self, result: Any) -> None:
        # A trial would take a second one for a second Ctrl-C, and not save.
        if result not in self._cancelled:
            self._cancelled.add(result)
            self._ray.cancel(result)

    def _ended(self, seconds: float) -> Any:
        return self._ray.wait(list(self._pending), num_returns=len(self), timeout=seconds)[0]

    def _collect(self, result: Any) -> tuple[Trial, TrialFailure | None]:
        trial = self._pending.pop(result)
        self._stopping.pop(trial.name, None)
        try:
            self._ray.get(result)
        except self._ray.exceptions.RayError as error:
            if result not in self._cancelled:
                return trial, _noted(error, self._storage / trial.name, trial)
        finally:
            self._cancelled.discard(result)
        return trial, None


def _noted(error: Exception, run: Path, trial: Trial) -> TrialFailure:
    cause = getattr(error, "cause", None) or error
    summary = scrubbed(f"{type(cause).__name__}: {cause}", trial.settings).splitlines()[0]
    text = f"{summary}\n\n{scrubbed(str(error), trial.settings)}"
    with suppress(OSError):
        run.mkdir(exist_ok=True)
        write_atomically(run / folder.ERROR, text.encode(errors="replace"))
    return TrialFailure(summary, isinstance(cause, NonFiniteError))


def _say_if_heard(line: str) -> None:
    """The terminal may have closed, or the signal have ended the reader of a pipe."""
    try:
        print(line, flush=True)
    except OSError:
        # Or Python would fail to flush at its exit, and change the exit status.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
