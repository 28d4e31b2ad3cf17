"""What one look at an environment shows, before any training."""

import copy
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple, cast

import gymnasium as gym

from twinrl.backends.tensor import Array
from twinrl.common.core import masks, stored_spaces
from twinrl.common.core.actions import read_actions
from twinrl.common.core.goals import has_goals
from twinrl.common.core.leaves import Space
from twinrl.common.core.observations import Observations
from twinrl.common.core.values import shown
from twinrl.common.envs.factories import CannotMake, EnvironmentFactory, FunctionFactory, innermost
from twinrl.common.envs.games.lineup import GAME, Lineup
from twinrl.common.envs.games.survey import survey
from twinrl.common.envs.simulators.layers import is_game, layers_of, members_of
from twinrl.common.envs.simulators.mask_sources import find_getter
from twinrl.common.envs.simulators.normalizers import Normalizers, epsilon_of, moments_in
from twinrl.common.envs.simulators.outputs import blaming, checked_call
from twinrl.common.envs.simulators.scoring import REWARD_WRAPPERS, Scoring
from twinrl.common.envs.vectors.masks import VectorMasks
from twinrl.common.envs.vectors.stable_baselines import FromVecEnv
from twinrl.common.envs.vectors.vector import autoreset_mode
from twinrl.errors import UsageError

log = logging.getLogger(__name__)

#: A record of spaces has this key if they are a dataset's, since the run had no environment.
FROM_DATASET = "from_dataset"
#: And these if the environment has masks, or one NormalizeObservation that an export can hold.
MASKS, EPSILON = "masks", "normalize_epsilon"
_CHANGING_WRAPPERS = (
    *(gym.ObservationWrapper, gym.ActionWrapper, gym.wrappers.FrameStackObservation),
    *(gym.vector.VectorObservationWrapper, gym.vector.VectorActionWrapper),
    *REWARD_WRAPPERS,
)


class Hints(NamedTuple):
    """What one of twinrl's own environments says of itself, as its `twinrl_hints`."""

    #: The preset that suits it best.
    preset: str | None = None
    #: Arrays in its `info` that show how an episode ended.
    snapshot: Sequence[str] = ()


class Spaces(NamedTuple):
    observation: Space
    action: Space

    @classmethod
    def of(cls, env: Any, name: str) -> "Spaces":
        prefix = "single_" if isinstance(env, gym.vector.VectorEnv) else ""
        found = {
            f"{prefix}{x}_space": getattr(env, f"{prefix}{x}_space", None) for x in cls._fields
        }
        for attribute, space in found.items():
            if not isinstance(space, gym.Space):
                raise UsageError(
                    f"the {attribute} of {name} is {shown(space)}, not one of gymnasium.spaces"
                )
        return cls(*found.values())  # type: ignore[arg-type]

    @classmethod
    def recorded_in(cls, record: Mapping[str, Any]) -> "Spaces | None":
        """The oldest runs recorded their spaces only as text."""
        if "spaces" not in record:
            return None
        try:
            return cls(*(stored_spaces.rebuild(record["spaces"][x]) for x in cls._fields))
        except (LookupError, TypeError, ValueError, AssertionError) as error:
            raise UsageError(
                f"the spaces in the run's config.json are damaged: {error!r}"
            ) from error

    def record(self) -> dict[str, Any]:
        named = self._asdict().items()
        texts = {f"{kind}_space": str(space) for kind, space in named}
        return texts | {"spaces": {kind: stored_spaces.describe(space) for kind, space in named}}

    def difference_from(self, record: Mapping[str, Any], name: str) -> str | None:
        """Say how these, the spaces of the environment `name`, differ from recorded ones."""
        expected = Spaces.recorded_in(record)
        if expected and record.get(FROM_DATASET):
            return self.misfit_for(expected, name)
        for kind, space in self._asdict().items():
            text = record.get(f"{kind}_space", str(space))
            problem = None
            if expected:
                problem = stored_spaces.difference(getattr(expected, kind), space, kind == "action")
            elif stored_spaces.outline(text) != stored_spaces.outline(str(space)):
                problem = f"is {space}, not {text}"
            elif text != str(space):
                log.warning(f"warning: the {kind} space of {name} is {space}, but was {text}")
            if problem:
                return f"the {kind} space of {name} {problem} as in training"
        return None

    def encodes_like(self, other: "Spaces") -> bool:
        return not (
            stored_spaces.difference(self.observation, other.observation, for_actions=False)
            or stored_spaces.difference(self.action, other.action, for_actions=True)
        )

    def misfit_for(self, data: "Spaces", name: str) -> str | None:
        """Say why these, the spaces of the environment `name`, do not go with a dataset's."""
        for kind, own, other in zip(self._fields, self, data, strict=True):
            if problem := stored_spaces.misfit(other, own, for_actions=kind == "action"):
                return f"the {kind} space of {name} {problem}"
        return None


