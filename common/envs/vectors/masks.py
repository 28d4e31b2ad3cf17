"""The action masks of a vector environment, from the same places as those of a single one."""

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from typing import Any, cast

import gymnasium as gym
import numpy as np

from twinrl.backends.tensor import Array
from twinrl.common.core import masks
from twinrl.common.core.actions import Actions
from twinrl.common.core.leaves import Space
from twinrl.common.core.values import AtRow, BadValue
from twinrl.common.envs.simulators.layers import StepListener, is_in_members, members_of
from twinrl.common.envs.simulators.mask_sources import NAMES, find_getter
from twinrl.common.envs.vectors.infos import info_of
from twinrl.common.envs.vectors.stable_baselines import FromVecEnv


class VectorMasks:
    def __init__(self, env: Any, observation_space: Space, actions: Actions) -> None:
        self._env, self._actions, self._count = env, actions, env.num_envs
        self._key = masks.key_in_observations(observation_space, actions.space)
        self._all_legal = np.tile(actions.all_legal, (self._count, 1))
        self._is_in_info = False
        self._members: list[_Member] = []

    def read(self, obs: Any, info: Mapping[str, Any]) -> Array:
        offered = self.offered(obs, info) if self._actions.choices else None
        if offered is None:
            return self._all_legal
        if len(offered) != self._count:
            raise BadValue(f"there are {len(offered)} action masks for {self._count} environments")
        if self._is_plain_table(offered):
            flags = np.asarray(offered, bool)
            # As for a single mask, one that allows nothing allows everything.
            whole: Array = flags | ~flags.any(axis=1, keepdims=True)
            return whole
        legal: list[Array] = []
        try:
            for mask in offered:
                legal.append(self._actions.legal(mask))
        except AtRow as error:
            error.row = len(legal)
            raise
        return np.array(legal)

    def _is_plain_table(self, offered: Any) -> bool:
        """Whether all the rows can be read at once, which saves microseconds on each."""
        is_table = isinstance(offered, np.ndarray) and offered.shape == self._all_legal.shape
        is_one_choice = isinstance(self._actions.space, gym.spaces.Discrete)
        return is_table and is_one_choice and bool(((offered == 0) | (offered == 1)).all())

    def read_last(self, env: int, obs: Any, info: Mapping[str, Any] | None) -> Array | None:
        """That of the last observation of an episode that has been reset since, if it is known.

        `info` is the last step's, if the environment has kept that.
        """
        mask = masks.offered(obs, info or {}, self._key)
        if mask is None and self._getter and self._members:
            mask = self._members[env].last
        elif mask is None and (self._getter or (info is None and self._is_in_info)):
            return None
        return self._actions.legal(mask)

    def offered(self, obs: Any, info: Mapping[str, Any]) -> Sequence[Any] | None:
        self._is_in_info |= not info.keys().isdisjoint(masks.KEYS)
        for key in masks.KEYS:
            if isinstance(info.get(key), np.ndarray) and np.all(info.get(f"_{key}", True)):
                return cast("Sequence[Any]", info[key])
            if key in info:
                columns = {name: info[name] for name in (key, f"_{key}") if name in info}
                return [info_of(columns, env).get(key) for env in range(self._count)]
        if self._key:
            return masks.rows_of(obs[self._key])
        return masks.rows_of(self._getter()) if self._getter else None

    @functools.cached_property
    def _getter(self) -> Callable[[], Any] | None:
        bare = self._env.unwrapped
        if own := find_getter(self._env):
            return own
        getters = [find_getter(member) for member in members_of(bare)]
        if any(getters):
            self._members = [_Member.on(member) for member in members_of(bare)]
            for member, getter in zip(self._members, getters, strict=True):
                member.ask = getter
            return lambda: [member.mask() for member in self._members]
        if isinstance(bare, FromVecEnv) and hasattr(type(bare.venv), "action_masks"):
            return cast("Callable[[], Any]", bare.venv.action_masks)
        for name in NAMES if not getters else ():
            if is_in_members(bare, name):
                return functools.partial(bare.call, name)
        return None


class _Member(StepListener):
    """Asks a member for its last mask, before the vector environment resets it."""

    ask: Callable[[], Any] | None = None
    last: Any = None
    _has_ended = False

    def hear(self, result: Any) -> None:
        terminated, truncated = result[2:4]
        self._has_ended = bool(terminated or truncated)
        self.last = copy.deepcopy(self.mask()) if truncated and not terminated else None

    def mask(self) -> Any:
        """Other libraries never ask at an episode's end, so a method may look past its data."""
        with suppress(LookupError) if self._has_ended else nullcontext():
            return self.ask() if self.ask else None
        return None
