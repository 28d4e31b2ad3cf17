"""Stable-Baselines3's vector environments as Gymnasium's, without importing that library."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import batch_space

from twinrl.common.core.goals import has_goals
from twinrl.common.core.values import BadValue
from twinrl.common.envs.simulators.layers import is_vec_env
from twinrl.common.envs.simulators.outputs import read_ends
from twinrl.common.envs.vectors.infos import columns_of
from twinrl.errors import UsageError

_TRUNCATED, _LAST_OBS = "TimeLimit.truncated", "terminal_observation"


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
        #: Its members, if they are in this process.
        self.envs = getattr(layer, "envs", None)
        if self.members_have("obs_rms") or self.members_have("return_rms"):
            raise UsageError(
                "the statistics of NormalizeObservation or NormalizeReward inside a VecEnv would "
                "not be saved with the weights. Give one such environment, with --num-envs"
            )

    def members_have(self, name: str) -> bool:
        try:
            return bool(self.venv.has_attr(name))
        except NotImplementedError:
            return False

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.venv.seed(seed)
        obs = self.venv.reset()
        return obs, columns_of(self.venv.unwrapped.reset_infos)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        each = list(gym.vector.utils.iterate(self.action_space, actions))
        obs, rewards, dones, infos = self.venv.step(
            actions if isinstance(actions, np.ndarray) else each
        )
        ended = read_ends("dones", dones, (self.num_envs,))
        truncated = ended & np.array([info.get(_TRUNCATED, False) for info in infos], bool)
        rows = [{k: x for k, x in own.items() if k not in (_TRUNCATED, _LAST_OBS)} for own in infos]
        for env in np.flatnonzero(ended).tolist():
            last_obs = self._last_obs(obs, infos[env], env, truncated[env])
            final = {"final_obs": last_obs, "final_info": rows[env]}
            rows[env] = self.venv.unwrapped.reset_infos[env] | final
        return obs, rewards, ended & ~truncated, truncated, columns_of(rows)

    def _last_obs(self, obs: Any, info: dict[str, Any], env: int, is_truncated: bool) -> Any:
        if _LAST_OBS in info:
            return info[_LAST_OBS]
        if is_truncated or has_goals(self.single_observation_space):
            raise BadValue(
                f'an episode ended without info["{_LAST_OBS}"], which is needed at a time limit '
                "and for goals; put the episode's last observation there"
            ).at(env)
        # Nothing counts after a termination, so any observation will do.
        return list(gym.vector.utils.iterate(self.observation_space, obs))[env]

    def call(self, name: str, *arguments: Any) -> Any:
        return self.venv.env_method(name, *arguments)

    def close_extras(self, **_: Any) -> None:
        self.venv.close()
