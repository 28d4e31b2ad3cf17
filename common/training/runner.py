"""Runs the trainer with all that watches, records and stops it."""

import dataclasses
import logging
import math
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

from twinrl.backends.state import State
from twinrl.common.core.clock import Alarm
from twinrl.common.core.protocols import Callback
from twinrl.common.envs.simulators.workers import end_hung_workers, has_workers
from twinrl.common.policies.policy import Policy
from twinrl.common.runs import trackers
from twinrl.common.runs.folder import Bookmark, RunFolder
from twinrl.common.runs.recorder import Contents, Recorder
from twinrl.common.training.callbacks import Callbacks, MakeEvent, UsersCallback
from twinrl.common.training.evaluation import PeriodicEvaluation
from twinrl.common.training.evaluator import Evaluation, Evaluator
from twinrl.common.training.progress import Progress, showing_evaluation
from twinrl.common.training.signals import stopping_on_signals
from twinrl.common.training.statistics import Historian, History
from twinrl.common.training.trainer import Scores, Trainer
from twinrl.errors import UsageError

log = logging.getLogger(__name__)

#: After the first of these, a run that has longer than the second to go is told of --compile.
SECONDS_TO_JUDGE_SPEED, LONG_RUN_SECONDS = 30.0, 300.0


class Services(NamedTuple):
    """What a runner needs done for it."""

    prepare: Callable[[], None]
    #: What config.json records.
    description: Callable[[], dict[str, Any]]
    #: Given a path, and more entries for the file's metadata.
    save_weights: Callable[[Path, Mapping[str, str]], None]
    policy: Policy
    play: Callable[[Evaluator], Evaluation]
    make_event: MakeEvent
    holdout: Callback | None


