"""`Envs` over a list of Gymnasium environments."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from twinrl.backends.state import State
from twinrl.backends.tensor import Array
from twinrl.common.core.steps import Episode, Steps
from twinrl.common.core.values import AtRow, require_finite
from twinrl.common.envs.simulators.normalizers import moments_in
from twinrl.common.envs.simulators.running_episode import RunningEpisode, look
from twinrl.common.envs.simulators.simulator import Outcome, Start


class LocalEnvs:
    """Steps only those that are asked for, so it can be saved in the middle of a round."""

    take_turns = True

    def __init__(
        self, running_episodes: Sequence[RunningEpisode], draw_seed: Callable[[], int]
    ) -> None:
        self.running_episodes = running_episodes
        #: Whoever made the environments sets it.
        self.close: Callable[[], None] = lambda: None
        self.pending: Array = np.zeros(0)
        self._draw_seed = draw_seed
        #: Seeds that were drawn for episodes which have not begun, because of a failure.
        self._seeds: list[int] = []
        #: The simulators are where their running episodes say.
        self._in_step = True
        self._count = len(running_episodes)
        self._numbers = np.arange(self._count)
        self._simulators = [running.simulator for running in running_episodes]
        first = running_episodes[0]
        self._observations, self._decode = first.observations, first.actions.decode

    def start(self) -> None:
        starts = self._reset(range(self._count))
        for running, start in zip(self.running_episodes, starts, strict=True):
            running.begin(start)
        self.pending, self._in_step = np.zeros(0), True
        self._obs, self._mask = look(self.running_episodes)

    def look(self) -> tuple[Array, Array]:
        return self._obs.copy(), self._mask.copy()

    def send(self, actions: Array) -> None:
        self.pending = actions

    def receive(self, limit: int) -> Steps:
        """All that can fail comes first, so that episodes record whole batches or nothing."""
        turn = self._count - len(self.pending)
        actions = self.pending[:limit]
        rows = slice(turn, turn + len(actions))
        decoded = self._decode(actions)
        self._in_step = False
        outcomes = self._each("step", range(turn, rows.stop), decoded)
        frames, next_mask, next_infos, rewards, terminal, last, _ = zip(*outcomes, strict=True)
        reward = np.array(rewards)
        if not math.isfinite(sum(rewards)):
            require_finite(reward, "a reward is")
        obs, next_obs = self._obs[rows], self._observations.stack(frames)
        if self._observations.frames > 1:
            next_obs = self._observations.with_frames(next_obs, obs)
        starts = self._reset_ended(turn, last) if any(last) else {}
        infos, first, episodes = self._record(rows, actions.tolist(), outcomes, starts)
        steps = Steps(
            env=self._numbers[rows],
            obs=obs,
            mask=self._mask[rows],
            action=actions,
            reward=reward,
            next_obs=next_obs,
            next_mask=np.array(next_mask),
            first=np.array(first, bool),
            terminal=np.array(terminal, bool),
            last=np.array(last, bool),
            infos=infos,
            next_infos=next_infos,
            episodes=episodes,
        )
        if len(actions) == self._count and not starts:
            self._obs, self._mask = next_obs, steps.next_mask
        else:
            self._move_on(steps, rows, starts)
        self.pending, self._in_step = self.pending[limit:], True
        return steps

    def _each(self, method: str, numbers: Sequence[int], arguments: Sequence[Any]) -> list[Any]:
        """Call a method of the numbered simulators, each with its own argument."""
        results: list[Any] = []
        try:
            for number, argument in zip(numbers, arguments, strict=True):
                results.append(getattr(self._simulators[number], method)(argument))
        except AtRow as error:
            error.row = len(results)
            raise
        return results

    def _reset(self, numbers: Sequence[int]) -> list[Start]:
        while len(self._seeds) < len(numbers):
            self._seeds.append(self._draw_seed())
        starts: list[Start] = self._each("reset", numbers, self._seeds[: len(numbers)])
        self._observations.stack([start.frame for start in starts])
        del self._seeds[: len(numbers)]
        return starts

    def _reset_ended(self, turn: int, last: Sequence[bool]) -> dict[int, Start]:
        """The next episode's start, by the number of each environment whose step was its last."""
        ended = list(itertools.compress(itertools.count(turn), last))
        try:
            return dict(zip(ended, self._reset(ended), strict=True))
        except AtRow as error:
            error.row, error.args = ended[error.row] - turn, (f"in the next reset, {error}",)
            raise

    def _record(
        self, rows: slice, actions: list[Any], outcomes: list[Outcome], starts: dict[int, Start]
    ) -> tuple[list[dict[str, Any]], list[bool], list[Episode | None]]:
        """Return the `infos`, `first` and `episodes` of these steps."""
        infos, first = [], []
        running_episodes = self.running_episodes[rows]
        for running, action, outcome in zip(running_episodes, actions, outcomes, strict=True):
            infos.append(running.info)
            first.append(not running.taken)
            running.record(action, outcome)
        episodes: list[Episode | None] = [None] * len(actions)
        for number, start in starts.items():
            episodes[number - rows.start] = self.running_episodes[number].episode()
            self.running_episodes[number].begin(start)
        return infos, first, episodes

    def _move_on(self, steps: Steps, rows: slice, restarted: Iterable[int]) -> None:
        """Bring what `look` shows up to date, in new arrays, since `steps` holds the old ones."""
        self._obs, self._mask = self._obs.copy(), self._mask.copy()
        self._obs[rows], self._mask[rows] = steps.next_obs, steps.next_mask
        for number in restarted:
            running = self.running_episodes[number]
            self._obs[number], self._mask[number] = running.obs, running.mask

    def state(self) -> State:
        players = [running.state(ask_simulator=self._in_step) for running in self.running_episodes]
        unused = {"seeds": list(self._seeds)} if self._seeds else {}
        return {"players": players, "chosen": self.pending} | unused

    def restore(self, state: State) -> str | None:
        pairs = zip(self.running_episodes, state["players"], strict=True)
        arrived, doubts = zip(*[running.restore(saved) for running, saved in pairs], strict=True)
        self._obs, self._mask = look(self.running_episodes)
        self._seeds, self._in_step = list(state.get("seeds", [])), True
        self.pending = state["chosen"] if all(arrived) else np.zeros(0)
        return next(filter(None, doubts), None)

    def set_attributes(self, values: Mapping[str, Any]) -> None:
        for running in self.running_episodes:
            running.set_attributes(dict(values))

    def moments(self) -> State:
        first = self.running_episodes[0]
        return moments_in(first.simulator.carried.state() if self._in_step else first.start.carried)

    def load_moments(self, moments: State) -> None:
        for simulator in self._simulators:
            simulator.carried.normalizers.load_moments(moments)
