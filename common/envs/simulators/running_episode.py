"""One environment, and the episode that it is in."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from twinrl.backends.state import State
from twinrl.backends.tensor import Array
from twinrl.common.core.actions import Actions
from twinrl.common.core.observations import Observations
from twinrl.common.core.steps import Episode
from twinrl.common.envs.simulators.episode_record import EpisodeRecord
from twinrl.common.envs.simulators.simulator import Outcome, Simulator, Start


class RunningEpisode(EpisodeRecord):
    """`obs`, `mask` and `info` are what its next action is chosen from."""

    simulator: Simulator
    obs: Array
    mask: Array
    info: dict[str, Any]
    start: Start

    def __init__(
        self,
        simulator: Simulator,
        observations: Observations,
        actions: Actions,
        snapshot: Sequence[str] = (),
    ) -> None:
        super().__init__(simulator)
        self.observations, self.actions = observations, actions
        #: The episode's score so far, and its rewards, which wrappers may have changed.
        self.score = self.paid = 0.0
        self._snapshot = snapshot

    def reset(self, seed: int) -> None:
        self.begin(self.simulator.reset(seed))

    def begin(self, start: Start) -> None:
        if self._changes:
            self._settle_changes()
        self.start, self.score, self.paid, self.taken = start, 0.0, 0.0, []
        self.obs = self.observations.with_frames(start.frame[None])[0]
        self.mask, self.info = start.mask, start.info

    def step(self, action: Any, decoded: Any) -> tuple[float, bool]:
        """Return the reward, and whether the episode has ended."""
        *_, reward, _, last, _ = outcome = self.simulator.step(decoded)
        self.record(action, outcome)
        return reward, last

    def record(self, action: Any, outcome: Outcome) -> None:
        frame, self.mask, self.info, reward, _, _, score = outcome
        if self.observations.frames > 1:
            frame = self.observations.with_frames(frame[None], self.obs[None])[0]
        self.obs = frame
        self.score += score
        self.paid += reward
        self.taken.append(action)

    def episode(self) -> Episode:
        shown = {key: self.info[key].tolist() for key in self._snapshot if key in self.info}
        return Episode(episode_numbers(self.info, self.score, len(self.taken)), shown)

    def _position(self) -> State:
        return {
            "seed": self.start.seed,
            "actions": np.array(self.taken, self.actions.spec.dtype),
            "obs": self.obs,
            "mask": self.mask,
            "score": self.paid,
        }

    def _replay(self, actions: Array) -> bool:
        if not len(actions):
            return True
        for action, decoded in zip(actions, self.actions.decode(actions), strict=True):
            if not self.actions.allows(self.mask, action) or self.step(action, decoded)[1]:
                return False
        return True

    def _is_at(self, state: State) -> bool:
        return all(np.array_equal(now, state[name]) for name, now in self._position().items())


def look(running_episodes: Sequence[RunningEpisode]) -> tuple[Array, Array]:
    """Their observations and their masks, as batches."""
    obs = running_episodes[0].observations.stack([running.obs for running in running_episodes])
    return obs, np.array([running.mask for running in running_episodes])


def episode_numbers(info: Mapping[str, Any], score: float, length: int) -> dict[str, float]:
    """An episode's return and length, its success, and the numbers in `info["statistics"]`."""
    offered = info.get("statistics")
    if not isinstance(offered, dict):
        offered = {}
    # The two names that goal environments have for it.
    success = info.get("is_success", info.get("success"))
    if isinstance(success, Real | np.bool_):
        offered = {"success": float(success)} | offered
    own = {k: float(x) for k, x in offered.items() if isinstance(x, Real) and math.isfinite(x)}
    return own | {"return": score, "length": length}
