"""An environment as its wrappers, and what is inside them."""

import inspect
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import gymnasium as gym

Listener = TypeVar("Listener", bound="StepListener")


class StepListener(ABC):
    """Takes the place of a layer's `step`, to see what it returns before the layers around it."""

    def __init__(self, step: Callable[[Any], Any]) -> None:
        self._step = step

    @classmethod
    def on(cls: type[Listener], layer: Any) -> Listener:
        if not isinstance(layer.step, cls):
            layer.step = cls(layer.step)
        listener: Listener = layer.step
        return listener

    def __call__(self, action: Any) -> Any:
        result = self._step(action)
        self.hear(result)
        return result

    @abstractmethod
    def hear(self, result: Any) -> None: ...


def layers_of(env: Any) -> list[Any]:
    """From the outermost wrapper to the bare environment."""
    layers = [env]
    while isinstance(layers[-1], gym.Wrapper | gym.vector.VectorWrapper):
        layers.append(layers[-1].env)
    while is_game(layers[-1]) and (inner := _inner_games(layers[-1])):
        layers.append(inner[0])
    return layers


def _inner_games(layer: Any) -> list[Any]:
    """PettingZoo's wrappers and conversions have no class in common."""
    return [x for x in map(vars(layer).get, ("env", "aec_env")) if is_game(x)]


def is_game(thing: Any, *kinds: str) -> bool:
    """Whether it is of one of PettingZoo's classes, without importing that library."""
    return _is_of(thing, "pettingzoo.", kinds or ("AECEnv", "ParallelEnv"))


def is_well_known(layer: Any) -> bool:
    return type(layer).__module__.startswith(
        ("gymnasium.", "ale_py.", "pettingzoo.", "mpe2.", "twinrl.")
    )


def is_vec_env(thing: Any, kind: str = "VecEnv") -> bool:
    """Whether it is of this class of Stable-Baselines3's, without importing that library."""
    return _is_of(thing, "stable_baselines3.", (kind,))


def _is_of(thing: Any, package: str, kinds: tuple[str, ...]) -> bool:
    return any(
        x.__name__ in kinds and x.__module__.startswith(package) for x in type(thing).__mro__
    )


def has_state_dict(layer: Any) -> bool:
    # Of its class, since a wrapper may forward attributes.
    return hasattr(type(layer), "state_dict") and hasattr(type(layer), "load_state_dict")


def name_of(thing: Any) -> str:
    """A function's name, or that of an object's class."""
    return thing.__name__ if inspect.isroutine(thing) else type(thing).__name__


def by_name(layers: Iterable[Any], name: str | None = None) -> dict[str, Any]:
    """Each under `name`, or else its own, numbered from the second on."""
    named, counts = {}, Counter[str]()
    for layer in layers:
        own = name or name_of(layer)
        counts[own] += 1
        named[own if counts[own] == 1 else f"{own} {counts[own]}"] = layer
    return named


def members_of(bare: Any) -> list[Any]:
    """The single environments of a vector environment, if they are in this process."""
    found = getattr(bare, "envs", None) if isinstance(bare, gym.vector.VectorEnv) else None
    return [x for x in found if isinstance(x, gym.Env)] if isinstance(found, list | tuple) else []


def is_in_members(bare: Any, name: str) -> bool:
    """Whether each of a vector environment's members has this attribute, wherever they are."""
    if isinstance(bare, gym.vector.SyncVectorEnv | gym.vector.AsyncVectorEnv):
        return all(bare.call("has_wrapper_attr", name))
    # The adapter for Stable-Baselines3 has this method.
    return hasattr(type(bare), "members_have") and bool(bare.members_have(name))
