"""The records of one call to `train`."""

from typing import Any

from twinrl.common.core.clock import Clock
from twinrl.common.core.protocols import Callback, Event


class History(list[dict[str, Any]]):
    """What `train` returns: a list of records, as in metrics.jsonl. pandas makes a table of it."""

    def __repr__(self) -> str:
        # A notebook shows what a cell's last call returns.
        return f"<History of {len(self):,} records>"


class Historian(Callback):
    def __init__(self, history: History, clock: Clock) -> None:
        self._history, self._clock = history, clock

    def __call__(self, event: Event) -> None:
        if event.metrics:
            time = round(self._clock.seconds, 3)
            self._history.append({"step": event.step, "time": time, **event.metrics})
