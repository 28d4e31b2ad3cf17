"""Experience replay: n-step transitions, drawn uniformly or by priority."""

import functools
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from twinrl.backends import Spec
from twinrl.backends.state import State, Stateful
from twinrl.backends.tensor import Array
from twinrl.common.core.steps import Steps
from twinrl.common.memory.columns import Columns
from twinrl.common.memory.priorities import Priorities

Record: TypeAlias = dict[str, Any]
#: For no more rows than these, a loop is faster than NumPy.
_FEW = 8


class Memory(Stateful, Protocol):
    """What a `ReplayLearner` draws from. Its length is the number of samples that it holds."""

    columns: Columns

    @property
    def specs(self) -> dict[str, Spec]:
        """Those of one sample of a batch."""

    @property
    def priorities(self) -> Priorities | None: ...

    def __len__(self) -> int: ...

    def add(self, steps: Steps) -> None: ...

    def sample(self, size: int, beta: float) -> tuple[Array, dict[str, Array]]:
        """Return the indices of a batch, and the batch with its importance `weight`."""

    def reprioritise(self, indices: Array, errors: Array) -> None: ...


class NStep:
    """Makes exactly one record for each step. Each environment has its own window.

    A record's `reward` is the discounted sum over up to n steps. Its `discount` multiplies the
    value of `next_obs`: gamma to the number of steps summed, or 0 after a terminal.
    """

    def __init__(self, n: int, gamma: float, clip_rewards: bool = False) -> None:
        self.n = n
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
            while window and steps.first.item(row):
                yield window.pop(0)
            opened = {
                "obs": steps.obs[row],
                "mask": steps.mask[row],
                "action": steps.action[row],
                "env": env,
            }
            for name, column in steps.extras.items():
                opened[name] = column[row]
            opened["reward"], opened["discount"] = 0.0, 1.0
            window.append(opened)
            reward, terminal = steps.reward.item(row), steps.terminal.item(row)
            if self._clip_rewards:
                reward = max(-1.0, min(1.0, reward))
            _extend(window, reward, 0.0 if terminal else self._gamma)
            next_obs, next_mask = steps.next_obs[row], steps.next_mask[row]
            for record in window:
                record["next_obs"], record["next_mask"] = next_obs, next_mask
            ended = terminal or steps.last.item(row)
            while window and (ended or len(window) >= self.n):
                yield window.pop(0)

    def is_long_run(self, steps: Steps) -> bool:
        """Whether they are many consecutive steps of one environment, which no round has."""
        if len(steps.env) <= max(self.n, _FEW) or steps.env[0] != steps.env[1]:
            return False
        return bool((steps.env == steps.env[0]).all())

    def push_run(self, steps: Steps) -> tuple[list[Record], dict[str, Array]]:
        """`push` for such a run: the records that were open, and then its own as columns."""
        env = steps.env.item(0)
        earlier = list(islice(self.push(steps[: self.n]), len(self._open[env])))
        self._open[env].clear()
        ends = steps.terminal | steps.last | np.append(steps.first[1:], False)
        ended = np.flatnonzero(ends).max(initial=-1) + 1
        whole = max(ended, len(steps) - self.n + 1)
        # The rest only open their records.
        deque(self.push(steps[whole:]), maxlen=0)
        return earlier, self._folded(steps, ends, whole)

    def _folded(self, steps: Steps, ends: Array, count: int) -> dict[str, Array]:
        windows = [
            sliding_window_view(np.pad(column, (0, self.n - 1)), self.n)[:count]
            for column in (steps.reward, steps.terminal, ends)
        ]
        sums, taken = self.fold(*windows)
        latest = np.arange(count) + taken - 1
        own = {"obs": steps.obs, "mask": steps.mask, "action": steps.action, **steps.extras}
        later = {"next_obs": steps.next_obs[latest], "next_mask": steps.next_mask[latest]}
        return {name: column[:count] for name, column in own.items()} | later | sums

    def fold(self, rewards: Array, terminal: Array, ends: Array) -> tuple[Record, Array]:
        """Sum and count (samples, n) tables of steps, each row up to its first that `ends`."""
        sums = {"reward": np.zeros(len(ends)), "discount": np.ones(len(ends))}
        going, taken = np.ones(len(ends), bool), np.zeros(len(ends), np.int64)
        for t in range(self.n):
            reward = rewards[:, t].clip(-1, 1) if self._clip_rewards else rewards[:, t]
            gamma = np.where(terminal[:, t], 0.0, self._gamma)
            _extend([sums], np.where(going, reward, 0), np.where(going, gamma, 1))
            taken += going
            going &= ~ends[:, t]
        return sums, taken

    def state(self) -> State:
        return {"open": [dict(record) for env in sorted(self._open) for record in self._open[env]]}

    def load_state(self, state: State) -> None:
        self._open.clear()
        for record in state["open"]:
            self._open[record["env"]].append(dict(record))


def _extend(records: list[Record], reward: Any, gamma: Any) -> None:
    """Add one more step to n-step returns. It takes numbers, or arrays with one for each sample."""
    for record in records:
        record["reward"] += record["discount"] * reward
        record["discount"] *= gamma


@functools.cache
def _ones(size: int) -> Array:
    return np.ones(size, np.float32)


class Replay:
    """A step waits in `window` until its n-step return is known, and then enters `columns`."""

    def __init__(
        self,
        columns: Columns,
        window: NStep,
        priorities: Priorities | None,
        rng: np.random.Generator,
    ) -> None:
        self.columns = columns
        self._window = window
        self.priorities = priorities
        self._rng = rng

    def __len__(self) -> int:
        return len(self.columns)

    @property
    def specs(self) -> dict[str, Spec]:
        return {**self.columns.fields, "weight": Spec(())}

    def add(self, steps: Steps) -> None:
        if self._window.is_long_run(steps):
            self._add_run(steps)
        else:
            self._add_each(self._window.push(steps))

    def _add_each(self, records: Iterable[Record]) -> None:
        for record in records:
            index = self.columns.add(record)
            if self.priorities:
                self.priorities.add(index)

    def _add_run(self, steps: Steps) -> None:
        """The same in bulk, for a dataset's steps."""
        earlier, columns = self._window.push_run(steps)
        self._add_each(earlier)
        indices = self.columns.extend(columns)
        if self.priorities:
            self.priorities.add(indices)

    def sample(self, size: int, beta: float) -> tuple[Array, dict[str, Array]]:
        if self.priorities:
            indices, weights = self.priorities.sample(size, beta, self._rng)
        else:
            indices = self._rng.integers(len(self.columns), size=size)
            weights = _ones(size).copy()
        batch = self.columns.gather(indices)
        batch["weight"] = weights
        return indices, batch

    def reprioritise(self, indices: Array, errors: Array) -> None:
        if self.priorities:
            self.priorities.update(indices, errors)

    def _parts(self) -> dict[str, Stateful]:
        parts: dict[str, Stateful] = {"replay": self.columns, "window": self._window}
        return parts | {"priorities": self.priorities} if self.priorities else parts

    def state(self) -> State:
        return {name: part.state() for name, part in self._parts().items()}

    def load_state(self, state: State) -> None:
        for name, part in self._parts().items():
            part.load_state(state[name])
