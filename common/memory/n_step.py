"""Joins consecutive steps into n-step records before they are stored."""

from collections import defaultdict, deque
from collections.abc import Iterator
from itertools import islice
from typing import Any, TypeAlias

import numpy as np

from twinrl.backends.state import State
from twinrl.backends.tensor import Array
from twinrl.common.core.steps import Steps

Record: TypeAlias = dict[str, Any]
#: For no more rows than these, a loop is faster than NumPy.
_FEW = 8


class NStep:
    """Makes exactly one record for each step. Each environment has its own window.

    A record's `reward` is the discounted sum over up to n steps. Its `discount` multiplies the
    value of `next_obs`: gamma to the number of steps summed, or 0 after a terminal.
    """

    def __init__(self, n: int, gamma: float, clip_rewards: bool = False) -> None:
        self._n = n
        self._gamma = gamma
        self._clip_rewards = clip_rewards
        self._open: defaultdict[int, list[Record]] = defaultdict(list)

    def push(self, steps: Steps) -> Iterator[Record]:
        """Yield the records that these steps complete, row by row.

        Only a few rows come between two updates, and for so few a loop is faster than NumPy.
        """
        for row, env in enumerate(steps.env.tolist()):
            window = self._open[env]
            # Only an episode that could not be resumed leaves records open. It counts as truncated.
            while window and steps.first[row]:
                yield window.pop(0)
            window.append(_opened(steps, row, env))
            self._extend(window, steps, row)
            ended = steps.terminal[row] or steps.last[row]
            while window and (ended or len(window) >= self._n):
                yield window.pop(0)

    def is_long_run(self, steps: Steps) -> bool:
        """Whether they are many consecutive steps of one environment, which no round has."""
        if len(steps) <= max(self._n, _FEW) or steps.env[0] != steps.env[1]:
            return False
        return bool((steps.env == steps.env[0]).all())

    def push_run(self, steps: Steps) -> tuple[list[Record], dict[str, Array]]:
        """`push` for such a run: the records that were open, and then its own as columns."""
        env = steps.env.item(0)
        earlier = list(islice(self.push(steps[: self._n]), len(self._open[env])))
        self._open[env].clear()
        ends = steps.terminal | steps.last | np.append(steps.first[1:], False)
        ended = np.flatnonzero(ends).max(initial=-1) + 1
        whole = max(ended, len(steps) - self._n + 1)
        # The rest only open their records.
        deque(self.push(steps[whole:]), maxlen=0)
        return earlier, self._folded(steps, ends, whole)

    def _folded(self, steps: Steps, ends: Array, count: int) -> dict[str, Array]:
        rewards = steps.reward.clip(-1, 1) if self._clip_rewards else steps.reward
        gammas = np.where(steps.terminal, 0.0, self._gamma)
        latest = np.arange(count)
        reward, discount = 0.0 + rewards[:count], gammas[:count].copy()
        for _ in range(self._n - 1):
            going = np.flatnonzero(~ends[latest])
            latest[going] += 1
            reward[going] += discount[going] * rewards[latest[going]]
            discount[going] *= gammas[latest[going]]
        own = {"obs": steps.obs, "mask": steps.mask, "action": steps.action, **steps.extras}
        later = {"next_obs": steps.next_obs[latest], "next_mask": steps.next_mask[latest]}
        sums = {"reward": reward, "discount": discount}
        return {name: column[:count] for name, column in own.items()} | later | sums

    def _extend(self, window: list[Record], steps: Steps, row: int) -> None:
        reward = steps.reward.item(row)
        if self._clip_rewards:
            reward = clipped(reward)
        gamma = 0.0 if steps.terminal[row] else self._gamma
        next_obs, next_mask = steps.next_obs[row], steps.next_mask[row]
        for record in window:
            record["reward"] += record["discount"] * reward
            record["discount"] *= gamma
            record["next_obs"], record["next_mask"] = next_obs, next_mask

    def state(self) -> State:
        return {"open": [dict(record) for env in sorted(self._open) for record in self._open[env]]}

    def load_state(self, state: State) -> None:
        self._open.clear()
        for saved in state["open"]:
            # The first checkpoints had one environment, and did not name it.
            record = {"env": 0, **saved}
            self._open[record["env"]].append(record)


def clipped(reward: float) -> float:
    return max(-1.0, min(1.0, reward))


def _opened(steps: Steps, row: int, env: int) -> Record:
    start = {"obs": steps.obs[row], "mask": steps.mask[row], "action": steps.action[row]}
    extras = {name: column[row] for name, column in steps.extras.items()}
    return {**start, "env": env, **extras, "reward": 0.0, "discount": 1.0}
