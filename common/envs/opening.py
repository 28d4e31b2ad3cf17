"""Opens environments: for training, for evaluation, or for the user."""

import copy
import functools
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from typing import Any, TypeVar

import gymnasium as gym
import numpy as np

from twinrl.backends.state import State
from twinrl.common.core.actions import Actions
from twinrl.common.core.config import Config
from twinrl.common.core.observations import Observations
from twinrl.common.core.protocols import Envs
from twinrl.common.envs.factories import CannotMake, EnvironmentFactory
from twinrl.common.envs.games.apis import game_type
from twinrl.common.envs.games.game import Game
from twinrl.common.envs.games.lineup import Player
from twinrl.common.envs.games.settings import require_fit_for_game
from twinrl.common.envs.simulators.carried import Carried
from twinrl.common.envs.simulators.chance import ChanceWatch
from twinrl.common.envs.simulators.layers import layers_of, members_of
from twinrl.common.envs.simulators.local import LocalEnvs
from twinrl.common.envs.simulators.normalizers import Normalizers
from twinrl.common.envs.simulators.running_episode import RunningEpisode
from twinrl.common.envs.simulators.simulator import Simulator
from twinrl.common.envs.simulators.workers import WorkerEnvs, open_in_workers
from twinrl.common.envs.spec import EnvironmentSpec
from twinrl.common.envs.traits import Traits
from twinrl.common.envs.vectors.vector import VectorEnvs
from twinrl.errors import UsageError

S = TypeVar("S", Simulator, Game)


def make(
    traits: Traits,
    moments: State,
    stack: ExitStack,
    render_mode: str | None = None,
    checked: bool = False,
) -> Any:
    """Make a copy that `stack` will close, with the normalisers' statistics."""
    asked = render_mode
    if render_mode == "human":
        _require_display()
        if "human" not in traits.render_modes and not (traits.width or traits.game):
            asked = "rgb_array"
    env = traits.factory.make(stack, asked if asked in traits.render_modes else None, checked)
    if render_mode and getattr(env, "render_mode", None) not in (render_mode, asked):
        reason = f"it has no {render_mode!r} render mode"
        if asked in traits.render_modes:
            reason = f"it must be made with render_mode={asked!r}, or by a function that takes that"
        raise UsageError(f"{traits.factory.name} cannot be shown: {reason}")
    Normalizers(env).load_moments(moments)
    needs_a_window = render_mode == "human" and env.render_mode != "human"
    return gym.wrappers.HumanRendering(env) if needs_a_window else env


def make_for_user(env_spec: EnvironmentSpec, render_mode: str | None) -> Any:
    """An environment whose observations `act` takes. The user closes it."""
    frames = env_spec.observations.frames
    if frames > 1 and (env_spec.traits.width or env_spec.game):
        kind = "game" if env_spec.game else "vector environment"
        raise UsageError(f"Gymnasium cannot stack the frames of a {kind} for you")
    with ExitStack() as stack:
        env = make(env_spec.traits, env_spec.moments, stack, render_mode, checked=True)
        stack.pop_all()
    if env_spec.moments and env_spec.traits.factory.instance is None:
        Normalizers(env).switch(False)
    return gym.wrappers.FrameStackObservation(env, frames) if frames > 1 else env


def open_for_training(
    env_spec: EnvironmentSpec, config: Config, draw_seed: Callable[[], int]
) -> Envs:
    """`draw_seed` gives each episode its seed. If one cannot be made, the others are closed."""
    traits = env_spec.traits
    require_fit(traits, config)
    if own := traits.factory.own_envs(config, draw_seed):
        return own
    with ExitStack() as stack:
        open_envs = _open_vector if traits.width or config.vectorize else _open_simulators
        envs = open_envs(env_spec, config, draw_seed, stack)
        envs.close = stack.pop_all().close
        return envs


