"""The steps that an on-policy algorithm collects between two rounds of updates."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from twinrl.backends import Spec
from twinrl.backends.state import State
from twinrl.backends.tensor import Array
from twinrl.common.core.batches import MAX_BATCH, in_batches
from twinrl.common.core.steps import Steps
from twinrl.common.core.values import any_set
from twinrl.common.memory.columns import require_memory

#: Rounds wait until they have this many rows, since storing one row takes as long as many.
_ROWS_AT_ONCE = 64


class _End(NamedTuple):
    """What followed a row that no later row continues."""

    row: int
    next_obs: Array
    next_mask: Array


class Rollout:
    """Rows lie in the order in which they came.

    It has room for `length` steps of each environment. If some sit rounds out, as vector
    environments do to reset, it is full when another whole round would not fit.
    """

    def __init__(self, length: int, num_envs: int, fields: Mapping[str, Spec]) -> None:
        """`fields` are obs, mask, action, and any others of `Steps` or of their extras."""
        self.size, obs, mask = length * num_envs, fields["obs"], fields["mask"]
        flag = Spec((), "bool")
        self.specs = {**fields, "reward": Spec(()), "terminal": flag, "last": flag}
        each = sum(math.prod(s.resolve()) * np.dtype(s.dtype).itemsize for s in self.specs.values())
        require_memory("--rollout-steps", self.size, each)
        self._columns = {name: _zeros(self.size, spec) for name, spec in self.specs.items()}
        self._num_envs = num_envs
        self._rows, self._envs = np.arange(self.size), np.zeros(self.size, np.int64)
        #: What followed each environment's latest row.
        self._next_obs, self._next_mask = _zeros(num_envs, obs), _zeros(num_envs, mask)
        self.clear()

    def clear(self) -> None:
        #: How many more steps it takes to fill it, at most.
        self.room = self.size
        self._used = 0
        #: Rounds that have been added, but have yet to be stored. Only the first begins episodes.
        self._waiting: list[Steps] = []
        #: Each environment's latest row, which is negative until it has one.
        self._latest = np.full(self._num_envs, -1)
        #: The episodes that were cut short, as by a time limit.
        self._truncations: list[_End] = []
        #: In pieces: the rows that ended an episode, with the observations and masks after them.
        self._finals: list[list[Array]] = []

    @property
    def columns(self) -> dict[str, Array]:
        self._store_waiting()
        return {name: column[: self._used] for name, column in self._columns.items()}

    def batch(self) -> dict[str, Array]:
        """All its columns. `next_obs` and `next_mask` are put together if they are asked for."""
        return _LazyColumns(self.columns, self._following)

    def _following(self) -> dict[str, Array]:
        timeline = self.timeline()
        later = timeline.by_row(np.roll(timeline.by_time(self._rows[: self._used]), -1, axis=0))
        next_obs, next_mask = self._columns["obs"][later], self._columns["mask"][later]
        for rows, obs, mask in (*self._truncations, *self._latest_ends(), *self._finals):
            next_obs[rows], next_mask[rows] = obs, mask
        return {"next_obs": next_obs, "next_mask": next_mask}

    def refresh(self) -> None:
        """Called once it is full, and any normaliser has been fitted to it."""

    def add(self, steps: Steps) -> None:
        if any_set(steps.first):
            self._store_waiting()
        self._waiting.append(steps)
        self.room -= len(steps.env)
        if steps.ends_round and self.room < self._num_envs:
            self.room = 0
        if not self.room or self.size - self.room - self._used >= _ROWS_AT_ONCE:
            self._store_waiting()

    def _store_waiting(self) -> None:
        if not self._waiting:
            return
        waiting, self._waiting = self._waiting, []

        def joined(name: str) -> Array:
            is_extra = name in waiting[0].extras
            parts = [x.extras[name] if is_extra else getattr(x, name) for x in waiting]
            return np.concatenate(parts) if len(parts) > 1 else np.asarray(parts[0])

        for env in waiting[0].env[waiting[0].first].tolist():
            self._note_if_truncated(env)
        envs, next_obs, next_mask = map(joined, ("env", "next_obs", "next_mask"))
        rows = slice(self._used, self._used + len(envs))
        for name, column in self._columns.items():
            column[rows] = joined(name)
        self._envs[rows], self._used = envs, rows.stop
        np.maximum.at(self._latest, envs, self._rows[rows])
        own = np.flatnonzero(self._latest >= rows.start)
        latest = self._latest[own] - rows.start
        self._next_obs[own], self._next_mask[own] = next_obs[latest], next_mask[latest]
        if len(ended := self._columns["last"][rows].nonzero()[0]):
            self._finals.append([rows.start + ended, next_obs[ended], next_mask[ended]])

    def _note_if_truncated(self, env: int) -> None:
        """An episode that gives way to the next without a terminal was truncated."""
        row = self._latest[env]
        if row >= 0 and not self._columns["terminal"][row]:
            self._truncations.append(self._end_of(env))

    def _end_of(self, env: int) -> _End:
        row = self._latest.item(env)
        return _End(row, self._next_obs[env].copy(), self._next_mask[env].copy())

    def _latest_ends(self) -> list[_End]:
        return [self._end_of(env) for env, row in enumerate(self._latest) if row >= 0]

    def apply(self, function: Callable[..., Array], *names: str, **more: Array) -> Array:
        """Call a compiled function on every row of the named columns, and of any `more`."""
        columns = self._policy_columns()
        inputs = {name: columns[name] for name in names} | more
        return in_batches(function, inputs, min(self.size, MAX_BATCH))

    def _policy_columns(self) -> dict[str, Array]:
        return self.columns

    def _policy_input_after(self, rows: Array, next_obs: Array) -> Array:
        return next_obs

    def values(self, value: Callable[..., Array]) -> tuple[Array, Array, Array]:
        """Return `value(obs=, mask=)` before and after each row, and whether a row continues it."""
        values, timeline = self.apply(value, "obs", "mask"), self.timeline()
        next_values = timeline.by_row(np.roll(timeline.by_time(values), -1, axis=0))
        ends = [*self._truncations, *self._latest_ends()]
        rows, obs, masks = map(np.array, zip(*ends, strict=True))
        obs = self._policy_input_after(rows, obs)
        next_values[rows] = in_batches(value, {"obs": obs, "mask": masks}, self._num_envs)
        continued = np.ones(self._used, bool)
        continued[rows] = False
        return values, next_values, continued

    def timeline(self) -> "Timeline":
        self._store_waiting()
        return Timeline(self._envs[: self._used], self._num_envs)

    def state(self) -> State:
        self._store_waiting()
        envs = self._envs[: self._used]
        in_turn = np.array_equal(envs, self._rows[: self._used] % self._num_envs)
        finals = [np.concatenate(pieces) for pieces in zip(*self._finals, strict=True)]
        return {
            "columns": self.columns,
            "ends": [list(end) for end in self._truncations],
            "latest": [list(end) for end in self._latest_ends()],
            **({} if in_turn else {"envs": envs}),
            **({"finals": finals} if finals else {}),
        }

    def load_state(self, state: State) -> None:
        self.clear()
        self._used = used = len(state["columns"]["obs"])
        self.room = self.size - used
        for name, column in self._columns.items():
            column[:used] = state["columns"][name]
        self._envs[:used] = state.get("envs", self._rows[:used] % self._num_envs)
        self._truncations = [_End(*end) for end in state["ends"]]
        self._finals = [state["finals"]] if "finals" in state else []
        for row, next_obs, next_mask in state["latest"]:
            env = self._envs[row]
            self._latest[env], self._next_obs[env], self._next_mask[env] = row, next_obs, next_mask


class _LazyColumns(dict[str, Array]):
    def __init__(
        self, columns: Mapping[str, Array], following: Callable[[], dict[str, Array]]
    ) -> None:
        super().__init__(columns)
        self._following = following

    def __missing__(self, name: str) -> Array:
        if name not in ("next_obs", "next_mask"):
            raise KeyError(name)
        self[name] = self._following()[name]
        return self[name]


class Timeline:
    """Arranges rows as (time, environments). One that has fewer steps is padded at its end."""

    def __init__(self, envs: Array, num_envs: int) -> None:
        counts, order = np.bincount(envs, minlength=num_envs), envs.argsort(kind="stable")
        times = np.empty_like(envs)
        times[order] = np.arange(len(envs)) - np.repeat(counts.cumsum() - counts, counts)
        self._places, self._shape = times * num_envs + envs, (counts.max(), num_envs)

    def by_time(self, column: Array, padding: float = 0) -> Array:
        table = np.full(self._shape, padding, column.dtype)
        table.reshape(-1)[self._places] = column
        return table

    def by_row(self, table: Array) -> Array:
        column: Array = table.take(self._places)
        return column


def shuffled_batches(
    columns: Mapping[str, Array], batch_size: int, rng: np.random.Generator
) -> Iterator[dict[str, Array]]:
    """One pass over the rows. Shapes are static, so a short last batch is filled from the first."""
    size = len(columns["obs"])
    if batch_size == size:
        yield dict(columns)
        return
    for rows in np.resize(rng.permutation(size), (-(-size // batch_size), batch_size)):
        yield {name: column.take(rows, axis=0) for name, column in columns.items()}


def _zeros(rows: int, spec: Spec) -> Array:
    return np.zeros((rows, *spec.resolve()), spec.dtype)
