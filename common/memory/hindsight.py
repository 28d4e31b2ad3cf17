"""Hindsight experience replay (Andrychowicz et al., 2017): goals are replaced as they are drawn."""

from typing import NamedTuple

import numpy as np

from twinrl.backends import Spec
from twinrl.backends.state import State
from twinrl.backends.tensor import Array
from twinrl.common.core.goals import Goals, Judge
from twinrl.common.core.steps import Steps
from twinrl.common.memory.info_columns import InfoColumns
from twinrl.common.memory.priorities import Priorities
from twinrl.common.memory.replay import NStep
from twinrl.common.memory.trajectories import ROW_FIELDS, Trajectories

STRATEGIES = ("future", "final", "episode")
#: What its rows need, beside those of any trajectory.
HINDSIGHT_FIELDS = {
    **ROW_FIELDS,
    # The step ended its episode for a reason that no other goal would change, such as a fall.
    "fatal": Spec((), "bool"),
}


class Relabelling(NamedTuple):
    goals: Goals
    judge: Judge
    strategy: str
    #: How likely a sample is to get another goal.
    share: float


class HindsightReplay:
    """It gives the batches that `Replay` gives, but sums rewards only once their goal is known."""

    def __init__(
        self,
        steps: Trajectories,
        relabelling: Relabelling,
        returns: NStep,
        priorities: Priorities,
        rng: np.random.Generator,
    ) -> None:
        self.columns = steps.columns
        self._steps, self.priorities, self._rng = steps, priorities, rng
        self._goals, self._judge, self._strategy, self._share = relabelling
        self._returns = returns
        self._infos = InfoColumns(self.columns.capacity)
        #: For each step, the times of its episode's first and last rows. -1 is yet to come.
        self._begins = np.zeros(self.columns.capacity, np.int64)
        self._ends = np.zeros(self.columns.capacity, np.int64)
        self._count = 0

    def __len__(self) -> int:
        return self._count

    @property
    def specs(self) -> dict[str, Spec]:
        fields = {k: spec for k, spec in self.columns.fields.items() if k not in HINDSIGHT_FIELDS}
        fields |= {f"next_{name}": fields[name] for name in ("obs", "mask") if name in fields}
        return fields | dict.fromkeys(("reward", "discount", "weight"), Spec(()))

    def add(self, steps: Steps) -> None:
        for row, env in enumerate(steps.env.tolist()):
            time = self._steps.add(steps, row)
            index = self._steps.index(env, time)
            self._infos.put(index, steps.next_infos[row] if steps.next_infos else {})
            self._note_episode(env, time)
            self._compare_with_rules(steps, row, index)
            self._allow(index, self._steps.index(env, time + 1))

    def _note_episode(self, env: int, time: int) -> None:
        index, before = self._steps.index(env, time), self._steps.index(env, time - 1)
        self._ends[index] = -1
        if not self.columns.arrays["first"][index]:
            self._begins[index] = self._begins[before]
            return
        self._begins[index] = time
        if time > 0:
            last_step = self._steps.index(env, time - 2)
            begin = max(self._begins[last_step], self._steps.oldest(env))
            times = np.arange(begin, time - 1)
            self._ends[self._steps.index(np.array(env), times)] = time - 1

    def _compare_with_rules(self, steps: Steps, row: int, index: int) -> None:
        # An environment that moves its goal may show the new one at once, or a step later.
        desired = self._goals.desired(np.array([steps.next_obs[row], steps.obs[row]]))
        achieved = self._goals.achieved(steps.next_obs[[row, row]])
        info = self._infos.gather(np.array([index, index]))
        self._judge.check(achieved, desired, info, steps.reward[row])
        if steps.terminal[row]:
            by_its_goal = self._judge.terminals(achieved, desired, info).any()
            self.columns.arrays["fatal"][index] = not by_its_goal

    def _allow(self, step: int, after: int) -> None:
        """Let a step be drawn, but no longer the one whose row now holds its next observation."""
        self._count += 1 - self.priorities.holds(step) - self.priorities.holds(after)
        self.priorities.add(step)
        self.priorities.remove(after)

    def sample(self, size: int, beta: float) -> tuple[Array, dict[str, Array]]:
        indices, weights = self.priorities.sample(size, beta, self._rng)
        envs, times = self._steps.locate(indices)
        rows = self._steps.gather(envs, times, self._returns.n + 1)
        # A step counts until the episode's last row, after which another episode's may follow.
        counts = np.logical_and.accumulate(rows["is_step"][:, :-1], axis=1)
        chosen = np.flatnonzero(self._rng.random(size) < self._share)
        if len(chosen):
            goals = self._draw_goals(indices[chosen])
            self._goals.replace(rows["obs"], chosen, goals[:, None])
            self._judge_again(rows, counts, chosen, goals, indices)
        return indices, self._fold(rows) | {"weight": weights}

    def _draw_goals(self, indices: Array) -> Array:
        """Goals that steps of the same episodes reached. An unfinished one counts as it stands."""
        envs, times = self._steps.locate(indices)
        ends = np.where(self._ends[indices] < 0, self._steps.newest[envs], self._ends[indices])
        earliest = {
            "future": times + 1,
            "final": ends,
            "episode": np.maximum(self._begins[indices] + 1, self._steps.oldest(envs)),
        }[self._strategy]
        reached = self._steps.index(envs, self._rng.integers(earliest, ends + 1))
        return self._goals.achieved(self.columns.gather(reached)["obs"])

    def _judge_again(
        self, rows: dict[str, Array], counts: Array, chosen: Array, goals: Array, indices: Array
    ) -> None:
        """Change the rewards and the terminations of the `chosen` samples' steps."""
        which, offsets = np.nonzero(counts[chosen])
        samples = chosen[which]
        envs, times = self._steps.locate(indices[samples])
        info = self._infos.gather(self._steps.index(envs, times + offsets))
        achieved = self._goals.achieved(rows["obs"][samples, offsets + 1])
        rows["reward"][samples, offsets] = self._judge.rewards(achieved, goals[which], info)
        by_the_goal = self._judge.terminals(achieved, goals[which], info)
        rows["terminal"][samples, offsets] = rows["fatal"][samples, offsets] | by_the_goal

    def _fold(self, rows: dict[str, Array]) -> dict[str, Array]:
        """Sum each sample's rewards up to its first termination, or the end of its episode."""
        terminal, is_step = rows["terminal"][:, :-1], rows["is_step"]
        sums, taken = self._returns.fold(
            rows["reward"][:, :-1], terminal, terminal | ~is_step[:, 1:]
        )
        samples = np.arange(len(taken))
        batch = {name: x[:, 0].copy() for name, x in rows.items() if name not in HINDSIGHT_FIELDS}
        batch |= {f"next_{k}": rows[k][samples, taken] for k in ("obs", "mask") if k in rows}
        return batch | {name: x.astype(np.float32) for name, x in sums.items()}

    def reprioritise(self, indices: Array, errors: Array) -> None:
        self.priorities.update(indices, errors)

    def state(self) -> State:
        filled = self._steps.filled()
        return {
            "steps": self._steps.state(),
            "priorities": self.priorities.state(),
            "infos": self._infos.state_of(filled),
            "begins": self._begins[filled],
            "ends": self._ends[filled],
        }

    def load_state(self, state: State) -> None:
        self._steps.load_state(state["steps"])
        self.priorities.load_state(state["priorities"])
        filled = self._steps.filled()
        self._infos.load_rows(filled, state["infos"])
        self._begins[filled], self._ends[filled] = state["begins"], state["ends"]
        self._count = int(np.count_nonzero(self.columns.arrays["is_step"][filled]))
