"""From what a user gave as an environment to its spec. Only it knows the special ones."""

import functools
import importlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from twinrl.common.core import naming
from twinrl.common.envs import atari, atari_factory, game2048
from twinrl.common.envs.factories import (
    EnvironmentFactory,
    FunctionFactory,
    InstanceFactory,
    RegisteredFactory,
    Wrappers,
    is_env,
)
from twinrl.common.envs.games.settings import GameConfig
from twinrl.common.envs.simulators.layers import is_game
from twinrl.common.envs.spec import EnvironmentSpec
from twinrl.common.envs.traits import Traits
from twinrl.errors import UsageError

#: The settings that only games with discrete actions can use.
GAME_SETTINGS = (*atari_factory.SETTINGS, "symmetries")
#: The settings that decide what the environment is, and so which preset suits it.
ENV_SPEC_SETTINGS = (
    "env",
    "env_kwargs",
    "eval_env",
    "wrapper",
    "frame_stack",
    "space_encoding",
    *atari_factory.SETTINGS,
)
#: Episode statistics that name a level which was reached, with their titles.
MILESTONES = game2048.MILESTONES


@dataclass(frozen=True, kw_only=True)
class EnvironmentConfig(atari_factory.AtariConfig, GameConfig):
    """`Config`, with the settings of every special environment."""

    def check(self) -> None:
        super().check()
        if self.collectors_flag and self.vector_atari:
            raise UsageError(
                f"{self.collectors_flag} cannot be used with ale-py's vector environment; add "
                "--no-vector-atari"
            )


class Objects(NamedTuple):
    """What Python gave for settings of which a config holds only the names."""

    env: Any = None
    eval_env: Any = None
    #: Each is a name or the thing itself.
    wrappers: tuple[Any, ...] | None = None
    #: What the run that is being opened recorded about its environment.
    stored: Mapping[str, Any] | None = None


def find_env_spec(config: EnvironmentConfig, objects: Objects = Objects()) -> EnvironmentSpec:  # noqa: B008
    """A stored run's environment is not looked for until it is needed."""
    # It outlives this call, so it holds only what cannot change.
    config = EnvironmentConfig(**{name: getattr(config, name) for name in ENV_SPEC_SETTINGS})

    def factory(
        name: str, given: Any, kwargs: Mapping[str, Any], setting: str
    ) -> EnvironmentFactory:
        listed = objects.wrappers or config.wrapper or ()
        wrappers = [naming.find(x, "wrapper") if isinstance(x, str) else x for x in listed]
        found = given if given is not None else _look_up(name, setting)
        return _factory(name, found, kwargs, wrappers, config)

    training = functools.partial(factory, config.env, objects.env, config.env_kwargs or {}, "env")
    evaluation = None
    if config.eval_env and (objects.eval_env is None or objects.eval_env is not objects.env):
        evaluation = functools.partial(factory, config.eval_env, objects.eval_env, {}, "eval_env")
    return EnvironmentSpec(config, training, evaluation, objects.stored)


def name_of_env(given: Any) -> str:
    if not is_env(given):
        return naming.name_of(given)
    spec = None if is_game(given) else getattr(given, "spec", None)
    return f"<{spec.id if spec else type(given.unwrapped).__name__}>"


def _factory(
    name: str, found: Any, kwargs: Mapping[str, Any], wrappers: Wrappers, config: EnvironmentConfig
) -> EnvironmentFactory:
    if isinstance(found, EnvSpec) and atari.is_atari(found, kwargs):
        return atari_factory.AtariFactory(name, kwargs, wrappers, found, config)
    atari_factory.refuse_settings(config)
    if isinstance(found, EnvSpec):
        return RegisteredFactory(name, kwargs, wrappers, found)
    if callable(found) and not is_env(found):
        return FunctionFactory(name, kwargs, wrappers, found)
    return InstanceFactory(name, kwargs, wrappers, found)


def _look_up(name: str, setting: str) -> Any:
    """Return a registered environment's spec or, failing that, what a module has of that name."""
    if name.startswith("<") or ".py:" in name:
        return naming.find(name, setting)
    module, _, inner = name.rpartition(":")
    try:
        naming.search_working_folder_for(module)
        imported = importlib.import_module(module) if module else None
    except ImportError as error:
        hint = '. Install it: pip install "twinrl[games]"' if error.name == "pettingzoo" else ""
        raise UsageError(f"unknown environment {name!r}: {error}{hint}") from error
    is_attribute = imported is not None and hasattr(imported, inner.partition(".")[0])
    try:
        namespace, base, version = gym.envs.registration.parse_env_id(inner)
        if version is None:
            version = gym.envs.registration.find_highest_version(namespace, base)
        spec = gym.spec(gym.envs.registration.get_env_id(namespace, base, version))
    except gym.error.Error as error:
        if is_attribute:
            return naming.find(name, setting)
        also = f" Nor does {module} define {inner}." if module else ""
        if not module and "." in name:
            also = f" A module's function is named as in {name}:env."
        raise UsageError(f"unknown environment {name!r}: {error}{also}") from error
    # `my_module:Pendulum` must not give Gymnasium's Pendulum in the place of the module's own.
    is_namesake = is_attribute and str(spec.entry_point).startswith("gymnasium.")
    return naming.find(name, setting) if is_namesake else spec


def can_play_elsewhere(settings: Mapping[str, Any], traits: Traits) -> bool:
    """Whether another process could make the environments, as a lag needs."""
    stays_here = any(settings.get(name) for name in ("vectorize", "vector_atari", "render"))
    return not (stays_here or traits.width or traits.game) and traits.factory.instance is None
