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
from twinrl.common.envs.simulators.simulator import Outcome, Simulator, Start

_RESTARTED = (
    "the episode in progress starts again, since the same seed and actions did not lead to the "
    "same observation"
)


class RunningEpisode:
    """`obs`, `mask` and `info` are what its next action is chosen from.

    What the environment carried into an episode, the seed and the actions lead back to any moment
    of it. It keeps them, so a run can be saved even after its simulator has failed.
    """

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
        self.simulator = simulator
        self.observations, self.actions = observations, actions
        #: The episode's score so far, and its rewards, which wrappers may have changed.
        self.score = self.paid = 0.0
        self.taken: list[Any] = []
        self._snapshot = snapshot
        #: The attributes that had been set from outside when the episode began.
        self._attributes: State = {}
        #: Those that have been set since, each time with the number of steps taken by then.
        self._changes: list[tuple[int, State]] = []

    def reset(self, seed: int) -> None:
        self.begin(self.simulator.reset(seed))

    def begin(self, start: Start) -> None:
        self.start, self.score, self.paid, self.taken = start, 0.0, 0.0, []
        self.obs = self.observations.with_frames(start.frame[None])[0]
        self.mask, self.info = start.mask, start.info
        while self._changes:
            self._attributes = self._attributes | self._changes.pop(0)[1]

    def set_attributes(self, values: State) -> None:
        self.simulator.attributes.set(values)
        self._changes.append((len(self.taken), values))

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

    def state(self, ask_simulator: bool = True) -> State:
        optional = {"carried": self.start.carried, **self._attribute_state()}
        if ask_simulator:
            carried = self.simulator.carried
            optional |= {"now": carried.state(), "checksums": carried.checksums()}
        return self._position() | {name: value for name, value in optional.items() if value}

    def _attribute_state(self) -> State:
        both = {"attributes": self._attributes, "changes": list(self._changes)}
        return {name: value for name, value in both.items() if value}

    def _position(self) -> State:
        return {
            "seed": self.start.seed,
            "actions": np.array(self.taken, self.actions.spec.dtype),
            "obs": self.obs,
            "mask": self.mask,
            "score": self.paid,
        }

    def restore(self, state: State) -> tuple[bool, str | None]:
        """Return to the saved moment, or else start its episode again.

        Return whether it arrived, and any reason why it may not be as it was.
        """
        carried = state.get("carried", {})
        self._restart(state)
        arrived = self._replay_with_changes(state) and self._is_at(state)
        # Something other than its steps may have changed it since the episode began.
        self.simulator.carried.load_state(state.get("now", {}))
        if not arrived:
            self.reset(state["seed"])
            return False, _RESTARTED
        return True, self.simulator.carried.doubt(carried, state.get("checksums", {}))

    def _restart(self, state: State) -> None:
        """Go back to the beginning of the saved episode."""
        self._attributes, self._changes = state.get("attributes", {}), []
        if self._attributes:
            # They may not exist before a first reset.
            self.simulator.reset(state["seed"])
        self.simulator.attributes.return_to(self._attributes)
        self.simulator.carried.load_state(state.get("carried", {}))
        self.reset(state["seed"])

    def _replay_with_changes(self, state: State) -> bool:
        arrived, actions = True, state["actions"]
        for taken, values in state.get("changes", []):
            arrived = arrived and self._replay(actions[len(self.taken) : taken])
            self.set_attributes(values)
        return arrived and self._replay(actions[len(self.taken) :])

    def _replay(self, actions: Array) -> bool:
        """Take the actions again. Return False if one is illegal now, or ends the episode."""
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
