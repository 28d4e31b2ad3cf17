"""The callbacks that fill a run folder."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from twinrl.backends.state import State
from twinrl.common.core.clock import Clock
from twinrl.common.core.config import Config
from twinrl.common.core.protocols import Callback, Event
from twinrl.common.runs.folder import RunFolder

log = logging.getLogger(__name__)


class Contents(NamedTuple):
    """How to get what is to be recorded."""

    save_weights: Callable[[Path], None]
    statistics: Callable[[], dict[str, Any]]
    checkpoint: Callable[[], State]


def recorders(run: RunFolder, contents: Contents, clock: Clock, config: Config) -> list[Callback]:
    # The checkpoint goes last: a resumed run never returns to the checkpoint's own step.
    return [
        _Metrics(run, clock),
        _Weights(run, contents, config.save_interval),
        _Checkpoints(run, contents, clock, config.checkpoint_interval),
    ]


class _Metrics(Callback):
    def __init__(self, run: RunFolder, clock: Clock) -> None:
        self._run, self._clock = run, clock

    def __call__(self, event: Event) -> None:
        if event.metrics:
            self._run.metrics.log(event.step, self._clock.seconds, event.metrics)


class _Weights(Callback):
    def __init__(self, run: RunFolder, contents: Contents, every: int) -> None:
        self._run, self._contents, self.every = run, contents, every

    def __call__(self, event: Event) -> None:
        self._contents.save_weights(self._run.weights_path(event.step))
        _save_latest(self._run, self._contents)


class _Checkpoints(Callback):
    def __init__(self, run: RunFolder, contents: Contents, clock: Clock, every: int) -> None:
        self._run, self._contents, self._clock, self.every = run, contents, clock, every

    def start(self) -> None:
        if not self._run.has_checkpoint:
            self._save()

    def __call__(self, event: Event) -> None:
        self._save()

    def end(self, finished: bool) -> None:
        self._save()
        if finished:
            self._run.set_finished(True)
        else:
            step, path = self._clock.step, self._run.path
            log.info(f"stopped at step {step:,}; go on with: twinrl resume {path}")

    def fail(self) -> None:
        """Whatever goes wrong here must not hide the error that brought it about."""
        try:
            self._save()
        except Exception as error:
            log.warning(f"warning: step {self._clock.step:,} could not be saved: {error}")
        else:
            step, path = self._clock.step, self._run.path
            log.warning(f"saved at step {step:,}; go on with: twinrl resume {path}")

    def _save(self) -> None:
        _save_latest(self._run, self._contents)
        self._run.save_checkpoint(self._contents.checkpoint(), self._clock)


def _save_latest(run: RunFolder, contents: Contents) -> None:
    contents.save_weights(run.weights_path())
    run.write_statistics(contents.statistics())
