"""One Gymnasium environment, with all that is done in the process where it lives."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from twinrl.backends.state import State
from twinrl.backends.tensor import Array
from twinrl.common.core import masks
from twinrl.common.core.actions import Actions
from twinrl.common.core.observations import Observations
from twinrl.common.envs.simulators.attributes import Attributes
from twinrl.common.envs.simulators.carried import Carried
from twinrl.common.envs.simulators.chance import ChanceWatch
from twinrl.common.envs.simulators.mask_sources import find_getter
from twinrl.common.envs.simulators.outputs import (
    checked_call,
    explain,
    kept,
    read_ends,
    read_rewards,
    require_outputs,
)
from twinrl.common.envs.simulators.scoring import Scoring

_FLAGS = (bool, np.bool_)
_NUMBERS = (int, np.floating, np.integer)

#: A frame, its mask and its info; `reward`, `terminal` and `last` as `Steps` has them; the score.
Outcome = tuple[Array, Array, dict[str, Any], float, bool, bool, float]


class Start(NamedTuple):
    """The beginning of an episode."""

    seed: int
    #: What the environment carried into it.
    carried: State
    frame: Array
    mask: Array
    info: dict[str, Any]


class Simulator:
    """Its outputs are checked and encoded, but for finiteness, which is checked in batches."""

    def __init__(
        self, env: Any, observations: Observations, actions: Actions, watch: ChanceWatch | None
    ) -> None:
        self.env = env
        self._observations, self._actions, self._watch = observations, actions, watch
        self._carried, self._attributes = Carried(env), Attributes(env)
        self._mask_key = masks.key_in_observations(observations.space, actions.space)
        self._get_mask: Callable[[], Any] | None = None
        self._is_new = True
        self._scoring = Scoring(env) or None
        self._reset, self._step = env.reset, env.step
        if watch:
            self._reset, self._step = (watch.watching(x, env) for x in (env.reset, env.step))

    def reset(self, seed: int) -> Start:
        carried = self._carried.state_before_reset(seed)
        obs, info = checked_call(self._reset, "reset", seed=seed)
        if self._watch:
            self._watch.inspect(self.env)
        if self._is_new and self._actions.choices:
            # Only now, since a mask may be an attribute that `reset` makes.
            self._get_mask = find_getter(self.env)
        self._is_new = False
        if self._scoring is not None:
            self._scoring.take(0.0)
        frame, mask = self._observations.encode(obs), self._mask(obs, info)
        return Start(seed, carried, frame, mask, kept(info))

    def step(self, action: Any) -> Outcome:
        try:
            result = self._step(action)
        except (TypeError, ValueError) as error:
            explain("step", error)
            raise
        # The usual types take the short ways, so that checking costs next to nothing.
        if type(result) is not tuple or len(result) != 5 or type(result[4]) is not dict:
            require_outputs("step", result)
        obs, reward, terminated, truncated, info = result
        if type(reward) is not float:
            reward = float(reward if isinstance(reward, _NUMBERS) else read_rewards(reward))
        if type(terminated) not in _FLAGS or type(truncated) not in _FLAGS:
            terminated = read_ends("terminated", terminated).item()
            truncated = read_ends("truncated", truncated).item()
        frame, last = self._observations.encode(obs), terminated or truncated
        mask = self._last_mask(obs, info, terminated) if last else self._mask(obs, info)
        score = reward if self._scoring is None else float(self._scoring.take(reward))
        return frame, mask, kept(info) if info else {}, reward, terminated, last, score

    def _mask(self, obs: Any, info: dict[str, Any], ask: bool = True) -> Array:
        getter = self._get_mask if ask else None
        return self._actions.legal(masks.offered(obs, info, self._mask_key, getter))

    def _last_mask(self, obs: Any, info: dict[str, Any], terminated: bool) -> Array:
        """Other libraries never ask for it, so a method may look past the end of its data."""
        try:
            return self._mask(obs, info, ask=not terminated)
        except LookupError:
            return self._actions.all_legal

    def state(self) -> State:
        return self._carried.state()

    def load_state(self, state: State) -> None:
        self._carried.load_state(state)

    def set_attributes(self, values: State) -> None:
        self._attributes.set(values)

    def return_to_attributes(self, values: State) -> None:
        self._attributes.return_to(values)

    def checksums(self) -> dict[str, int | None]:
        return self._carried.checksums()

    def doubt(self, state: State, checksums: dict[str, int | None]) -> str | None:
        return self._carried.doubt(state, checksums)

    def switch_normalizers(self, updating: bool) -> bool:
        return self._carried.normalizers.switch(updating)

    def load_moments(self, moments: State) -> None:
        self._carried.normalizers.load_moments(moments)
