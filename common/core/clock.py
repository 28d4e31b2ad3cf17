"""How far a run has come."""

import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass
class Clock:
    #: Environment steps that the learner has been given.
    step: int = 0
    #: Time spent in training.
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
