"""The state that a user holds for an agent with memory."""

from typing import Any

import numpy as np

from twinrl.backends.tensor import Array
from twinrl.errors import UsageError


class ActorState:
    """What an agent remembers of the episodes in some environments. `act` moves it on, in place."""

    def __init__(self, num_envs: int, width: int) -> None:
        if isinstance(num_envs, bool) or not isinstance(num_envs, int | np.integer) or num_envs < 1:
            raise UsageError(f"actor_state needs a number of environments, not {num_envs!r}")
        self._array: Array = np.zeros((num_envs, width), np.float32)

    @property
    def array(self) -> Array:
        """A row for each environment. An exported policy takes the same array as its `state`."""
        return self._array

    @array.setter
    def array(self, given: Any) -> None:
        array = np.array(given, np.float32)
        if array.shape != self._array.shape:
            raise UsageError(f"this state has shape {self._array.shape}, not {array.shape}")
        if not np.isfinite(array).all():
            raise UsageError("a state must hold only finite numbers")
        self._array = array

    def reset(self, where: Any = True) -> None:
        """Start new episodes: in all environments, or in those whose flag in `where` is true."""
        rows = np.asarray(where)
        # Numbers could mean either flags or environments.
        if rows.dtype != bool or rows.shape not in ((), (len(self.array),)):
            raise UsageError(
                f"reset takes True or False for each of {len(self.array)} environments, "
                f"not {where!r}"
            )
        self.array = np.where(rows.reshape(-1, 1), np.float32(0), self.array)

    def __repr__(self) -> str:
        return f"ActorState(num_envs={len(self.array)}, width={self.array.shape[1]})"
