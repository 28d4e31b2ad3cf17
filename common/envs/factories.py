"""Where copies of an environment come from: the registry, a function, or the user's hands."""

import copy
import dataclasses
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from twinrl.common.core import secrets
from twinrl.common.core.digests import is_from_a_library
from twinrl.common.core.exits import refuse_exit
from twinrl.common.core.naming import name_of
from twinrl.common.core.protocols import Envs
from twinrl.common.core.values import shown
from twinrl.common.envs.simulators.chance import ChanceWatch
from twinrl.common.envs.simulators.layers import is_game, is_vec_env
from twinrl.common.envs.simulators.running_episode import RunningEpisode
from twinrl.common.envs.simulators.simulator import Simulator
from twinrl.common.envs.vectors.stable_baselines import FromVecEnv
from twinrl.errors import UsageError

Wrappers = Sequence[Callable[[Any], Any]]


class CannotMake(UsageError):
    pass


class EnvironmentFactory(ABC):
    """An environment that needs more than this has a subclass: see catalog.py."""

    simulator_type = Simulator
    episode_type = RunningEpisode
    #: It is Gymnasium's or twinrl's, and so is cheap to copy and is seeded properly.
    is_well_known = False
    #: The presets that are made for it.
    presets: Sequence[str] = ()
    #: Without --workers, its copies are shared out among --threads processes.
    uses_threads = False
    #: Whether `make_vector` can give all its copies as one vector environment.
    can_vectorize = False

    def __init__(self, name: str, kwargs: Mapping[str, Any], wrappers: Wrappers) -> None:
        secrets.require_present(kwargs, name)
        self.name, self.wrappers = name, wrappers
        self._kwargs = kwargs
        #: The one copy that there is, with our wrappers, if it is the user's own.
        self.instance: Any = None
        self.watch = ChanceWatch(name)

    @abstractmethod
    def _create(self, keywords: dict[str, Any], checked: bool) -> Any: ...

    def make(self, stack: ExitStack, render_mode: str | None = None, checked: bool = False) -> Any:
        """Leave closing it to `stack`. If `checked`, Gymnasium looks for mistakes in its use."""
        if self.instance is not None:
            return self.instance
        # Each copy gets its own, since an environment may change what it is given.
        keywords = copy.deepcopy(dict(self._kwargs))
        keywords |= {"render_mode": render_mode} if render_mode else {}
        create = self._create if self.is_well_known else self.watch.watching(self._create)
        try:
            env = require_env(create(keywords, checked), f"what {self.name} gives")
        except UsageError:
            raise
        except SystemExit as request:
            refuse_exit(request, self.name)
            raise
        except Exception as error:
            # Environments refuse a bad --env-kwargs with errors of every kind.
            raise self._cannot_make(self.name, error) from error
        with ExitStack() as unless_wrapped:
            unless_wrapped.callback(env.close)
            env = self._wrapped(env)
            unless_wrapped.pop_all()
        stack.callback(env.close)
        return env

    def _cannot_make(self, what: str, error: Exception) -> CannotMake:
        reason = secrets.scrubbed(f"{type(error).__name__}: {error}", dict(self._kwargs))
        return CannotMake(f"cannot make {what}: {reason}")

    def make_vector(self, count: int, stack: ExitStack) -> Any:
        raise AssertionError("it cannot be vectorised")

    def _wrapped(self, env: Any) -> Any:
        for wrapper in self.wrappers:
            try:
                env = wrapper(env)
            except Exception as error:
                failure = f"cannot wrap {self.name} in {name_of(wrapper)}"
                raise UsageError(f"{failure}: {type(error).__name__}: {error}") from error
            env = require_env(env, f"what the wrapper {name_of(wrapper)} gives")
        return env

    @property
    def recipe(self) -> Any:
        """What the user gave, unless its name says it all."""
        return None

    def facts(self, env: Any) -> dict[str, Any]:
        """What a run records about the environment, beyond its name and its spaces."""
        return {}

    def own_envs(self, config: Any, draw_seed: Callable[[], int]) -> Envs | None:
        """The training environments, if they are not copies from `make`."""
        return None


