"""Experience replay: n-step transitions, drawn uniformly or by priority."""

from collections.abc import Iterable, Sequence

import numpy as np

from twinrl.backends import Spec
from twinrl.backends.state import State, Stateful
from twinrl.backends.tensor import Array
from twinrl.common.core.steps import Steps
from twinrl.common.memory.columns import Columns
from twinrl.common.memory.n_step import NStep, Record
from twinrl.common.memory.priorities import Priorities
from twinrl.common.memory.transforms import Symmetry, apply_symmetries


class Replay:
    """A step waits in `window` until its n-step return is known, and then enters `columns`."""

    def __init__(
        self,
        columns: Columns,
        window: NStep,
        priorities: Priorities | None,
        symmetries: Sequence[Symmetry],
        rng: np.random.Generator,
    ) -> None:
        self.columns = columns
        self._window = window
        self.priorities = priorities
        self._symmetries = symmetries
        self._rng = rng

    def __len__(self) -> int:
        return len(self.columns)

    def batch_specs(self, size: int) -> dict[str, Spec]:
        fields = {**self.columns.fields, "weight": Spec(())}
        return {name: spec.batched(size) for name, spec in fields.items()}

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
        """Return the indices of a batch, and the batch with its importance `weight`."""
        if self.priorities:
            indices, weights = self.priorities.sample(size, beta, self._rng)
        else:
            indices = self._rng.integers(len(self.columns), size=size)
            weights = np.ones(size, np.float32)
        batch = self.columns.gather(indices)
        apply_symmetries(batch, self._symmetries, self._rng)
        return indices, batch | {"weight": weights}

    def reprioritise(self, indices: Array, errors: Array | None) -> None:
        if self.priorities and errors is not None:
            self.priorities.update(indices, errors)

    def _parts(self) -> dict[str, Stateful]:
        parts: dict[str, Stateful] = {"replay": self.columns, "window": self._window}
        return parts | {"priorities": self.priorities} if self.priorities else parts

    def state(self) -> State:
        return {name: part.state() for name, part in self._parts().items()}

    def load_state(self, state: State) -> None:
        for name, part in self._parts().items():
            part.load_state(state[name])
