"""The one training loop. It joins a source to a learner, and knows no file or terminal."""

import time
from collections.abc import Sequence
from contextlib import suppress

from twinrl.backends.state import State
from twinrl.common.core.clock import Clock, steps_until
from twinrl.common.core.config import Config
from twinrl.common.core.protocols import Callback, Event, Interrupted, Learner, Source
from twinrl.common.core.steps import Steps
from twinrl.common.core.values import AtRow
from twinrl.common.training.statistics import Means, Statistics
from twinrl.errors import NonFiniteError


class Loop:
    """A round of steps is cut wherever something is due.

    So updates, logs and checkpoints come at the same steps for any number of environments.
    """

    def __init__(self, source: Source, clock: Clock, statistics: Statistics, means: Means) -> None:
        #: Set it, even from a signal handler, to end `run` as soon as the state is whole.
        self.stop_requested = False
        self._source = source
        self._clock = clock
        self._statistics = statistics
        self._means = means
        #: An interruptible callback is due at this step, and has yet to finish.
        self._call_owed = False
        #: A failure now is an environment's, which leaves the state whole.
        self._at_an_environment = False

    def run(self, config: Config, learner: Learner, callbacks: Sequence[Callback] = ()) -> None:
        """Train until the config's end, or until a stop is requested."""
        for callback in callbacks:
            callback.start()
        try:
            with suppress(Interrupted):
                self._run(config, learner, callbacks)
        except Exception:
            if self._at_an_environment:
                for callback in callbacks:
                    callback.fail()
            raise
        for callback in callbacks:
            callback.end(finished=not self.stop_requested)

    def _run(self, config: Config, learner: Learner, callbacks: Sequence[Callback]) -> None:
        clock = self._clock
        started = time.perf_counter() - clock.seconds
        listeners = [callback for callback in callbacks if callback.every is None]
        intervals = [n for n in (*config.intervals, *(c.every for c in callbacks)) if n]
        if self._call_owed:
            self._call([c for c in callbacks if c.interruptible], listeners, started)
        finished, pause = self.is_finished(config), clock.step
        while not (finished or self.stop_requested):
            if clock.step == pause:
                pause += min(steps_until(interval, clock.step) for interval in intervals)
            events = self.advance(learner, limit=pause - clock.step)
            clock.seconds = time.perf_counter() - started
            finished = self.is_finished(config)
            if finished or clock.step % config.log_interval == 0:
                events[-1].metrics.update(self._means.take() | self._statistics.metrics())
            _tell(listeners, events)
            if finished or clock.step == pause:
                due = [c for c in callbacks if _is_due(c, clock.step, finished)]
                self._call(due, listeners, started)

    def advance(self, learner: Learner, limit: int) -> list[Event]:
        """Take the rest of a round, but at most `limit` steps, and learn from them.

        Return an event for each episode that ended, and always one for the last step.
        """
        before = self._clock.step
        self._at_an_environment = True
        try:
            steps = self._source.take(limit)
        except AtRow as error:
            stopped = f"training stopped at step {before + error.row + 1:,}"
            raise error.about(f"{stopped}: {error} (environment: {self._source.name})") from error
        self._at_an_environment = False
        try:
            self._feed(learner, steps)
        except NonFiniteError as error:
            raise NonFiniteError(
                f"training stopped at step {self._clock.step:,}: {error}"
            ) from error
        return _events(steps, before)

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

    def _call(self, due: Sequence[Callback], listeners: Sequence[Callback], started: float) -> None:
        step = self._clock.step
        self._call_owed = any(callback.interruptible for callback in due)
        for callback in due:
            self._at_an_environment = callback.interruptible
            metrics = callback(Event(step, {}))
            self._at_an_environment = False
            if metrics:
                self._clock.seconds = time.perf_counter() - started
                _tell(listeners, [Event(step, dict(metrics))])
        self._call_owed = False

    def is_finished(self, config: Config) -> bool:
        enough = config.episodes is not None and self._statistics.episodes >= config.episodes
        return enough or self._clock.step >= config.final_step

    def give_way_to_a_stop(self) -> None:
        """For an interruptible callback to call often."""
        if self.stop_requested:
            raise Interrupted

    def state(self) -> State:
        own = {"step": self._clock.step, "totals": self._means.state()}
        return own | {"evaluation_due": self._call_owed} | self._source.state()

    def load_state(self, state: State) -> None:
        self._clock.step = state["step"]
        self._means.load_state(state["totals"])
        self._call_owed = state["evaluation_due"]
        self._source.load_state(state)


def _events(steps: Steps, before: int) -> list[Event]:
    events = [
        Event(step, {f"episode_{name}": value for name, value in episode.numbers.items()})
        for step, episode in enumerate(steps.episodes, before + 1)
        if episode
    ]
    return events if steps.episodes[-1] else [*events, Event(before + len(steps), {})]


def _tell(listeners: Sequence[Callback], events: Sequence[Event]) -> None:
    for event in events:
        for listener in listeners:
            listener(event)


def _is_due(callback: Callback, step: int, finished: bool) -> bool:
    if not callback.every:
        return False
    return step % callback.every == 0 or (finished and callback.at_last_step)
