"""Sends a run's settings and metrics to Weights & Biases or MLflow."""

import logging
import os
import re
import sys
import time
import zlib
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from twinrl.common.core import secrets
from twinrl.common.core.extras import require_extra
from twinrl.common.core.protocols import Callback, Metrics, Report
from twinrl.errors import UsageError

log = logging.getLogger(__name__)

_PROJECT = "twinrl"
_SECONDS_BETWEEN_BATCHES = 5
#: Of a metric in MLflow.
_LONGEST_NAME = 250


class Tracked(NamedTuple):
    #: The run folder's name, if there is one.
    name: str | None
    settings: Mapping[str, Any]
    #: The tracker's own id of the run, if this continues one.
    id: str | None


class Tracker(Callback):
    """Once it has started, a tracker that fails is warned of, and never ends the training."""

    id: str
    _is_open, _has_warned = True, False

    @abstractmethod
    def send(self, step: int, metrics: Metrics) -> None: ...

    @abstractmethod
    def close(self, status: str) -> None:
        """`status` is FINISHED, KILLED or FAILED."""

    def __call__(self, event: Report) -> None:
        if event.metrics:
            with self._warning_of_errors():
                self.send(event.step, event.metrics)

    def end(self, finished: bool) -> None:
        self._close_once("FINISHED" if finished else "KILLED")

    def fail(self, whole: bool) -> None:
        self._close_once("FAILED")

    def _close_once(self, status: str) -> None:
        if self._is_open:
            self._is_open = False
            with self._warning_of_errors():
                self.close(status)

    @contextmanager
    def _warning_of_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._has_warned:
                log.warning(f"warning: some metrics have not reached the tracker: {error}")
            self._has_warned = True


class WandB(Tracker):
    """It joins a run that the user has opened, and leaves that open."""

    def __init__(self, tracked: Tracked) -> None:
        import wandb

        self._is_ours = wandb.run is None
        with _hiding_arguments(tracked.settings):
            self._run = wandb.run or wandb.init(
                project=os.environ.get("WANDB_PROJECT", _PROJECT),
                name=os.environ.get("WANDB_NAME", tracked.name),
                id=tracked.id,
                resume="allow" if tracked.id else None,
            )
        self.id = self._run.id
        self._run.config.update(dict(tracked.settings), allow_val_change=True)  # type: ignore[no-untyped-call]
        # W&B drops a record whose own step is not the highest yet, as after a resume.
        self._run.define_metric("*", step_metric="step")

    def send(self, step: int, metrics: Metrics) -> None:
        self._run.log({"step": step, **metrics})

    def close(self, status: str) -> None:
        if self._is_ours:
            self._run.finish(exit_code=int(status == "FAILED"))


@contextmanager
def _hiding_arguments(settings: Mapping[str, Any]) -> Iterator[None]:
    """W&B records the command line, where the secrets that the settings lack may stand."""
    arguments = sys.argv
    if secrets.HIDDEN in str(settings):
        sys.argv = arguments[:1]
    try:
        yield
    finally:
        sys.argv = arguments


class MLflow(Tracker):
    """It joins a run that the user has opened, and leaves that open."""

    def __init__(self, tracked: Tracked) -> None:
        import mlflow

        self._mlflow, self._is_ours = mlflow, mlflow.active_run() is None
        if self._is_ours:
            self._start(tracked)
        run = mlflow.active_run()
        assert run is not None
        self.id, self._client = run.info.run_id, mlflow.MlflowClient()
        # A parameter cannot change, so a setting that a resume has changed becomes a tag.
        known = self._client.get_run(self.id).data.params
        texts = {name: str(value) for name, value in tracked.settings.items()}
        mlflow.log_params({name: text for name, text in texts.items() if name not in known})
        mlflow.set_tags({name: x for name, x in texts.items() if known.get(name, x) != x})
        self._batch: list[Any] = []
        self._names: dict[str, str] = {}
        self._sent = time.monotonic()

    def _start(self, tracked: Tracked) -> None:
        if tracked.id:
            with suppress(self._mlflow.MlflowException):
                self._mlflow.start_run(tracked.id)
                return
            log.warning(f"warning: MLflow has no run {tracked.id} here, so a new one begins")
        self._mlflow.start_run(run_name=tracked.name)

    def send(self, step: int, metrics: Metrics) -> None:
        now = int(1000 * time.time())
        for name, value in metrics.items():
            metric = self._mlflow.entities.Metric(self._name_for(name), float(value), now, step)
            self._batch.append(metric)
        if time.monotonic() - self._sent >= _SECONDS_BETWEEN_BATCHES:
            self._flush()

    def _name_for(self, name: str) -> str:
        """One name that MLflow cannot take as a relative path would cost the whole batch."""
        if name not in self._names:
            allowed = re.sub(r"[^\w./ -]", "_", name)
            if any(part[:1] in ("", ".") for part in allowed.split("/")):
                allowed = re.sub(r"[./]", "_", allowed)
            if len(allowed.encode()) > _LONGEST_NAME or allowed in self._names.values():
                start = allowed.encode()[: _LONGEST_NAME - 9].decode(errors="ignore")
                allowed = f"{start}_{zlib.crc32(name.encode()):08x}"
            self._names[name] = allowed
        return self._names[name]

    def _flush(self) -> None:
        batch, self._batch = self._batch, []
        try:
            self._client.log_batch(self.id, metrics=batch)
        finally:
            self._sent = time.monotonic()

    def close(self, status: str) -> None:
        try:
            self._flush()
        finally:
            if self._is_ours:
                self._mlflow.end_run(status)


_TRACKERS: dict[str, type[WandB | MLflow]] = {"wandb": WandB, "mlflow": MLflow}


def require_tracker(track: str) -> None:
    if track in _TRACKERS:
        require_extra(track, f"--track {track} needs")


def wanted_trackers(track: str) -> list[str]:
    """W&B's TensorBoard sync sees only the writers that it has patched, so it is fed directly."""
    run = getattr(sys.modules.get("wandb"), "run", None)
    synced = run is not None and run.settings.sync_tensorboard
    return [name for name in _TRACKERS if name == track or (name == "wandb" and synced)]


def open_tracker(track: str, tracked: Tracked) -> Tracker:
    try:
        return _TRACKERS[track](tracked)
    except Exception as error:
        raise UsageError(f"--track {track} cannot start: {error}") from error
