"""The one training loop. It joins a source to a learner, and knows no file or terminal."""

import copy
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

from twinrl.backends import Update
from twinrl.backends.state import State
from twinrl.common.builder import Builder
from twinrl.common.core.clock import Alarm, steps_until
from twinrl.common.core.config import Config
from twinrl.common.core.exits import refuse_exit
from twinrl.common.core.protocols import Callback, Interrupted, Report
from twinrl.common.core.steps import Steps
from twinrl.common.core.values import AtRow, all_set
from twinrl.common.training.source import Source
from twinrl.common.training.statistics import Means, Statistics
from twinrl.errors import NonFiniteError

#: What the evaluation is owed as.
EVALUATION = "evaluation"
#: Steps that have nothing to report are passed over, but listeners and alarms wait no longer.
_SECONDS_BETWEEN_REPORTS = 0.02


@dataclass
class Scores:
    """The mean returns of a run's evaluations."""

    latest: float | None = None
    best: float | None = None
    #: Evaluations since the one that first reached `best`.
    since_best: int = 0

    def add(self, score: float) -> None:
        self.latest = score
        if self.best is None or score > self.best:
            self.best, self.since_best = score, 0
        else:
            self.since_best += 1


class Observer(Protocol):
    """What the trainer uses of a policy."""

    def observe(self, steps: Steps) -> Steps: ...


class Pupil(Protocol):
    """What the trainer uses of a learner."""

    update: Update

    def steps_until_due(self) -> int: ...

    def add(self, steps: Steps) -> None: ...

    def learn(self) -> None: ...

    def describe(self) -> list[str]: ...


