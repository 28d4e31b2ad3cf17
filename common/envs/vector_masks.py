"""The action masks of a vector environment, from the same places as those of a single one."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import gymnasium as gym
import numpy as np

from twinrl.backends.tensor import Array
from twinrl.common.core import masks
from twinrl.common.core.actions import Actions
from twinrl.common.core.leaves import Space
from twinrl.common.core.values import AtRow, BadValue
from twinrl.common.envs.mask_sources import NAMES, find_getter
from twinrl.common.envs.vector_infos import info_of


class VectorMasks:
    def __init__(self, env: Any, observation_space: Space, actions: Actions) -> None:
        self._env, self._actions, self._count = env, actions, env.num_envs
        self._key = masks.key_in_observations(observation_space, actions.space)
        self._all_legal = np.tile(actions.all_legal, (self._count, 1))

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

    def read_one(self, obs: Any, info: Mapping[str, Any]) -> Array:
        """That of an episode's last observation. A method would answer for the next episode."""
        return self._actions.legal(masks.offered(obs, info, self._key))

    def offered(self, obs: Any, info: Mapping[str, Any]) -> Sequence[Any] | None:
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
        if isinstance(bare, gym.vector.SyncVectorEnv):
            getters = [getter for inner in bare.envs if (getter := find_getter(inner))]
            return (lambda: [get() for get in getters]) if getters else None
        if isinstance(bare, gym.vector.AsyncVectorEnv):
            for name in NAMES:
                if all(bare.call("has_wrapper_attr", name)):
                    return functools.partial(bare.call, name)
        return None
