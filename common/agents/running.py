"""One stretch of training: the loop, with all that watches, records and stops it."""

import logging
import math
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from typing import TYPE_CHECKING, Any

from twinrl.common.agents.callbacks import UsersCallback
from twinrl.common.core.clock import Alarm
from twinrl.common.core.protocols import Callback
from twinrl.common.envs.simulators.workers import end_hung_workers, has_workers
from twinrl.common.runs import trackers
from twinrl.common.runs.folder import RunFolder
from twinrl.common.runs.recorder import Contents, Recorder
from twinrl.common.training.episodes import Evaluation
from twinrl.common.training.evaluation import Evaluator
from twinrl.common.training.history import Historian, History
from twinrl.common.training.progress import Progress, showing_evaluation
from twinrl.common.training.signals import stopping_on_signals

if TYPE_CHECKING:
    from twinrl.common.agents.agent import Agent

log = logging.getLogger(__name__)

#: After the first of these, a run that has longer than the second to go is told of --compile.
SECONDS_TO_JUDGE_SPEED, LONG_RUN_SECONDS = 30.0, 300.0


class Stretch:
    """From a call of `train` or `resume` until it returns. It may have no run folder."""

    def __init__(self, agent: "Agent[Any]", run: RunFolder | None, quiet: bool) -> None:
        self._agent, self._run, self._quiet = agent, run, quiet
        self._callbacks: list[Callback] = [agent.steering.callbacks]
        self._alarms: list[Alarm] = []
        self._stack = ExitStack()
        self._first_step, self._first_second = agent.step, agent.clock.seconds

    def train(self, users: Sequence[UsersCallback], history: History | None = None) -> None:
        agent, config, loop = self._agent, self._agent.config, self._agent.loop
        agent.log_setup()
        callers = agent.steering.callbacks.take_on(users)
        with self._stack as stack:
            loop.stop_requested, agent.steering.is_training = False, True
            stack.callback(setattr, agent.steering, "is_training", False)
            stack.enter_context(agent.backend.own_threads())
            stack.enter_context(agent.backend.sharing_cores(with_workers=has_workers()))
            stack.enter_context(agent.collector.in_use())
            opened = [self._track(name) for name in trackers.wanted_trackers(config.track)]
            if self._run:
                self._record(self._run)
            self._callbacks += opened
            if history is not None:
                self._callbacks.append(Historian(history, agent.clock))
            if not self._quiet:
                progress = Progress(
                    config, agent.step, agent.statistics.episodes, loop.request_stop
                )
                self._callbacks.append(stack.enter_context(closing(progress)))
            if config.max_minutes:
                self._alarms.append(Alarm(60 * config.max_minutes, self._stop_for_time))
            if (
                not agent.env_spec.observations.has_images
                and not agent.steering.has_advised_compiling
            ):
                self._alarms.append(Alarm(SECONDS_TO_JUDGE_SPEED, self._advise_compiling))
            # After the checkpoint, so that a run that is killed during these has lost nothing.
            evaluator = Evaluator(config.evaluate_interval, self._evaluate, loop.scores)
            self._callbacks += [evaluator, *callers]
            was_finished = loop.is_finished(config)
            loop.run(config, agent.as_learner(), self._callbacks, self._alarms)
            if not was_finished and loop.reason_to_end(config) in ("stop_at_return", "patience"):
                log.info(f"the run ends at step {agent.step:,}, since {why_it_ended(agent)}")

    def _track(self, name: str) -> Callback:
        """Before the folder is written, so that a tracker that cannot start leaves nothing."""
        description = self._agent.description()
        settings = {"algorithm": description["algorithm"], **description["settings"]}
        ids = (
            self._run.config.setdefault("tracked_as", {})
            if self._run
            else self._agent.steering.tracked_as
        )
        title = self._run.path.resolve().name if self._run else None
        tracker = trackers.open_tracker(name, trackers.Tracked(title, settings, ids.get(name)))
        self._stack.callback(tracker.end, finished=False)
        ids[name] = tracker.id
        return tracker

    def _record(self, run: RunFolder) -> None:
        agent = self._agent
        log.info(f"run folder: {run.path}")
        self._stack.enter_context(stopping_on_signals(agent.loop, self._report_hang))
        run.env_kwargs = agent.config.env_kwargs
        run.start(agent.description())
        self._stack.callback(self._leave_bookmark, run)
        contents = Contents(agent.save, agent.save_with, agent.statistics.report, agent.checkpoint)
        recorder = Recorder(run, contents, agent.clock, agent.config)
        self._callbacks += recorder.callbacks
        self._alarms += recorder.alarms

    def _leave_bookmark(self, run: RunFolder) -> None:
        self._agent.steering.bookmark = run.bookmark(self._agent.step)

    def _report_hang(self, text: str) -> None:
        assert self._run
        self._run.write_error(text)
        with suppress(OSError):
            print(f"error: {text}", file=sys.stderr, flush=True)
        end_hung_workers()

    def _stop_for_time(self) -> None:
        agent = self._agent
        if agent.loop.stop_requested:
            return
        log.info(f"--max-minutes {agent.config.max_minutes:g} have passed")
        if agent.step == self._first_step:
            log.warning("warning: the evaluation alone takes longer than that; raise --max-minutes")
        agent.loop.request_stop()

    def _advise_compiling(self) -> None:
        agent, config = self._agent, self._agent.config
        if agent.steering.has_advised_compiling or not agent.backend.could_compile():
            return
        seconds, steps = agent.clock.seconds - self._first_second, agent.step - self._first_step
        left = (config.final_step - agent.step) * seconds / max(steps, 1)
        if min(left, 60 * (config.max_minutes or math.inf)) > LONG_RUN_SECONDS:
            agent.steering.has_advised_compiling = True
            log.info(f"about {left / 60:,.0f} minutes are left; --compile would shorten such a run")

    def _evaluate(self) -> Evaluation:
        player = self._agent.player()
        player.watchers.append(self._agent.loop.give_way)
        with ExitStack() as stack:
            if not self._quiet:
                stack.enter_context(showing_evaluation(player))
            return self._agent.play(player)


def why_it_ended(agent: "Agent[Any]") -> str:
    config, scores = agent.config, agent.loop.scores
    match agent.loop.reason_to_end(config):
        case "final_step":
            return f"it is at step {agent.step:,}, and is to stop at {config.final_step:,}"
        case "episodes":
            return f"{config.episodes} episodes have ended already"
        case "stop_at_return":
            target = f"--stop-at-return {config.stop_at_return:g}"
            return f"its evaluation return of {scores.latest:.6g} has reached {target}"
    return f"{scores.since_best} evaluations in a row have not beaten the best, {scores.best:.6g}"
