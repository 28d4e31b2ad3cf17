"""Replay of whole sequences, each with the recurrent state that its first step was taken in."""

from typing import NamedTuple

import numpy as np

from twinrl.backends import Spec
from twinrl.backends.state import State
from twinrl.backends.tensor import Array
from twinrl.common.core.steps import Steps
from twinrl.common.memory.priorities import Priorities
from twinrl.common.memory.trajectories import Trajectories


class SequenceShape(NamedTuple):
    """A sequence's rows: some to warm the state up, those to learn from, and n to look ahead."""

    burn_in: int
    learnt: int
    n_step: int

    @property
    def rows(self) -> int:
        return self.burn_in + self.learnt + self.n_step

    def ring(self, rows: int) -> int:
        """The longest ring, of at most `rows`, in which sequences begin at fixed places."""
        return rows - rows % self.learnt

    @property
    def least_ring(self) -> int:
        """With fewer rows, there would be moments without any whole sequence."""
        return self.ring(self.rows + 2 * self.learnt)


class Sequences:
    """Each environment's rows are cut up so that every step is learnt from in exactly one sequence.

    A sequence runs on from one episode into the next, so short episodes leave no room unused.
    """

    def __init__(
        self,
        steps: Trajectories,
        window: SequenceShape,
        state_width: int,
        priority_exponent: float,
        rng: np.random.Generator,
    ) -> None:
        self.columns = steps.columns
        self._steps, self._window, self._rng = steps, window, rng
        count = steps.length // window.learnt * steps.num_envs
        self._states = np.zeros((count, state_width), np.float32)
        self.priorities = Priorities(count, priority_exponent)

    def __len__(self) -> int:
        """The whole sequences that it holds."""
        stride, envs = self._window.learnt, np.arange(self._steps.num_envs)
        first = -(-self._steps.oldest(envs) // stride)
        last = (self._steps.newest + 1 - self._window.rows) // stride
        return int(np.maximum(last + 1 - first, 0).sum())

    @property
    def specs(self) -> dict[str, Spec]:
        fields = {k: spec.batched(self._window.rows) for k, spec in self.columns.fields.items()}
        return fields | {"state": Spec(self._states.shape[1:]), "weight": Spec(())}

    def add(self, steps: Steps) -> None:
        stride = self._window.learnt
        for row, env in enumerate(steps.env.tolist()):
            earlier = self._steps.newest.item(env)
            time = self._steps.add(steps, row)
            if time % stride == 0:
                self._states[self._number(env, time)] = steps.extras["state"][row]
            for new in range(earlier + 1, time + 2):
                if new % stride == 0:
                    # The sequence that began at this place has lost its first row.
                    self.priorities.remove(self._number(env, new))
                start = new + 1 - self._window.rows
                if start >= 0 and start % stride == 0:
                    self.priorities.add(self._number(env, start))

    def _number(self, env: int, start: int) -> int:
        return start % self._steps.length // self._window.learnt * self._steps.num_envs + env

    def sample(self, size: int, beta: float) -> tuple[Array, dict[str, Array]]:
        """Return the numbers of some sequences, and their (batch, rows, ...) arrays."""
        numbers, weights = self.priorities.sample(size, beta, self._rng)
        places, envs = np.divmod(numbers, self._steps.num_envs)
        envs, starts = self._steps.locate(self._steps.index(envs, places * self._window.learnt))
        batch = self._steps.gather(envs, starts, self._window.rows)
        return numbers, batch | {"state": self._states[numbers], "weight": weights}

    def reprioritise(self, numbers: Array, errors: Array) -> None:
        self.priorities.update(numbers, errors)

    def state(self) -> State:
        begun = (self._steps.newest.max() // self._window.learnt + 1) * self._steps.num_envs
        return {
            "steps": self._steps.state(),
            "states": self._states[:begun],
            "priorities": self.priorities.state(),
        }

    def load_state(self, state: State) -> None:
        self._steps.load_state(state["steps"])
        self._states[: len(state["states"])] = state["states"]
        self.priorities.load_state(state["priorities"])
