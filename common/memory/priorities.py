"""Proportional prioritised replay (Schaul et al., 2016)."""

import numpy as np

from twinrl.backends.state import State
from twinrl.backends.tensor import Array
from twinrl.common.memory.sum_tree import SumTree
from twinrl.errors import NonFiniteError

#: Keeps a transition with no error from never being seen again.
LEAST_ERROR = 1e-6


class Priorities:
    """Entry i is drawn in proportion to `error[i] ** alpha`."""

    def __init__(self, capacity: int, alpha: float) -> None:
        self._tree = SumTree(capacity)
        self._alpha = alpha
        self._highest = 1.0

    def add(self, index: int | Array) -> None:
        self._tree.set(index, self._highest)

    def lower_highest(self) -> None:
        """New entries get the highest priority that is held now, and not the highest ever."""
        self._highest = float(self._tree.leaves.max())

    def remove(self, index: int) -> None:
        """It is not drawn until it is added again."""
        self._tree.set(index, 0)

    def holds(self, index: int) -> bool:
        return bool(self._tree.leaves[index])

    def update(self, indices: Array, errors: Array) -> None:
        if not np.isfinite(errors).all():
            raise NonFiniteError(f"a replay priority is {errors[~np.isfinite(errors)][0]}")
        priorities = np.maximum(errors, LEAST_ERROR, dtype=np.float64) ** self._alpha
        self._tree.set(indices, priorities)
        self._highest = max(self._highest, float(priorities.max()))

    def sample(self, size: int, beta: float, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draw one index from each of `size` equal shares of the mass, with importance weights."""
        indices = self._tree.find((np.arange(size) + rng.random(size)) * (self._tree.total / size))
        return indices, self.weights(indices, beta)

    def weights(self, indices: Array, beta: float) -> Array:
        """Scaled so that the largest in the batch is 1."""
        priorities = self._tree.leaves[indices]
        weights: Array = (priorities.min() / priorities) ** beta
        return weights.astype(np.float32)

    def state(self) -> State:
        used = np.flatnonzero(self._tree.leaves).max(initial=-1) + 1
        return {"highest": self._highest, "leaves": self._tree.leaves[:used]}

    def load_state(self, state: State) -> None:
        self._highest = state["highest"]
        self._tree.fill(state["leaves"])