def _open_vector(
    env_spec: EnvironmentSpec, config: Config, draw_seed: Callable[[], int], stack: ExitStack
) -> Envs:
    factory, spaces = env_spec.traits.factory, (env_spec.observations, env_spec.actions)
    if config.vectorize:
        env = factory.make_vector(config.num_envs, stack)
    else:
        env = make(env_spec.traits, env_spec.moments, stack, "human" if config.render else None)
    watch = None if _is_all_gymnasiums(env) else factory.watch
    return VectorEnvs(env, *spaces, draw_seed, watch, env_spec.needs_next_masks)


def _open_simulators(
    env_spec: EnvironmentSpec, config: Config, draw_seed: Callable[[], int], stack: ExitStack
) -> Envs:
    traits, spaces = env_spec.traits, (env_spec.observations, env_spec.actions)
    here, *elsewhere = _shares(traits.factory, config)
    simulators = []
    if config.render:
        env = make(traits, env_spec.moments, stack, "human")
        simulators.append(traits.factory.simulator_type(env, *spaces, None))
    adapt = functools.partial(_as_simulator, traits.factory.simulator_type, *spaces)
    opener = functools.partial(_open, traits.factory, adapt, env_spec.moments)
    simulators += opener(here[len(simulators) :], stack)
    simulators += open_in_workers(opener, elsewhere, stack)
    running_episodes = [running_episode_of(env_spec, traits, x) for x in simulators]
    return (WorkerEnvs if elsewhere else LocalEnvs)(running_episodes, draw_seed)


def open_games(env_spec: EnvironmentSpec, config: Config, stack: ExitStack) -> list[Game]:
    """Those of training."""
    traits, game = env_spec.traits, env_spec.game
    assert game
    require_fit(traits, config)
    central_state = None
    if getattr(config, "central_critic", False):
        central_state = "observations" if game.state is None else "state"
    adapt = functools.partial(_as_game, game.players, central_state)
    opener = functools.partial(_open, traits.factory, adapt, {})
    here, *elsewhere = _shares(traits.factory, config)
    return [*opener(here, stack), *open_in_workers(opener, elsewhere, stack)]


def _as_game(
    players: Sequence[Player], central_state: str | None, env: Any, watch: ChanceWatch | None
) -> Game:
    return game_type(env)(env, players, central_state, watch)


def _as_simulator(
    kind: type[Simulator],
    observations: Observations,
    actions: Actions,
    env: Any,
    watch: ChanceWatch | None,
) -> Simulator:
    return kind(env, observations, actions, watch)


def require_fit(traits: Traits, config: Config) -> None:
    """Refuse settings that need more of an environment than it can give."""
    name, is_instance = traits.factory.name, traits.factory.instance is not None
    if traits.game:
        require_fit_for_game(traits.game, name, config)
    if config.collectors_flag:
        _require_fit_for_collectors(traits, config)
    if config.vectorize and not traits.factory.can_vectorize:
        raise UsageError(
            f"--vectorize needs an id with a vector_entry_point and no --wrapper, so it cannot be "
            f"used with {name}"
        )
    if traits.width and config.num_envs != traits.width:
        raise UsageError(f"--num-envs is {config.num_envs}, but {name} holds {traits.width}")
    if config.workers and traits.width:
        raise UsageError(f"--workers cannot split {name}, which is a vector environment")
    if is_instance and not traits.width and (config.workers or config.num_envs > 1):
        wish = "--workers" if config.workers else f"--num-envs {config.num_envs}"
        raise UsageError(
            f"{wish} needs new copies of {name}, which is one instance. Give a function that "
            "makes a new environment at each call."
        )
    if config.workers and config.render:
        raise UsageError("--render cannot show an environment in one of --workers")


def _require_fit_for_collectors(traits: Traits, config: Config) -> None:
    name, flag = traits.factory.name, config.collectors_flag
    remedy = "Give a function that makes one new environment at each call."
    if traits.width:
        raise UsageError(f"{flag} cannot be used with {name}, a vector environment. {remedy}")
    if traits.factory.instance is not None:
        raise UsageError(f"{flag} needs new copies of {name}, which is one instance. {remedy}")
    if config.collectors and config.workers:
        raise UsageError("--collectors are processes already, so they cannot have --workers")
    if config.render:
        raise UsageError(f"--render cannot show an environment in another process, under {flag}")


