"""Opens a task's environments: for training, for evaluation, or for the user."""

import copy
import functools
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from typing import Any

import gymnasium as gym
import numpy as np

from twinrl.backends.state import State
from twinrl.common.core.actions import Actions
from twinrl.common.core.config import Config
from twinrl.common.core.observations import Observations
from twinrl.common.core.protocols import Envs
from twinrl.common.envs.carried import Carried
from twinrl.common.envs.lane import Lane
from twinrl.common.envs.layers import layers_of, members_of
from twinrl.common.envs.local import LocalEnvs
from twinrl.common.envs.normalizers import Normalizers
from twinrl.common.envs.origins import CannotMake, Origin
from twinrl.common.envs.probe import Probe
from twinrl.common.envs.simulator import Simulator
from twinrl.common.envs.task import Task
from twinrl.common.envs.vector import VectorEnvs
from twinrl.common.envs.workers import WorkerEnvs, open_in_workers
from twinrl.errors import UsageError


def make(
    probe: Probe,
    moments: State,
    stack: ExitStack,
    render_mode: str | None = None,
    checked: bool = False,
) -> Any:
    """Make a copy that `stack` will close, with the normalisers' statistics."""
    asked = render_mode
    if render_mode == "human":
        _require_display()
        if "human" not in probe.render_modes and not probe.width:
            asked = "rgb_array"
    env = probe.origin.make(stack, asked if asked in probe.render_modes else None, checked)
    if render_mode and env.render_mode not in (render_mode, asked):
        reason = f"it has no {render_mode!r} render mode"
        if asked in probe.render_modes:
            reason = f"it must be made with render_mode={asked!r}, or by a function that takes that"
        raise UsageError(f"{probe.origin.name} cannot be shown: {reason}")
    Normalizers(env).load_moments(moments)
    needs_a_window = render_mode == "human" and env.render_mode != "human"
    return gym.wrappers.HumanRendering(env) if needs_a_window else env


def make_for_user(task: Task, render_mode: str | None) -> Any:
    """An environment whose observations `act` takes. The user closes it."""
    frames = task.observations.frames
    if frames > 1 and task.probe.width:
        raise UsageError("Gymnasium cannot stack the frames of a vector environment for you")
    with ExitStack() as stack:
        env = make(task.probe, task.moments, stack, render_mode, checked=True)
        stack.pop_all()
    if task.moments and task.probe.origin.instance is None:
        Normalizers(env).switch(False)
    return gym.wrappers.FrameStackObservation(env, frames) if frames > 1 else env


def open_for_training(task: Task, config: Config, draw_seed: Callable[[], int]) -> Envs:
    """`draw_seed` gives each episode its seed. If one cannot be made, the others are closed."""
    probe, origin = task.probe, task.probe.origin
    require_fit(probe, config)
    if own := origin.own_envs(config, draw_seed):
        return own
    with ExitStack() as stack:
        if probe.width or config.vectorize:
            if config.vectorize:
                env = origin.make_vector(config.num_envs, stack)
            else:
                env = make(probe, task.moments, stack, "human" if config.render else None)
            watch = None if _is_all_gymnasiums(env) else origin.watch
            envs = VectorEnvs(
                env, task.observations, task.actions, draw_seed, watch, task.needs_next_masks
            )
            envs.close = stack.pop_all().close
            return envs
        here, *elsewhere = _shares(origin, config)
        simulators = []
        if config.render:
            env = make(probe, task.moments, stack, "human")
            simulators.append(origin.simulator_type(env, task.observations, task.actions, None))
        opener = functools.partial(_open, origin, task.observations, task.actions, task.moments)
        simulators += opener(here[len(simulators) :], stack)
        simulators += open_in_workers(opener, elsewhere, stack)
        lanes = [lane_of(task, probe, simulator) for simulator in simulators]
        return (WorkerEnvs if elsewhere else LocalEnvs)(lanes, draw_seed, stack.pop_all().close)


