"""How far a run has come, and the schedules that follow it."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from twinrl.errors import UsageError


@dataclass
class Clock:
    """How far a run has come.

    Attributes:
        step: The environment steps that the learner has been given.
        updates: The batches that it has learnt from.
        episodes: The training episodes that have ended.
        seconds: The time spent in training.
    """

    step: int = 0
    updates: int = 0
    episodes: int = 0
    seconds: float = 0.0


class Alarm:
    """Something that is done by the wall clock, as soon as its owner looks after `seconds`."""

    def __init__(self, seconds: float, ring: Callable[[], None]) -> None:
        self.seconds, self._ring = seconds, ring
        self.restart()

    def restart(self) -> None:
        self._due = time.perf_counter() + self.seconds

    def ring_if_due(self) -> None:
        if time.perf_counter() >= self._due:
            self._ring()
            self.restart()


def steps_until(interval: int, step: int) -> int:
    """From `step` to the next multiple of `interval` after it."""
    return interval - step % interval


def linear(start: float, end: float, duration: int, count: int) -> float:
    """From `start` at a count of 0 to `end` at `duration`, and `end` from then on."""
    return end if count >= duration else start + (end - start) * count / duration


@dataclass
class LearningRate:
    """It falls linearly, until a callback fixes it."""

    initial: float
    final_scale: float
    duration: int
    fixed: float | None = None
    #: Whether the fall is stretched over a longer run that has yet to start.
    stretches: bool = False

    def at(self, step: int) -> float:
        if self.fixed is not None:
            return self.fixed
        return linear(self.initial, self.initial * self.final_scale, self.duration, step)

    def require_learning(self, final_step: int) -> None:
        """A rate of 0 that a callback has set is meant."""
        if self.fixed is None and self.final_scale == 0 and final_step > self.duration:
            raise UsageError(
                f"the learning rate is 0 from step {self.duration:,} on, so nothing would be "
                f"learnt between there and step {final_step:,}; raise --lr-duration"
            )
