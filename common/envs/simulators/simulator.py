"""One Gymnasium environment, with all that is done in the process where it lives."""

from collections.abc import Callable
from typing import Any, NamedTuple

from twinrl.backends.state import State
from twinrl.backends.tensor import Array
from twinrl.common.core import masks
from twinrl.common.core.actions import Actions
from twinrl.common.core.observations import Observations
from twinrl.common.envs.simulators.attributes import Attributes
from twinrl.common.envs.simulators.carried import Carried
from twinrl.common.envs.simulators.chance import ChanceWatch, reset_and_step
from twinrl.common.envs.simulators.mask_sources import find_getter
from twinrl.common.envs.simulators.outputs import (
    PLAIN_FLAGS,
    PLAIN_NUMBERS,
    explain,
    kept,
    read_ends,
    read_rewards,
    require_outputs,
)
from twinrl.common.envs.simulators.scoring import Scoring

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
    """Its outputs are checked and encoded, but for finiteness, which is checked in batches.

    Outputs of the usual types take short ways, so that checking them costs next to nothing.
    """

    def __init__(
        self, env: Any, observations: Observations, actions: Actions, watch: ChanceWatch | None
    ) -> None:
        self.env = env
        self.carried, self.attributes = Carried(env), Attributes(env)
        self._encode, self._actions, self._watch = observations.encode, actions, watch
        self._mask_key = masks.key_in_observations(observations.space, actions.space)
        self._get_mask: Callable[[], Any] | None = None
        self._is_new = True
        self._scoring = Scoring(env) or None
        self._reset, self._step = reset_and_step(env, watch)

    def reset(self, seed: int) -> Start:
        carried = self.carried.state_before_reset(seed) if self.carried.has_state else {}
        try:
            result = self._reset(seed=seed)
        except (TypeError, ValueError) as error:
            explain("reset", error)
            raise
        if type(result) is not tuple or len(result) != 2 or type(result[1]) is not dict:
            require_outputs("reset", result)
        obs, info = result
        if self._watch:
            self._watch.inspect(self.env)
        if self._is_new and self._actions.choices:
            # Only now, since a mask may be an attribute that `reset` makes.
            self._get_mask = find_getter(self.env)
        self._is_new = False
        if self._scoring is not None:
            self._scoring.take(0.0)
        frame, mask = self._encode(obs), self._mask(obs, info, self._get_mask)
        return Start(seed, carried, frame, mask, kept(info) if info else {})

    def step(self, action: Any) -> Outcome:
        try:
            result = self._step(action)
        except (TypeError, ValueError) as error:
            explain("step", error)
            raise
        if type(result) is not tuple or len(result) != 5 or type(result[4]) is not dict:
            require_outputs("step", result)
        obs, reward, terminated, truncated, info = result
        if type(reward) is not float:
            reward = float(reward if isinstance(reward, PLAIN_NUMBERS) else read_rewards(reward))
        if type(terminated) not in PLAIN_FLAGS or type(truncated) not in PLAIN_FLAGS:
            terminated = read_ends("terminated", terminated).item()
            truncated = read_ends("truncated", truncated).item()
        frame, last = self._encode(obs), terminated or truncated
        try:
            mask = self._mask(obs, info, None if terminated else self._get_mask)
        except LookupError:
            # Other libraries never ask for a last mask, so a method may look past its data.
            if not last:
                raise
            mask = self._actions.all_legal
        score = reward if self._scoring is None else float(self._scoring.take(reward))
        return frame, mask, kept(info) if info else {}, reward, terminated, last, score

    def _mask(self, obs: Any, info: dict[str, Any], ask: Callable[[], Any] | None) -> Array:
        if not (info or self._mask_key or ask is not None):
            return self._actions.all_legal
        return self._actions.legal(masks.offered(obs, info, self._mask_key, ask))

    def switch_normalizers(self, updating: bool) -> bool:
        return self.carried.normalizers.switch(updating)