def require_fit(probe: Probe, config: Config) -> None:
    """Refuse settings that need more of an environment than it can give."""
    name, is_instance = probe.origin.name, probe.origin.instance is not None
    if config.collectors:
        _require_fit_for_collectors(probe, config)
    if config.vectorize and not probe.origin.can_vectorize:
        raise UsageError(
            f"--vectorize needs an id with a vector_entry_point and no --wrapper, so it cannot be "
            f"used with {name}"
        )
    if probe.width and config.num_envs != probe.width:
        raise UsageError(f"--num-envs is {config.num_envs}, but {name} holds {probe.width}")
    if config.workers and probe.width:
        raise UsageError(f"--workers cannot split {name}, which is a vector environment")
    if is_instance and not probe.width and (config.workers or config.num_envs > 1):
        wish = "--workers" if config.workers else f"--num-envs {config.num_envs}"
        raise UsageError(
            f"{wish} needs new copies of {name}, which is one instance. Give a function that "
            "makes a new environment at each call."
        )
    if config.workers and config.render:
        raise UsageError("--render cannot show an environment in one of --workers")


def _require_fit_for_collectors(probe: Probe, config: Config) -> None:
    name, remedy = probe.origin.name, "Give a function that makes one new environment at each call."
    if probe.width:
        raise UsageError(f"--collectors cannot split {name}, a vector environment. {remedy}")
    if probe.origin.instance is not None:
        raise UsageError(
            f"--collectors needs new copies of {name}, which is one instance. {remedy}"
        )
    if config.workers:
        raise UsageError("--collectors are processes already, so they cannot have --workers")
    if config.render:
        raise UsageError("--render cannot show an environment in one of --collectors")


def _shares(origin: Origin, config: Config) -> list[list[int]]:
    """The numbers of the environments in this process, and then in each worker."""
    numbers = range(config.num_envs)
    threads = config.threads if origin.uses_threads else None
    processes = config.workers or threads or 1
    shares = [share.tolist() for share in np.array_split(numbers, min(processes, len(numbers)))]
    return [[], *shares] if config.workers else shares


def _open(
    origin: Origin,
    observations: Observations,
    actions: Actions,
    moments: State,
    numbers: Sequence[int],
    stack: ExitStack,
) -> list[Simulator]:
    simulators = []
    for number in numbers:
        try:
            env = origin.make(stack)
        except CannotMake as error:
            hint = ". If only one copy can be open, use --num-envs 1." if number else ""
            raise CannotMake(f"{error}{hint}") from error
        Normalizers(env).load_moments(moments)
        # Every copy would show the same.
        watch = origin.watch if number == 0 and not origin.is_well_known else None
        simulators.append(origin.simulator_type(env, observations, actions, watch))
    return simulators


def lane_of(task: Task, probe: Probe, simulator: Simulator) -> Lane:
    return probe.origin.lane_type(simulator, task.observations, task.actions, probe.hints.snapshot)


def open_window(task: Task, stack: ExitStack) -> Any:
    """An environment in which evaluations are seen, or None if there can be no new one."""
    if task.eval_probe.origin.instance is None:
        with suppress(CannotMake):
            return make(task.eval_probe, task.moments, stack, "human")
    return None


def open_for_evaluation(
    task: Task, count: int, in_training: bool, stack: ExitStack, window: Any = None
) -> list[Any]:
    """Up to `count` environments that training does not use. There may be none to be had.

    `window`, from `open_window`, is one of them.
    """
    probe = task.eval_probe
    instance = probe.origin.instance
    in_training = in_training and probe is task.probe
    if instance is not None and in_training:
        # A vector environment cannot return to its episodes, so a copy is worth more than usual.
        can_copy = probe.width and _is_all_gymnasiums(instance)
        return [stack.enter_context(closing(copy.deepcopy(instance)))] if can_copy else []
    if instance is not None:
        return [_borrowed(instance, task.moments, stack)]
    envs = [] if window is None else [_borrowed(window, task.moments, stack)]
    try:
        while len(envs) < (1 if probe.width else count):
            envs.append(make(probe, task.moments, stack))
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
