"""Stable-Baselines3's vector environments as Gymnasium's, without importing that library."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import batch_space

from twinrl.common.core import masks
from twinrl.errors import UsageError

#: What twinrl reads of an `info`. The rest might not fit into columns.
_READ = (*masks.KEYS, "statistics")


def is_vec_env(thing: Any, kind: str = "VecEnv") -> bool:
    return any(
        base.__name__ == kind and base.__module__.startswith("stable_baselines3.")
        for base in type(thing).__mro__
    )


class FromVecEnv(gym.vector.VectorEnv[Any, Any, Any]):
    def __init__(self, venv: Any) -> None:
        layer = venv
        while layer is not layer.unwrapped:
            if is_vec_env(layer, "VecNormalize"):
                raise UsageError(
                    "the statistics of VecNormalize would not be saved with the weights. Leave it "
                    "out: normalize_obs and normalize_rewards do its work, as do Gymnasium's "
                    "NormalizeObservation and NormalizeReward."
                )
            layer = layer.venv
        self.venv, self.num_envs = venv, venv.num_envs
        self.single_observation_space = venv.observation_space
        self.single_action_space = venv.action_space
        self.observation_space = batch_space(venv.observation_space, self.num_envs)
        self.action_space = batch_space(venv.action_space, self.num_envs)
        self.metadata = {"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP}
        self._has_masks = venv.has_attr("action_masks")

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.venv.seed(seed)
        obs = self.venv.reset()
        return obs, self._columns([_read(info) for info in self.venv.unwrapped.reset_infos])

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        each = list(gym.vector.utils.iterate(self.action_space, actions))
        obs, rewards, ended, infos = self.venv.step(
            actions if isinstance(actions, np.ndarray) else each
        )
        truncated = ended & np.array([info.get("TimeLimit.truncated", False) for info in infos])
        rows = [_read(info) for info in infos]
        for env in np.flatnonzero(ended):
            final = {"final_obs": infos[env]["terminal_observation"], "final_info": rows[env]}
            rows[env] = _read(self.venv.unwrapped.reset_infos[env]) | final
        return obs, rewards, ended & ~truncated, truncated, self._columns(rows)

    def _columns(self, rows: list[dict[str, Any]]) -> dict[str, Any]:
        if self._has_masks:
            offered = self.venv.env_method("action_masks")
            rows = [{"action_mask": mask} | row for mask, row in zip(offered, rows, strict=True)]
        columns: dict[str, Any] = {}
        for env, row in enumerate(rows):
            columns = self._add_info(columns, row, env)
        return columns

    def call(self, name: str, *arguments: Any) -> Any:
        return self.venv.env_method(name, *arguments)

    def close_extras(self, **_: Any) -> None:
        self.venv.close()


def _read(info: dict[str, Any]) -> dict[str, Any]:
    return {key: info[key] for key in _READ if key in info}
