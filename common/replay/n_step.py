"""Joins consecutive steps into n-step records before they are stored."""

from collections.abc import Iterator
from typing import Any

from twinrl.backends.state import State
from twinrl.common.envs.player import Transition


class NStep:
    """Makes exactly one record for each step of one environment.

    A record's `reward` is the discounted sum over up to n steps. Its `discount` multiplies the
    value of `next_obs`: gamma to the number of steps summed, or 0 after a terminal.
    """

    def __init__(self, n: int, gamma: float) -> None:
        self._n = n
        self._gamma = gamma
        self._open: list[dict[str, Any]] = []

    def push(self, step: Transition, **extras: Any) -> Iterator[dict[str, Any]]:
        """Yield the records that this step completes."""
        # Only an episode that could not be resumed leaves records open. It counts as truncated.
        while step.first and self._open:
            yield self._open.pop(0)
        start = {"obs": step.obs, "mask": step.mask, "action": step.action, **extras}
        self._open.append(start | {"reward": 0.0, "discount": 1.0})
        for record in self._open:
            record["reward"] += record["discount"] * step.reward
            record["discount"] *= 0.0 if step.terminal else self._gamma
            record["next_obs"], record["next_mask"] = step.next_obs, step.next_mask
        while len(self._open) >= (1 if step.terminal or step.last else self._n):
            yield self._open.pop(0)

    def state(self) -> State:
        return {"open": [dict(record) for record in self._open]}

    def load_state(self, state: State) -> None:
        self._open = [dict(record) for record in state["open"]]
