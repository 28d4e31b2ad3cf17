"""Single steps in the order in which they were taken, for replay that needs what came next."""

from typing import Any, TypeVar

import numpy as np

from twinrl.backends import Spec
from twinrl.backends.state import State
from twinrl.backends.tensor import Array
from twinrl.common.core.steps import Steps
from twinrl.common.memory.columns import Columns

Whole = TypeVar("Whole", int, Array)

#: What every row has, beside its observation, its mask and its action.
ROW_FIELDS = {
    "reward": Spec(()),
    "first": Spec((), "bool"),
    "terminal": Spec((), "bool"),
    "is_step": Spec((), "bool"),
}


class Trajectories:
    """Each environment has a ring of rows, which it counts with a `time` of its own.

    A step's next observation is that of the following row, so an episode of n steps takes n + 1
    rows. The last of them, like the newest row of all, has only an observation: it is no step.
    """

    def __init__(self, columns: Columns, num_envs: int) -> None:
        self.columns = columns
        self.num_envs = num_envs
        #: The rows in one ring.
        self.length = columns.capacity // num_envs
        #: For each environment, the time of its newest row.
        self.newest = np.full(num_envs, -1)
        self._blank = {
            name: np.zeros(spec.resolve(), spec.dtype) for name, spec in columns.fields.items()
        }

    def index(self, env: Whole, time: Whole) -> Whole:
        return time % self.length * self.num_envs + env

    def locate(self, indices: Array) -> tuple[Array, Array]:
        """The environments and times of these rows."""
        places, envs = np.divmod(indices, self.num_envs)
        newest = self.newest[envs]
        return envs, newest - (newest - places) % self.length

    def oldest(self, envs: Array | int) -> Any:
        return np.maximum(self.newest[envs] - self.length + 1, 0)

    def add(self, steps: Steps, row: int, **values: Any) -> int:
        """Store one of `steps`, and return its time. `values` fill or replace its fields."""
        env = steps.env.item(row)
        newest = int(self.newest[env])
        first = steps.first.item(row) or newest < 0
        time = newest + 1 if first else newest
        step = {
            "obs": steps.obs[row],
            "mask": steps.mask[row],
            "action": steps.action[row],
            "reward": steps.reward[row],
            "first": first,
            "terminal": steps.terminal[row],
            "is_step": True,
            **{name: column[row] for name, column in steps.extras.items()},
        }
        reached = {"obs": steps.next_obs[row], "mask": steps.next_mask[row]}
        self.columns.put(self.index(env, time), self._blank | step | values)
        self.columns.put(self.index(env, time + 1), self._blank | reached)
        self.newest[env] = time + 1
        return time

    def gather(self, envs: Array, times: Array, length: int) -> dict[str, Array]:
        """The `length` rows from each of `times` on, as (batch, length, ...) arrays.

        The newest row is repeated in the place of those that have yet to come.
        """
        indices = self.indices(envs, times, length)
        rows = self.columns.gather(indices.ravel())
        return {name: x.reshape(*indices.shape, *x.shape[1:]) for name, x in rows.items()}

    def indices(self, envs: Array, times: Array, length: int) -> Array:
        times = np.minimum(times[:, None] + np.arange(length), self.newest[envs, None])
        return self.index(envs[:, None], times)

    def filled(self) -> slice | Array:
        """The rows that have been written."""
        counts = np.minimum(self.newest + 1, self.length)
        if counts.min() == counts.max():
            return slice(counts.sum())
        return np.flatnonzero(np.arange(counts.max())[:, None] < counts)

    def state(self) -> State:
        return {"newest": self.newest} | self.columns.state_of(self.filled())

    def load_state(self, state: State) -> None:
        self.newest = np.array(state["newest"])
        self.columns.load_rows(self.filled(), state)
