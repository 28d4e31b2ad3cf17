"""The rollout of a recurrent policy, which learns from sequences of steps."""

from collections.abc import Iterator, Mapping

import numpy as np

from twinrl.backends import Spec
from twinrl.backends.tensor import Array
from twinrl.common.memory.rollout import Rollout, shuffled_batches
from twinrl.common.nets.recurrence import Recurrence


class RecurrentRollout(Rollout):
    """Functions of its rows are given the recurrence's output as their `obs`.

    So `refresh` must come between the last `add` and any of them.
    """

    def __init__(
        self, length: int, num_envs: int, fields: Mapping[str, Spec], recurrent: Recurrence
    ) -> None:
        more = {"first": Spec((), "bool"), "state": Spec((recurrent.width,))}
        super().__init__(length, num_envs, {**fields, **more})
        self._recurrent = recurrent

    def refresh(self) -> None:
        """Go through each environment's steps again, from the state before its earliest.

        The moments of the observations may have changed since the policy acted.
        """
        columns, timeline = self.columns, self.timeline()
        # Where an environment has no more steps, row 0 stands in, and its results are dropped.
        table = timeline.by_time(self._rows[: self._used])
        state, steps = columns["state"][table[0]], []
        for rows in table:
            before = np.where(columns["first"][rows, None], 0, state)
            outputs, state = self._recurrent.step(columns["obs"][rows], before)
            steps.append((before, outputs, state))
        places = timeline.by_row(np.arange(table.size))
        columns["state"][:], self._outputs, self._states_after = (
            np.concatenate(each)[places] for each in zip(*steps, strict=True)
        )

    def _policy_columns(self) -> dict[str, Array]:
        return self.columns | {"obs": self._outputs}

    def _policy_input_after(self, rows: Array, next_obs: Array) -> Array:
        """An episode's last observation is seen with that episode's state, not the next one's."""
        return self._recurrent.step(next_obs, self._states_after[rows])[0]

    def sequence_batches(
        self, columns: Mapping[str, Array], count: int, length: int, rng: np.random.Generator
    ) -> Iterator[dict[str, Array]]:
        """One pass, in batches that hold `count` sequences of `length` rows, one after another.

        The environments' steps are laid end to end and cut up, so there is no padding. A row that
        does not follow from the one before it is a "restart", and begins from its own "state".
        """
        restart = self.columns["first"].copy()
        envs = self._envs[: len(restart)]
        order = envs.argsort(kind="stable")
        restart[np.unique(envs, return_index=True)[1]] = True
        columns = {**columns, "state": self.columns["state"], "restart": restart}
        # A short last sequence is filled from the first, as a short batch is.
        sequences = np.resize(order, (max(-(-len(order) // length), count), length))
        for batch in shuffled_batches({"obs": sequences}, count, rng):
            yield {name: x.take(batch["obs"].reshape(-1), axis=0) for name, x in columns.items()}