def _shares(factory: EnvironmentFactory, config: Config) -> list[list[int]]:
    """The numbers of the environments in this process, and then in each worker."""
    numbers = range(config.num_envs)
    threads = config.threads if factory.uses_threads else None
    processes = config.workers or threads or 1
    shares = [share.tolist() for share in np.array_split(numbers, min(processes, len(numbers)))]
    return [[], *shares] if config.workers else shares


def _open(
    factory: EnvironmentFactory,
    adapt: Callable[[Any, ChanceWatch | None], S],
    moments: State,
    numbers: Sequence[int],
    stack: ExitStack,
) -> list[S]:
    simulators = []
    for number in numbers:
        try:
            env = factory.make(stack)
        except CannotMake as error:
            hint = ". If only one copy can be open, use --num-envs 1." if number else ""
            raise CannotMake(f"{error}{hint}") from error
        Normalizers(env).load_moments(moments)
        # Every copy would show the same.
        watch = factory.watch if number == 0 and not factory.is_well_known else None
        simulators.append(adapt(env, watch))
    return simulators


def running_episode_of(
    env_spec: EnvironmentSpec, traits: Traits, simulator: Simulator
) -> RunningEpisode:
    return traits.factory.episode_type(
        simulator, env_spec.observations, env_spec.actions, traits.hints.snapshot
    )


def open_window(env_spec: EnvironmentSpec, stack: ExitStack) -> Any:
    """An environment in which evaluations are seen, or None if there can be no new one."""
    if env_spec.eval_traits.factory.instance is None:
        with suppress(CannotMake):
            return make(env_spec.eval_traits, env_spec.moments, stack, "human")
    return None


def open_for_evaluation(
    env_spec: EnvironmentSpec,
    count: int,
    in_training: bool,
    stack: ExitStack,
    window: Any = None,
    render_mode: str | None = None,
) -> list[Any]:
    """Up to `count` environments that training does not use. There may be none to be had.

    `window`, from `open_window`, is one of them.
    """
    traits = env_spec.eval_traits
    instance = traits.factory.instance
    in_training = in_training and traits is env_spec.traits
    if instance is not None and in_training:
        # A vector environment cannot return to its episodes, so a copy is worth more than usual.
        can_copy = traits.width and _is_all_gymnasiums(instance)
        return [stack.enter_context(closing(copy.deepcopy(instance)))] if can_copy else []
    if instance is not None:
        _borrowed(instance, env_spec.moments, stack)
        return [make(traits, env_spec.moments, stack, render_mode)]
    envs = [] if window is None else [_borrowed(window, env_spec.moments, stack)]
    try:
        while len(envs) < (1 if traits.width else count):
            envs.append(make(traits, env_spec.moments, stack, render_mode))
    except CannotMake:
        if not (envs or in_training):
            raise
    return envs


def _borrowed(env: Any, moments: State, stack: ExitStack) -> Any:
    """For an environment that outlasts the evaluation: `stack` gives it its state back."""
    Normalizers(env).load_moments(moments)
    carried = Carried(env)
    # Many environments have no attributes to save until their first reset.
    stack.callback(carried.load_state, carried.state_before_reset(0))
    return env


def _is_all_gymnasiums(vector_env: Any) -> bool:
    """Whether it is made of Gymnasium's own parts, all of them in this process."""
    *_, bare = layers = layers_of(vector_env)
    layers += [layer for env in members_of(bare) for layer in layers_of(env)]
    own = all(type(layer).__module__.startswith("gymnasium.") for layer in layers)
    return own and not isinstance(bare, gym.vector.AsyncVectorEnv)


def _require_display() -> None:
    names = ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER")
    if sys.platform == "linux" and not any(os.environ.get(name) for name in names):
        raise UsageError("--render opens a window, but there is no display (DISPLAY is not set)")
