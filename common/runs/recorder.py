"""The callbacks that fill a run folder."""

import json
import logging
import shlex
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from twinrl.backends.state import State
from twinrl.common.core import secrets
from twinrl.common.core.clock import Alarm, Clock
from twinrl.common.core.config import OBJECTS, Config
from twinrl.common.core.protocols import Callback, Report
from twinrl.common.runs.folder import STATISTICS, RunFolder, numbered
from twinrl.common.runs.weights import BEST, LATEST, read_stamp

log = logging.getLogger(__name__)


class Contents(NamedTuple):
    """How to get what is to be recorded."""

    #: Given a path, and more entries for the file's metadata.
    save_weights: Callable[[Path, Mapping[str, str]], None]
    statistics: Callable[[], dict[str, Any]]
    checkpoint: Callable[[], State]


class Recorder:
    """Makes the callbacks and the alarms that write to one folder."""

    def __init__(self, run: RunFolder, contents: Contents, clock: Clock, config: Config) -> None:
        self.run, self.clock, self._contents = run, clock, contents
        # The checkpoint goes last: a resumed run never returns to the checkpoint's own step.
        self.callbacks = [
            _Metrics(self),
            _Weights(self, config.save_interval),
            _Checkpoints(self, config),
        ]
        alarm = Alarm(60 * config.checkpoint_minutes, self._save_any_new_steps)
        self.alarms = [alarm] if config.checkpoint_interval else []

    def save_weights(self, name: str) -> None:
        self.run.write(lambda path: self._contents.save_weights(path / name, {}))

    def save_best(self, score: float) -> None:
        metadata = {"eval_return": str(score)}
        self.run.write(lambda path: self._contents.save_weights(path / BEST, metadata))

    def save_latest(self) -> None:
        self.save_weights(LATEST)
        self.run.write_text(STATISTICS, json.dumps(self._contents.statistics()))

    def save_all(self) -> None:
        self.save_latest()
        self.run.save_checkpoint(self._contents.checkpoint(), self.clock)
        for alarm in self.alarms:
            alarm.restart()

    def _save_any_new_steps(self) -> None:
        if self.clock.step > self.run.checkpoint_step:
            self.save_all()


class _Metrics(Callback):
    """It logs them, and keeps the weights of the best evaluation."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def __call__(self, report: Report) -> None:
        if report.metrics:
            self._recorder.run.metrics.log(
                report.step, self._recorder.clock.seconds, report.metrics
            )
            if "eval_return" in report.metrics:
                self._keep_if_best(report.metrics["eval_return"], report.step)

    def _keep_if_best(self, score: float, step: int) -> None:
        # The file decides, since it may be from after the checkpoint that the run resumed from.
        kept = read_stamp(self._recorder.run.path / BEST)
        if kept.score is None or (score, step) > (kept.score, kept.step):
            self._recorder.save_best(score)


class _Weights(Callback):
    def __init__(self, recorder: Recorder, every: int) -> None:
        self._recorder, self.every = recorder, every

    def __call__(self, report: Report) -> None:
        self._recorder.save_weights(numbered(report.step))
        self._recorder.save_latest()


class _Checkpoints(Callback):
    def __init__(self, recorder: Recorder, config: Config) -> None:
        self._recorder, self._run, self._clock = recorder, recorder.run, recorder.clock
        self.every = config.checkpoint_interval
        # The last evaluation can take longer than the training did.
        self.at_last_step = bool(config.evaluate_interval)

    def start(self) -> None:
        if not self._run.is_saved:
            self._recorder.save_all()

    def __call__(self, report: Report) -> None:
        self._recorder.save_all()

    def end(self, finished: bool) -> None:
        # This step may have a checkpoint from before its evaluation and its callbacks, which a
        # resumed run would repeat. The new one shares the data files that they left unchanged.
        self._recorder.save_all()
        if finished:
            self._run.update_config(finished=True)
        else:
            log.info(f"stopped at step {self._clock.step:,}; {self._how_to_go_on()}")

    def fail(self, whole: bool) -> None:
        """Whatever goes wrong here must not hide the error that brought it about."""
        step = self._clock.step
        try:
            if whole:
                self._recorder.save_all()
            else:
                self._recorder.save_latest()
        except Exception as error:
            outcome = f"warning: step {step:,} could not be saved: {error}"
        else:
            saved = f"saved at step {step:,}"
            if not whole:
                earlier = self._run.checkpoint_step
                saved = f"saved the weights of step {step:,}; the checkpoint is of step {earlier:,}"
            outcome = f"{saved}; {self._how_to_go_on()}"
        # The error may be that of a terminal which has gone.
        with suppress(OSError):
            log.warning(outcome)

    def _how_to_go_on(self) -> str:
        config, path = self._run.config, str(self._run.path)
        objects = [name for name in OBJECTS if "'<" in repr(config["settings"].get(name))]
        stored = ["network"] if "traced_network" in config else []
        given = [f"{name}=..." for name in objects if name not in stored]
        given += ["callbacks=[...]"] if config["contents"].get("callbacks") else []
        has_secrets = bool(secrets.missing(config["settings"]["env_kwargs"]))
        if given:
            given += ["env_kwargs=..."] if has_secrets else []
            return f"go on with: twinrl.resume({', '.join([repr(path), *given])})"
        again = " --env-kwargs SECRETS" if has_secrets else ""
        return f"go on with: twinrl resume {shlex.quote(path)}{again}"
