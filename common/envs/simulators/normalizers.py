"""The running statistics of Gymnasium's NormalizeObservation and NormalizeReward."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers.utils import RunningMeanStd

from twinrl.backends.state import State
from twinrl.backends.tensor import Array
from twinrl.common.envs.simulators.layers import by_name, is_in_members, layers_of
from twinrl.errors import UsageError

_OF_OBSERVATIONS = (gym.wrappers.NormalizeObservation, gym.wrappers.vector.NormalizeObservation)
_WRAPPERS = (*_OF_OBSERVATIONS, gym.wrappers.NormalizeReward, gym.wrappers.vector.NormalizeReward)
_MOMENTS = ("obs_rms", "return_rms")
_SUMS = ("discounted_reward", "accumulated_reward", "_prev_dones")
#: What their states are stored under.
_NAME = "normalizer"


class _Inside:
    """The wrappers inside a vector environment, as one: read from the first, written to all."""

    def __init__(self, envs: Any, names: list[str]) -> None:
        vars(self).update(_envs=envs, _names=[*names, "update_running_mean"])

    def __getattr__(self, name: str) -> Any:
        if name not in self._names:
            raise AttributeError(name)
        return self._envs.get_attr(name)[0]

    def __setattr__(self, name: str, value: Any) -> None:
        self._envs.set_attr(name, [copy.deepcopy(value) for _ in range(self._envs.num_envs)])


class Normalizers:
    def __init__(self, env: Any) -> None:
        *_, bare = layers = layers_of(env)
        found: list[Any] = [layer for layer in layers if isinstance(layer, _WRAPPERS)]
        if isinstance(bare, gym.vector.SyncVectorEnv | gym.vector.AsyncVectorEnv):
            names = [name for name in _MOMENTS if is_in_members(bare, name)]
            found += [_Inside(bare, names)] if names else []
        self._wrappers = by_name(found, _NAME)

    def __bool__(self) -> bool:
        return bool(self._wrappers)

    def state(self) -> State:
        return {key: _state_of(wrapper) for key, wrapper in self._wrappers.items()}

    def load_state(self, state: State) -> None:
        for key in self._wrappers.keys() & state.keys():
            for name, saved in state[key].items():
                value = _running(saved) if name in _MOMENTS else copy.deepcopy(saved)
                setattr(self._wrappers[key], name, value)

    def load_moments(self, moments: State) -> None:
        """Take what `moments_in` found in another copy, which may be wrapped in another way."""
        for name in moments:
            own = [wrapper for wrapper in self._wrappers.values() if hasattr(wrapper, name)]
            if name == "obs_rms" and len(own) != len(moments[name]):
                raise UsageError(
                    f"training had {len(moments[name])} NormalizeObservation around the "
                    f"environment, but this one has {len(own)}"
                )
            for wrapper, saved in zip(own, moments[name], strict=False):
                arrays = {key: np.array(saved[key]) for key in ("mean", "var")}
                setattr(wrapper, name, _running(saved | arrays))

    def switch(self, updating: bool) -> bool:
        """Turn the updating of the statistics on or off, and return whether it was on."""
        wrappers = self._wrappers.values()
        before = any(wrapper.update_running_mean for wrapper in wrappers)
        for wrapper in wrappers:
            wrapper.update_running_mean = updating
        return before


def moments_in(state: State) -> State:
    """From an environment's saved state, the statistics that belong with the weights, as JSON."""
    own = [saved for key, saved in state.items() if key.split()[0] == _NAME]
    moments = {
        name: [
            {key: np.asarray(x).tolist() for key, x in saved[name].items()}
            for saved in own
            if name in saved
        ]
        for name in _MOMENTS
    }
    return moments if own else {}


def _state_of(wrapper: Any) -> State:
    state = {name: np.array(getattr(wrapper, name)) for name in _SUMS if hasattr(wrapper, name)}
    moments = {name: getattr(wrapper, name) for name in _MOMENTS if hasattr(wrapper, name)}
    return state | {
        name: {"mean": np.array(x.mean), "var": np.array(x.var), "count": float(x.count)}
        for name, x in moments.items()
    }


def _running(saved: State) -> RunningMeanStd:
    running = RunningMeanStd()  # type: ignore[no-untyped-call]
    running.mean, running.var = saved["mean"].copy(), saved["var"].copy()
    running.count = saved["count"]
    return running


def epsilon_of(layers: Sequence[Any]) -> float | None:
    """That of NormalizeObservation, if it is the last of these layers to change observations."""
    found = [place for place, layer in enumerate(layers) if isinstance(layer, _OF_OBSERVATIONS)]
    if len(found) != 1:
        return None
    *outer, normalizer = layers[: found[0] + 1]
    shapes = {
        getattr(x, "single_observation_space", x.observation_space).shape
        for x in (*outer, normalizer)
    }
    changing = (gym.ObservationWrapper, gym.vector.VectorObservationWrapper)
    if len(shapes) > 1 or any(isinstance(layer, changing) for layer in outer):
        return None
    return float(normalizer.epsilon)


def affine(moments: State, epsilon: float) -> tuple[Array, Array]:
    """What one NormalizeObservation subtracts, and then divides by."""
    (own,) = moments["obs_rms"]
    return np.array(own["mean"]), np.sqrt(np.array(own["var"]) + epsilon)


def reward_divisor(moments: State) -> float:
    """What NormalizeReward divides by, with its usual epsilon."""
    return math.prod(math.sqrt(own["var"] + 1e-8) for own in moments.get("return_rms", ()))