class Runner:
    """It lasts from one call of `train` to the next."""

    def __init__(self, trainer: Trainer, services: Services) -> None:
        self._trainer, self._services = trainer, services
        self._builder, self._clock = trainer.builder, trainer.clock
        self.callbacks = Callbacks(trainer, services.make_event)
        self._is_training = False
        #: The last run folder that it wrote.
        self.folder: Path | None = None
        #: Where it left its last run folder.
        self._bookmark: Bookmark | None = None
        #: The trackers' ids of a run that has no folder.
        self._tracked_as: dict[str, str] = {}
        self._has_advised_compiling = False

    def train(
        self,
        final_step: int | None,
        logdir: str | os.PathLike[str] | None,
        quiet: bool,
        users: Sequence[UsersCallback],
        history: History | None,
    ) -> None:
        if self._is_training:
            raise UsageError("a callback cannot call train on the agent that is training")
        trainer, lr = self._trainer, self._builder.lr
        trackers.require_tracker(trainer.config.track)
        with ExitStack() as stack:
            if final_step is not None:
                stack.callback(setattr, trainer, "config", trainer.config)
                trainer.config = dataclasses.replace(trainer.config, final_step=final_step)
            end = trainer.config.final_step
            if lr.stretches and not self._clock.step:
                lr.duration = max(self._builder.config.lr_duration, end)
            lr.require_learning(end)
            if self._clock.step and (limit := trainer.reason_to_end()):
                more = f". For {end:,} more steps, call train(agent.step + {end})"
                reason = trainer.why_it_ended() + (more if limit == "final_step" else "")
                log.warning(f"warning: there is nothing to train, since {reason}")
            self._services.prepare()
            stack.enter_context(trainer.source.closing_on_errors())
            folder = None
            if logdir is not None:
                folder = stack.enter_context(RunFolder.create(Path(logdir), self._bookmark))
            self.run(folder, quiet, users, history)

    def run(
        self,
        folder: RunFolder | None,
        quiet: bool,
        users: Sequence[UsersCallback],
        history: History | None = None,
    ) -> None:
        trainer, config, clock, backend = (
            self._trainer,
            self._trainer.config,
            self._clock,
            self._builder.backend,
        )
        self._first_step, self._first_second = clock.step, clock.seconds
        self._log_setup()
        callers = self.callbacks.take_on(users)
        with ExitStack() as stack:
            trainer.stop_requested, self._is_training = False, True
            stack.callback(setattr, self, "_is_training", False)
            stack.enter_context(backend.own_threads())
            stack.enter_context(backend.sharing_cores(with_workers=has_workers()))
            stack.enter_context(trainer.source.in_use())
            wanted = trackers.wanted_trackers(config.track)
            callbacks = [self._track(name, folder, stack) for name in wanted]
            alarms = []
            if folder:
                recorder = self._record(folder, stack)
                callbacks, alarms = [*recorder.callbacks, *callbacks], [*recorder.alarms]
            if history is not None:
                callbacks.append(Historian(history, clock))
            if not quiet:
                progress = Progress(config, clock.step, clock.episodes, trainer.request_stop)
                callbacks.append(stack.enter_context(closing(progress)))
            if config.max_minutes:
                alarms.append(Alarm(60 * config.max_minutes, self._stop_for_time))
            if not (self._builder.env_spec.observations.has_images or self._has_advised_compiling):
                alarms.append(Alarm(SECONDS_TO_JUDGE_SPEED, self._advise_compiling))
            # After the checkpoint, so that a run that is killed during these has lost nothing.
            evaluation = PeriodicEvaluation(
                config.evaluate_interval, lambda: self._evaluate(quiet), trainer.scores
            )
            had_ended = trainer.reason_to_end()
            judges = filter(None, [self._services.holdout, evaluation])
            trainer.run([*callbacks, *judges, *callers], alarms)
            if not had_ended and trainer.reason_to_end() in ("stop_at_return", "patience"):
                log.info(f"the run ends at step {clock.step:,}, since {trainer.why_it_ended()}")

    def _log_setup(self) -> None:
        builder, config, lr = self._builder, self._trainer.config, self._builder.lr
        place = f"GPU {config.device}" if config.gpu else f"CPU threads: {config.threads}"
        log.info(
            f"{builder.name} on {builder.env_spec.id}: {config.backend}, {place}, "
            f"preset {config.preset}"
        )
        if builder.backend.precision != config.precision:
            log.warning(
                f"{builder.backend.name} has no {config.precision} on this hardware, "
                f"so updates are in {builder.backend.precision}"
            )
        if lr.fixed is not None:
            log.info(f"a callback has fixed the learning rate at {lr.fixed:.3g}")
        elif lr.final_scale < 1:
            last = min(lr.duration, config.final_step)
            log.info(
                f"the learning rate falls from {lr.initial:.3g} to {lr.at(last):.3g} "
                f"by step {last:,}"
            )
        for line in (*self._trainer.source.describe(), *self._trainer.learner.describe()):
            log.info(line)

    def _track(self, name: str, folder: RunFolder | None, stack: ExitStack) -> Callback:
        """Before the folder is written, so that a tracker that cannot start leaves nothing."""
        description = self._services.description()
        settings = {"algorithm": description["algorithm"], **description["settings"]}
        ids = folder.config.setdefault("tracked_as", {}) if folder else self._tracked_as
        title = folder.path.resolve().name if folder else None
        tracker = trackers.open_tracker(name, trackers.Tracked(title, settings, ids.get(name)))
        stack.callback(tracker.end, finished=False)
        ids[name] = tracker.id
        return tracker

    def _record(self, folder: RunFolder, stack: ExitStack) -> Recorder:
        def report_hang(text: str) -> None:
            folder.write_error(text)
            with suppress(OSError):
                print(f"error: {text}", file=sys.stderr, flush=True)
            end_hung_workers()

        def leave_bookmark() -> None:
            self._bookmark = folder.bookmark(self._clock.step)

        trainer, self.folder = self._trainer, folder.path.resolve()
        log.info(f"run folder: {folder.path}")
        stack.enter_context(stopping_on_signals(trainer, report_hang))
        folder.env_kwargs = trainer.config.env_kwargs
        folder.start(self._services.description())
        stack.callback(leave_bookmark)
        contents = Contents(self._services.save_weights, trainer.statistics.report, self.checkpoint)
        return Recorder(folder, contents, self._clock, trainer.config)

    def _stop_for_time(self) -> None:
        if self._trainer.stop_requested:
            return
        log.info(f"--max-minutes {self._trainer.config.max_minutes:g} have passed")
        if self._clock.step == self._first_step:
            log.warning("warning: the evaluation alone takes longer than that; raise --max-minutes")
        self._trainer.request_stop()

    def _advise_compiling(self) -> None:
        config, clock = self._trainer.config, self._clock
        if self._has_advised_compiling or not self._builder.backend.could_compile():
            return
        seconds, steps = clock.seconds - self._first_second, clock.step - self._first_step
        left = (config.final_step - clock.step) * seconds / max(steps, 1)
        if min(left, 60 * (config.max_minutes or math.inf)) > LONG_RUN_SECONDS:
            self._has_advised_compiling = True
            log.info(f"about {left / 60:,.0f} minutes are left; --compile would shorten such a run")

    def _evaluate(self, quiet: bool) -> Evaluation:
        evaluator = Evaluator(self._services.policy, self._trainer.config)
        evaluator.watchers.append(self._trainer.give_way)
        with ExitStack() as stack:
            if not quiet:
                stack.enter_context(showing_evaluation(evaluator))
            return self._services.play(evaluator)

    def checkpoint(self) -> State:
        scores, callbacks = dataclasses.asdict(self._trainer.scores), self.callbacks.state()
        steering = {"scores": scores, "lr": self._builder.lr.fixed, "callbacks": callbacks}
        return {"agent": self._builder.parts.state(), "steering": steering}

    def load_checkpoint(self, checkpoint: State) -> None:
        self._builder.parts.load_state(checkpoint["agent"])
        self._clock.seconds, steering = checkpoint["seconds"], checkpoint["steering"]
        self._trainer.scores, self._builder.lr.fixed = Scores(**steering["scores"]), steering["lr"]
        self.callbacks.load_state(steering["callbacks"])
