"""What is to be learnt: its observations and actions, and the environments behind them."""

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from twinrl.backends.state import State
from twinrl.backends.tensor import Array
from twinrl.common.core.actions import NO_BOUND, CompositeActions, JointActions, read_actions
from twinrl.common.core.config import Config
from twinrl.common.core.digests import digest, is_from_a_library
from twinrl.common.core.observations import Observations
from twinrl.common.envs.factories import EnvironmentFactory
from twinrl.common.envs.games.lineup import GAME, Lineup, PlayerGroup
from twinrl.common.envs.games.settings import presets_for
from twinrl.common.envs.simulators.carried import Carried
from twinrl.common.envs.traits import MASKS, Spaces, Traits
from twinrl.errors import UsageError

#: Numbers that are this many times larger or smaller than 1 are in raw units.
_RAW = 100
#: The fact that holds `EnvironmentSpec.encoded`, where that is not the environment's spaces.
_OF_WEIGHTS = "spaces_of_weights"


class EnvironmentSpec:
    """That of a stored run knows its spaces, and touches the environment only when it must."""

    def __init__(
        self,
        config: Config,
        find_factory: Callable[[], EnvironmentFactory],
        find_eval_factory: Callable[[], EnvironmentFactory] | None = None,
        stored: Mapping[str, Any] | None = None,
    ) -> None:
        self.id = config.env
        #: The statistics of Gymnasium's normalising wrappers, which new copies start from.
        self.moments: State = {}
        self._find_factory, self._find_eval_factory = find_factory, find_eval_factory
        self._stored = stored or {}
        self._newest = config.space_encoding > 1
        recorded = Spaces.recorded_in(self._stored)
        self.spaces = recorded or self.traits.spaces
        #: If it is a game, its players. Each policy then has a spec of its own, with its `group`.
        self.game = Lineup.recorded_in(self._stored) if recorded else self.traits.game
        self.group: PlayerGroup | None = None
        #: The spaces by which networks read and act. Loaded weights may bring their own.
        self.encoded = Spaces.recorded_in(self._stored.get(_OF_WEIGHTS, {})) or self.spaces
        self.observations = Observations(self.encoded.observation, config.frame_stack, self._newest)
        self.actions = read_actions(self.encoded.action, self._newest)
        #: The policy learns under action masks, and so must not act without one.
        self.needs_mask = bool((self.traits.facts if stored is None else stored).get(MASKS))
        #: Targets take the best legal action of the next observation.
        self.needs_next_masks = False
        if stored is None:
            self.check_environments()

    def encode_as(self, spaces: Spaces) -> None:
        """Before anything is built on it."""
        self.encoded = spaces
        self.observations = Observations(spaces.observation, self.observations.frames, self._newest)
        if self.actions.num_continuous:
            self.actions = read_actions(spaces.action, self._newest)

    def for_group(self, group: PlayerGroup) -> "EnvironmentSpec":
        own = copy.copy(self)
        own.group, own.needs_mask = group, group.has_masks
        own.spaces = own.encoded = Spaces(group.observation, group.action)
        own.observations = Observations(group.observation, self.observations.frames, self._newest)
        own.actions = read_actions(group.action, self._newest)
        return own

    def check_environments(self) -> None:
        """Find and check now what training is going to need."""
        _ = self.traits, self.eval_traits

    @functools.cached_property
    def traits(self) -> Traits:
        return Traits(self._find_factory(), self._stored, self._newest)

    @functools.cached_property
    def eval_traits(self) -> Traits:
        """It is `traits` itself, unless an environment was given just for evaluation."""
        if self._find_eval_factory is None:
            return self.traits
        in_training = self._stored or self.traits.facts
        expected = self.spaces.record() | {MASKS: in_training.get(MASKS)}
        expected |= {GAME: self.game.record()} if self.game else {}
        return Traits(self._find_eval_factory(), expected, self._newest)

    @property
    def has_traits(self) -> bool:
        """Whether anything has needed the environment yet."""
        return "traits" in vars(self)

    @property
    def num_actions(self) -> int:
        """A policy has an output for each discrete option and each continuous number."""
        return self.actions.size

    @property
    def is_discrete(self) -> bool:
        return self.actions.kind == "discrete"

    @property
    def example(self) -> Array:
        """A first observation. It is blank in a game, or if nothing has needed the environment."""
        if self.game or not self.has_traits:
            return np.zeros(self.observations.spec.resolve(), self.observations.spec.dtype)
        example: Array = self.observations.with_frames(self.traits.frame(self.observations)[None])[
            0
        ]
        return example

    @property
    def has_raw_units(self) -> bool:
        """Whether its first observation, or its bounds, show numbers that need scaling."""
        if self.observations.has_images or (self.has_traits and self.traits.normalizes):
            return False
        sizes = [abs(self.example)] if self.observations.spec.dtype == "float32" else []
        for part in self.observations.parts:
            if isinstance(part.space, spaces.Box) and not part.is_bytes:
                size = np.maximum(abs(part.space.low), abs(part.space.high))
                if np.any((size > 0) & (size < 1 / _RAW)):
                    return True
                sizes.append(size[size < NO_BOUND])
        return any(np.any(size > _RAW) for size in sizes)

    @property
    def facts(self) -> dict[str, Any]:
        """What a run records about the environment, beyond its name."""
        return {**self.spaces.record(), **self.traits.facts, **self.stored_facts}

    @property
    def stored_facts(self) -> dict[str, Any]:
        """Those that need no look at the environment."""
        own = {} if self.encoded is self.spaces else {_OF_WEIGHTS: self.encoded.record()}
        return {**self._stored, **own}

    @functools.cached_property
    def contents(self) -> dict[str, str]:
        """Digests of the user's own code and objects, by setting."""
        if not self.has_traits:
            return {}
        factory = self.traits.factory
        recipes = {"env": factory.recipe}
        if self._find_eval_factory:
            recipes["eval_env"] = self.eval_traits.factory.recipe
        if not all(isinstance(x, type) and is_from_a_library(x) for x in factory.wrappers):
            recipes["wrapper"] = list(factory.wrappers)
        return {name: digest(recipe) for name, recipe in recipes.items() if recipe is not None}

    def fact(self, name: str) -> Any:
        """It looks at the environment only if the run is too old to have recorded this."""
        return self._stored[name] if name in self._stored else self.facts.get(name)

    @property
    def suited_presets(self) -> list[str]:
        """The names of presets that suit this environment, best first."""
        traits = self.traits
        names = [*traits.factory.presets, *filter(None, [traits.hints.preset])]
        if self.game:
            names += presets_for(self.game, self.observations.has_images)
        if self._newest and self.observations.has_images:
            names.append("image")
        if traits.module.startswith("gymnasium.envs.mujoco"):
            names.append("mujoco")
        if not self.actions.choices:
            names.append("continuous")
        if isinstance(self.spaces.observation, spaces.Discrete):
            names.append("tabular")
        return [*names, "vector"]

    @property
    def instance(self) -> Any:
        """The user's own environment, if training has one and has looked at it."""
        return self.traits.factory.instance if self.has_traits else None

    def num_envs(self, wanted: int) -> int:
        """How many environments there can be, where a preset wants some."""
        return self.traits.width or (wanted if wanted == 1 or self.traits.allows_copies else 1)

    def for_algorithm(self, name: str, kinds: Sequence[str]) -> "EnvironmentSpec":
        """The environment as an algorithm that takes these kinds of action sees it."""
        actions = self.actions
        if actions.kind in kinds:
            return self
        if (
            isinstance(actions, CompositeActions)
            and not actions.num_continuous
            and "discrete" in kinds
        ):
            env_spec = copy.copy(self)
            env_spec.actions = JointActions(actions)
            return env_spec
        if actions.choices and actions.num_continuous:
            need = "actions that are all discrete or all continuous. Use ppo or a2c"
        elif "bounded" not in kinds:
            need = (
                "Discrete, MultiDiscrete or MultiBinary actions. Use sac, td3, ddpg, ppo or a2c, "
                "or number the actions, as gymnasium.wrappers.DiscretizeAction does"
            )
        elif actions.choices:
            need = "continuous actions (a Box). Use ppo, a2c, sac or a Q-learner such as dqn"
        else:
            need = "finite bounds on every dimension. Give the Box bounds, or use ppo or a2c"
        raise UsageError(
            f"{self.id} has the action space {self.spaces.action}, but {name} needs {need}."
        )

    def checksums(self) -> object:
        """What changes if the user steps or alters an environment that is theirs."""
        return None if self.instance is None else Carried(self.instance).all_checksums()