class Trainer:
    """A round of steps is cut wherever something is due.

    So updates, logs and checkpoints come at the same steps for any number of environments.
    """

    def __init__(
        self,
        builder: Builder,
        config: Config,
        source: Source[Any],
        policy: Observer,
        learner: Pupil,
        statistics: Statistics,
        means: Means,
    ) -> None:
        #: The agent's, but for where this stretch of training is to end.
        self.config = config
        self.builder, self.clock = builder, builder.clock
        self.source, self.policy, self.learner = source, policy, learner
        self.statistics, self.means, self.scores = statistics, means, Scores()
        source.give_way = self.give_way
        #: The latest value of each metric.
        self.latest: dict[str, float] = {}
        self.stop_requested = False
        #: It waits for an environment or for users' code. If that fails, the state is still whole.
        self.is_waiting = False
        #: The callbacks that are due at this step and have yet to finish, by their `owed_as`.
        self._owed: list[str] = []
        self._callbacks: Sequence[Callback] = ()
        self._alarms: Sequence[Alarm] = ()

    def run(self, callbacks: Sequence[Callback] = (), alarms: Sequence[Alarm] = ()) -> None:
        """Train until the config's end, or until a stop is requested."""
        self._callbacks, self._alarms, self.is_waiting = callbacks, alarms, False
        listeners = [callback for callback in callbacks if callback.every is None]
        for callback in callbacks:
            callback.start()
        try:
            with suppress(Interrupted):
                for report in self._reports():
                    self.latest |= report.metrics
                    for listener in listeners:
                        listener(report)
        except (Exception, SystemExit):
            self.fail()
            raise
        self.is_waiting = False
        finished = bool(self.reason_to_end()) and not self._owed
        for callback in callbacks:
            callback.end(finished)

    def _reports(self) -> Iterator[Report]:
        config, clock, callbacks = self.config, self.clock, self._callbacks
        self._started = time.perf_counter() - clock.seconds
        self._last_log = clock.step, clock.seconds
        intervals = [n for n in (*config.intervals, *(c.every for c in callbacks)) if n]
        yield from self._call([c for c in callbacks if c.owed_as in self._owed])
        finished, pause, report_by = bool(self.reason_to_end()), clock.step, 0.0
        while not (finished or self.stop_requested):
            if clock.step == pause:
                pause += min(steps_until(interval, clock.step) for interval in intervals)
            reports = self.advance(limit=pause - clock.step)
            clock.seconds = time.perf_counter() - self._started
            if not reports and clock.step < pause and clock.seconds < report_by:
                continue
            report_by = clock.seconds + _SECONDS_BETWEEN_REPORTS
            if not reports or reports[-1].step < clock.step:
                reports.append(Report(clock.step, {}))
            finished = bool(self.reason_to_end())
            if finished or clock.step % config.log_interval == 0:
                reports[-1].metrics.update(self._take_log())
            yield from reports
            if finished or clock.step == pause:
                yield from self._call([c for c in callbacks if _is_due(c, clock.step, finished)])
                finished = bool(self.reason_to_end())
            self._ring_alarms()

    def advance(self, limit: int) -> list[Report]:
        """Take the rest of a round, but at most `limit` steps, and learn from them.

        Return a report of each episode that ended.
        """
        before = self.clock.step
        self.is_waiting = True
        try:
            steps = self.source.take(limit)
        except AtRow as error:
            stopped = f"training stopped at step {before + error.row + 1:,}"
            raise error.about(f"{stopped}: {error} (environment: {self.source.name})") from error
        except SystemExit as request:
            refuse_exit(request, self.source.name)
            raise
        self.is_waiting = False
        try:
            if steps is None:
                self.learner.learn()
                return []
            self._feed(steps)
        except NonFiniteError as error:
            raise NonFiniteError(
                f"training stopped at step {self.clock.step:,}: {error}"
            ) from error
        return _reports_of(steps, before) if any(steps.episodes) else []

    def _feed(self, steps: Steps) -> None:
        env_spec, learner = self.builder.env_spec, self.learner
        # An environment may offer its first mask only after its first step.
        if not all_set(steps.mask) and not env_spec.game:
            env_spec.needs_mask = True
        fed, total = 0, len(steps.env)
        while fed < total:
            count = min(learner.steps_until_due(), total - fed)
            cut = steps if count == total else steps[fed : fed + count]
            fed += count
            self.clock.step += count
            self.statistics.add(cut)
            learner.add(self.policy.observe(cut))
            learner.learn()

    def _take_log(self) -> dict[str, float]:
        clock, (step, seconds) = self.clock, self._last_log
        self._last_log = clock.step, clock.seconds
        speed = {"steps_per_second": (clock.step - step) / (clock.seconds - seconds)}
        return self.means.take() | self.statistics.metrics() | speed

    def _call(self, due: Sequence[Callback]) -> Iterator[Report]:
        step = self.clock.step
        self._owed = [callback.owed_as for callback in due if callback.owed_as]
        for callback in due:
            self.is_waiting = bool(callback.owed_as)
            metrics = callback(Report(step, {}))
            self.is_waiting = False
            if metrics:
                self.clock.seconds = time.perf_counter() - self._started
                yield Report(step, dict(metrics))
            if callback.owed_as:
                self._owed.remove(callback.owed_as)

    def _ring_alarms(self) -> None:
        for alarm in self._alarms:
            alarm.ring_if_due()

    def fail(self) -> None:
        """Let the callbacks save what they can of a run that is not going to go on."""
        whole, self.is_waiting = self.is_waiting, False
        for callback in self._callbacks:
            callback.fail(whole)

    def reason_to_end(self) -> str | None:
        """The name of the setting whose limit has been reached, if there is one."""
        config, clock, scores = self.config, self.clock, self.scores
        if clock.step >= config.final_step:
            return "final_step"
        if config.episodes is not None and clock.episodes >= config.episodes:
            return "episodes"
        target, latest = config.stop_at_return, scores.latest
        if target is not None and latest is not None and latest >= target:
            return "stop_at_return"
        if config.patience is not None and scores.since_best >= config.patience:
            return "patience"
        return None

    def why_it_ended(self) -> str:
        config, scores = self.config, self.scores
        match self.reason_to_end():
            case "final_step":
                return f"it is at step {self.clock.step:,}, and is to stop at {config.final_step:,}"
            case "episodes":
                return f"{config.episodes} episodes have ended already"
            case "stop_at_return":
                target = f"--stop-at-return {config.stop_at_return:g}"
                return f"its evaluation return of {scores.latest:.6g} has reached {target}"
        return (
            f"{scores.since_best} evaluations in a row have not beaten the best, {scores.best:.6g}"
        )

    def request_stop(self) -> None:
        """End `run` as soon as the state is whole. A signal handler may call it."""
        self.stop_requested = True

    def give_way(self) -> None:
        """For a long callback to call often, so that alarms and stops need not wait for it."""
        self.is_waiting = False
        self._ring_alarms()
        self.is_waiting = True
        if self.stop_requested:
            raise Interrupted

    def copy_from(self, other: "Trainer") -> None:
        """Take the state of every part of another run. If that is closed, this one closes too."""
        for name, part in other.builder.parts.by_name.items():
            if part is not other or not other.source.is_closed:
                self.builder.parts.by_name[name].load_state(copy.deepcopy(part.state()))
        vars(self.clock).update(vars(other.clock))
        vars(self.builder.lr).update(vars(other.builder.lr))
        self.scores = copy.copy(other.scores)
        if other.source.is_closed:
            self.source.close()

    def state(self) -> State:
        own = {"step": self.clock.step, "totals": self.means.state()}
        own["evaluation_due"] = EVALUATION in self._owed
        if others := [name for name in self._owed if name != EVALUATION]:
            own["callbacks_due"] = others
        return own | self.source.state()

    def load_state(self, state: State) -> None:
        # The updates are kept before it, and so have their counts already.
        self.clock.step, self.clock.updates = state["step"], self.learner.update.count
        self.means.load_state(state["totals"])
        self._owed = [EVALUATION] if state["evaluation_due"] else []
        self._owed += state.get("callbacks_due", [])
        self.source.load_state(state)


def _reports_of(steps: Steps, before: int) -> list[Report]:
    return [
        Report(step, {f"episode_{name}": value for name, value in episode.numbers.items()})
        for step, episode in enumerate(steps.episodes, before + 1)
        if episode
    ]


def _is_due(callback: Callback, step: int, finished: bool) -> bool:
    on_interval = bool(callback.every and step % callback.every == 0)
    return on_interval or (finished and callback.at_last_step)