class Traits:
    """Makes a copy, resets it and closes it again. An instance is only reset.

    A game is also played at random for a while. Its `spaces` are those of its first player.
    """

    game: Lineup | None = None

    def __init__(
        self, factory: EnvironmentFactory, expected: Mapping[str, Any], nested_images: bool
    ) -> None:
        self.factory = factory
        self._allows_copies: bool | None = None
        with ExitStack() as stack:
            env = factory.make(stack)
            if isinstance(factory, FunctionFactory):
                self._make_another(env, stack)
            if expected and is_game(env) != (GAME in expected):
                kinds = "a game, unlike" if is_game(env) else "not a game, unlike"
                raise UsageError(f"{factory.name} is {kinds} the environment of training")
            if is_game(env):
                self._survey(env, Lineup.recorded_in(expected))
                return
            self.spaces = Spaces.of(env, factory.name)
            if difference := self.spaces.difference_from(expected, factory.name):
                raise UsageError(difference)
            self._examine(env)
            with blaming(factory.name, "at the first reset"):
                self._reset(env, Observations(self.spaces.observation, 1, nested_images))
        if expected.get(MASKS):
            self.require_masks()

    def _survey(self, env: Any, expected: Lineup | None) -> None:
        with blaming(self.factory.name, "in random play"):
            self.game = game = survey(env, expected)
        if expected and (difference := game.difference_from(expected)):
            raise UsageError(f"{self.factory.name} {difference} as in training")
        self.spaces = Spaces(game.players[0].observation, game.players[0].action)
        self._examine(env)
        self.facts[GAME] = game.record()

    def require_masks(self) -> None:
        if not self.facts.get(MASKS):
            raise UsageError(
                f"the policy learnt under action masks, but {self.factory.name} offers none. If "
                "every action is legal there, give it a mask that says so"
            )

    def _examine(self, env: Any) -> None:
        #: How many environments it is, if it is a vector environment.
        self.width: int | None = env.num_envs if isinstance(env, gym.vector.VectorEnv) else None
        if self.width:
            # Each refuses what it cannot read.
            autoreset_mode(env)
            Scoring(env)
        #: Permutations of the flat observation and of the actions that keep the rules.
        self.symmetries: list[tuple[Array, Array]] = []
        self.hints = Hints()
        # A wrapper may have changed what these describe.
        if not self.factory.wrappers:
            self.symmetries = getattr(env.unwrapped, "symmetries", [])
            self.hints = getattr(env.unwrapped, "twinrl_hints", Hints())
        self.module = type(env.unwrapped).__module__
        self.render_modes = getattr(env, "metadata", {}).get("render_modes") or []
        moments = moments_in(Normalizers(env).state())
        self.normalizes, self.scales_rewards = (
            bool(moments.get(x)) for x in ("obs_rms", "return_rms")
        )
        self.changes_rewards = any(isinstance(x, REWARD_WRAPPERS) for x in _layers_with_a_copy(env))
        self.facts = self.factory.facts(env)
        if self.normalizes:
            self.facts[EPSILON] = epsilon_of(_layers_with_a_copy(env))
        #: They outlive the copy's closing, so they are taken only from a goal environment.
        self.goal_methods = _goal_methods(env) if has_goals(self.spaces.observation) else {}
        self.afterstates = _afterstates(env)

    def _reset(self, env: Any, observations: Observations) -> None:
        obs, self.info = checked_call(env.reset, "reset", seed=0)
        self._first_obs = copy.deepcopy(obs)
        self.frame(observations)
        if read_actions(self.spaces.action).choices and self._mask(env, obs) is not None:
            self.facts[MASKS] = True

    def frame(self, observations: Observations) -> Array:
        """Its first observation, encoded."""
        if self.width:
            frames = observations.encode_rows(self._first_obs, self.width)
        else:
            frames = observations.stack([observations.encode(self._first_obs)])
        frame: Array = frames[0]
        return frame

    def _mask(self, env: Any, obs: Any) -> Any:
        if self.width:
            actions = read_actions(self.spaces.action)
            return VectorMasks(env, self.spaces.observation, actions).offered(obs, self.info)
        return masks.offered(
            obs, self.info, masks.key_in_observations(*self.spaces), find_getter(env)
        )

    @property
    def allows_copies(self) -> bool:
        """Whether several can be open at once. It is tried only if asked, since that takes time."""
        if self.factory.instance is not None or self.factory.is_well_known:
            return self.factory.is_well_known
        if self._allows_copies is None:
            with ExitStack() as stack:
                self._make_another(self.factory.make(stack), stack)
        return bool(self._allows_copies)

    def _make_another(self, first: Any, stack: ExitStack) -> None:
        """`stack` is to close `first`, unless that turns out to be the user's own."""
        self._allows_copies = False
        with suppress(CannotMake), ExitStack() as other:
            self._allows_copies = innermost(self.factory.make(other)) is not innermost(first)
            if not self._allows_copies:
                # As with `lambda: env`.
                self.factory.instance = first
                stack.pop_all()
                other.pop_all()


def _layers_with_a_copy(env: Any) -> list[Any]:
    """Those of a vector environment go on with its first member's, if that is in this process."""
    layers = layers_of(env)
    members = members_of(layers[-1])
    if isinstance(layers[-1], FromVecEnv):
        layers.append(layers[-1].venv.unwrapped)
    return layers + (layers_of(members[0]) if members else [])


def _goal_methods(env: Any) -> dict[str, Callable[..., Any]]:
    """Each from the outermost layer that has it."""
    methods = {}
    for layer in reversed(_layers_with_a_copy(env)):
        for name in ("compute_reward", "compute_terminated"):
            method = getattr(layer, name, None)
            if callable(method) and not getattr(method, "__isabstractmethod__", False):
                methods[name] = method
    return methods


def _afterstates(env: Any) -> Callable[[Array], Any] | None:
    """From the outermost layer that has it, unless one further out changes what it foretells."""
    for layer in _layers_with_a_copy(env):
        if callable(method := getattr(layer, "afterstates", None)):
            return cast("Callable[[Array], Any]", method)
        if isinstance(layer, _CHANGING_WRAPPERS):
            break
    return None
