"""The one training loop. It joins a source to a learner, and knows no file or terminal."""

import time
from collections.abc import Sequence
from contextlib import suppress

from twinrl.backends.state import State
from twinrl.common.core.clock import Alarm, Clock, steps_until
from twinrl.common.core.config import Config
from twinrl.common.core.exits import refuse_exit
from twinrl.common.core.protocols import Callback, Event, Interrupted, Learner, Source
from twinrl.common.core.steps import Steps
from twinrl.common.core.values import AtRow
from twinrl.common.training.statistics import Means, Statistics
from twinrl.common.training.stopping import Scores, reason_to_end
from twinrl.errors import NonFiniteError

#: What the evaluation is owed as.
EVALUATION = "evaluation"


class Loop:
    """A round of steps is cut wherever something is due.

    So updates, logs and checkpoints come at the same steps for any number of environments.
    """

    def __init__(self, source: Source, clock: Clock, statistics: Statistics, means: Means) -> None:
        self.stop_requested = False
        #: It waits for an environment or for users' code. If that fails, the state is still whole.
        self.is_waiting = False
        self.scores = Scores()
        self._source = source
        self._clock = clock
        self._statistics = statistics
        self._means = means
        #: The callbacks that are due at this step and have yet to finish, by their `owed_as`.
        self._owed: list[str] = []
        self._callbacks: Sequence[Callback] = ()
        self._listeners: Sequence[Callback] = ()
        self._alarms: Sequence[Alarm] = ()

    def run(
        self,
        config: Config,
        learner: Learner,
        callbacks: Sequence[Callback] = (),
        alarms: Sequence[Alarm] = (),
    ) -> None:
        """Train until the config's end, or until a stop is requested."""
        self._callbacks, self._alarms, self.is_waiting = callbacks, alarms, False
        self._listeners = [callback for callback in callbacks if callback.every is None]
        for callback in callbacks:
            callback.start()
        try:
            with suppress(Interrupted):
                self._run(config, learner)
        except (Exception, SystemExit):
            self.fail()
            raise
        self.is_waiting = False
        finished = self.is_finished(config) and not self._owed
        for callback in callbacks:
            callback.end(finished)

    def fail(self) -> None:
        """Let the callbacks save what they can of a run that is not going to go on."""
        whole, self.is_waiting = self.is_waiting, False
        for callback in self._callbacks:
            callback.fail(whole)

    def _run(self, config: Config, learner: Learner) -> None:
        clock, callbacks = self._clock, self._callbacks
        self._started = time.perf_counter() - clock.seconds
        self._last_log = clock.step, clock.seconds
        intervals = [n for n in (*config.intervals, *(c.every for c in callbacks)) if n]
        self._call([c for c in callbacks if c.owed_as in self._owed])
        finished, pause = self.is_finished(config), clock.step
        while not (finished or self.stop_requested):
            if clock.step == pause:
                pause += min(steps_until(interval, clock.step) for interval in intervals)
            events = self.advance(learner, limit=pause - clock.step)
            clock.seconds = time.perf_counter() - self._started
            finished = self.is_finished(config)
            if finished or clock.step % config.log_interval == 0:
                events[-1].metrics.update(self._take_log())
            self._tell(events)
            if finished or clock.step == pause:
                self._call([c for c in callbacks if _is_due(c, clock.step, finished)])
                finished = self.is_finished(config)
            self._ring_alarms()

    def advance(self, learner: Learner, limit: int) -> list[Event]:
        """Take the rest of a round, but at most `limit` steps, and learn from them.

        Return an event for each episode that ended, and always one for the last step.
        """
        before = self._clock.step
        self.is_waiting = True
        try:
            steps = self._source.take(limit)
        except AtRow as error:
            stopped = f"training stopped at step {before + error.row + 1:,}"
            raise error.about(f"{stopped}: {error} (environment: {self._source.name})") from error
        except SystemExit as request:
            refuse_exit(request, self._source.name)
            raise
        self.is_waiting = False
        try:
            self._feed(learner, steps)
        except NonFiniteError as error:
            raise self._at_this_step(error) from error
        return _events(steps, before)

    def _at_this_step(self, error: NonFiniteError) -> NonFiniteError:
        return NonFiniteError(f"training stopped at step {self._clock.step:,}: {error}")

    def _feed(self, learner: Learner, steps: Steps) -> None:
        fed, total = 0, len(steps)
        while fed < total:
            count = min(learner.steps_until_due(), total - fed)
            cut = steps if count == total else steps[fed : fed + count]
            fed += count
            self._clock.step += count
            self._statistics.add(cut)
            learner.absorb(cut)
            for metrics in learner.learn():
                self._means.add(metrics)

    def _take_log(self) -> dict[str, float]:
        clock, (step, seconds) = self._clock, self._last_log
        self._last_log = clock.step, clock.seconds
        speed = {"steps_per_second": (clock.step - step) / (clock.seconds - seconds)}
        return self._means.take() | self._statistics.metrics() | speed

    def _call(self, due: Sequence[Callback]) -> None:
        step = self._clock.step
        self._owed = [callback.owed_as for callback in due if callback.owed_as]
        for callback in due:
            self.is_waiting = bool(callback.owed_as)
            metrics = callback(Event(step, {}))
            self.is_waiting = False
            if metrics:
                self._clock.seconds = time.perf_counter() - self._started
                self._tell([Event(step, dict(metrics))])
            if callback.owed_as:
                self._owed.remove(callback.owed_as)

    def _tell(self, events: Sequence[Event]) -> None:
        for event in events:
            for listener in self._listeners:
                listener(event)

    def _ring_alarms(self) -> None:
        for alarm in self._alarms:
            alarm.ring_if_due()

    def reason_to_end(self, config: Config) -> str | None:
        return reason_to_end(config, self._clock.step, self._statistics.episodes, self.scores)

    def is_finished(self, config: Config) -> bool:
        return self.reason_to_end(config) is not None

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

    def state(self) -> State:
        own = {"step": self._clock.step, "totals": self._means.state()}
        own["evaluation_due"] = EVALUATION in self._owed
        if others := [name for name in self._owed if name != EVALUATION]:
            own["callbacks_due"] = others
        return own | self._source.state()

    def load_state(self, state: State) -> None:
        self._clock.step = state["step"]
        self._means.load_state(state["totals"])
        self._owed = [EVALUATION] if state["evaluation_due"] else []
        self._owed += state.get("callbacks_due", [])
        self._source.load_state(state)


class UpdateLoop(Loop):
    """For a learner whose memory is full from the start. A step is then one update."""

    def advance(self, learner: Learner, limit: int) -> list[Event]:
        self._clock.step += 1
        try:
            for metrics in learner.learn():
                self._means.add(metrics)
        except NonFiniteError as error:
            raise self._at_this_step(error) from error
        return [Event(self._clock.step, {})]


def _events(steps: Steps, before: int) -> list[Event]:
    events = [
        Event(step, {f"episode_{name}": value for name, value in episode.numbers.items()})
        for step, episode in enumerate(steps.episodes, before + 1)
        if episode
    ]
    return events if steps.episodes[-1] else [*events, Event(before + len(steps), {})]


def _is_due(callback: Callback, step: int, finished: bool) -> bool:
    on_interval = bool(callback.every and step % callback.every == 0)
    return on_interval or (finished and callback.at_last_step)