class RegisteredFactory(EnvironmentFactory):
    def __init__(
        self, name: str, kwargs: Mapping[str, Any], wrappers: Wrappers, spec: EnvSpec
    ) -> None:
        super().__init__(name, kwargs, wrappers)
        self.spec = spec
        # Not by its class: a user's function may return one of these inside anything.
        known = str(spec.entry_point).startswith(("gymnasium.", "twinrl."))
        self.is_well_known = known and not wrappers
        self.can_vectorize = spec.vector_entry_point is not None and not wrappers

    @property
    def recipe(self) -> Any:
        entry = self.spec.entry_point
        creator = load_env_creator(entry) if isinstance(entry, str) else entry
        if isinstance(entry, str) and is_from_a_library(creator):
            return None
        return [creator, self.spec.kwargs, self.spec.max_episode_steps]

    def make_vector(self, count: int, stack: ExitStack) -> Any:
        keywords = copy.deepcopy(dict(self._kwargs))
        try:
            env = gym.make_vec(self.spec, count, "vector_entry_point", **keywords)
        except Exception as error:
            raise self._cannot_make(f"{self.name} with --vectorize", error) from error
        stack.callback(env.close)
        return env

    def _create(self, keywords: dict[str, Any], checked: bool) -> Any:
        if checked:
            return gym.make(self.spec, **keywords)
        # They add a sixth to a cheap step, and twinrl checks every step itself.
        unchecked = dataclasses.replace(self.spec, disable_env_checker=True, order_enforce=False)
        return gym.make(unchecked, **keywords)


class FunctionFactory(EnvironmentFactory):
    def __init__(
        self, name: str, kwargs: Mapping[str, Any], wrappers: Wrappers, function: Callable[..., Any]
    ) -> None:
        super().__init__(name, kwargs, wrappers)
        self.function = function

    @property
    def recipe(self) -> Any:
        return self.function

    def _create(self, keywords: dict[str, Any], checked: bool) -> Any:
        if "render_mode" in keywords and "render_mode" not in self._kwargs:
            try:
                inspect.signature(self.function).bind_partial(render_mode=None)
            except TypeError:
                del keywords["render_mode"]
        return self.function(**keywords)


class InstanceFactory(EnvironmentFactory):
    def __init__(self, name: str, kwargs: Mapping[str, Any], wrappers: Wrappers, env: Any) -> None:
        if kwargs:
            raise UsageError(f"--env-kwargs cannot be passed to {name}, which is an instance")
        super().__init__(name, kwargs, wrappers)
        self.instance = self._wrapped(require_env(env, "the environment"))
        self._given = env

    @property
    def recipe(self) -> Any:
        return self._given

    def _create(self, keywords: dict[str, Any], checked: bool) -> Any:
        raise AssertionError("an instance is never made")


def is_env(thing: Any) -> bool:
    return isinstance(thing, gym.Env | gym.vector.VectorEnv) or is_vec_env(thing) or is_game(thing)


def innermost(env: Any) -> Any:
    bare = env.unwrapped
    return bare.venv.unwrapped if isinstance(bare, FromVecEnv) else bare


def require_env(thing: Any, what: str) -> Any:
    if is_env(thing):
        return FromVecEnv(thing) if is_vec_env(thing) else thing
    packages = {kind.__module__.partition(".")[0] for kind in type(thing).__mro__}
    remedy = (
        "Give an id, a gymnasium.Env, a gymnasium.vector.VectorEnv, a PettingZoo game, or a "
        "function that makes one"
    )
    if "gym" in packages:
        remedy = "It is for the old Gym: wrap it in shimmy's GymV21CompatibilityV0 or its V26 twin"
    raise UsageError(f"{what} is {shown(thing)}, which is not a Gymnasium environment. {remedy}.")
