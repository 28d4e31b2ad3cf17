"""Exploration for actors: noise on continuous actions, and random actions."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from twinrl.backends.state import State
from twinrl.backends.tensor import Array
from twinrl.common.builder import Builder
from twinrl.common.core.settings import continuous_actions, one_of, setting
from twinrl.common.envs.catalog import EnvironmentConfig
from twinrl.common.policies.greedy import Streaks
from twinrl.common.policies.policy import Decision, Mode, Policy, PolicyWrapper


class RandomStart(PolicyWrapper):
    """Until --update-start, training takes `random_actions(mask)`."""

    def __init__(
        self, policy: Policy, builder: Builder, random_actions: Callable[[Array], Array]
    ) -> None:
        super().__init__(policy)
        self._clock, self._random_actions = builder.clock, random_actions
        self._end: int = 0 if builder.config.fine_tune else builder.config.update_start

    def act(self, obs: Array, mask: Array, state: Array, mode: Mode) -> Decision:
        if self._clock.step < self._end and mode.kind == "explore":
            return Decision(self._random_actions(mask), state)
        return self.policy.act(obs, mask, state, mode)


class RandomStreaks(PolicyWrapper):
    """With the chance `epsilon`, training holds a random discrete action for up to `longest` steps.

    Args:
        policy: The one that acts otherwise.
        builder: The agent's.
        epsilon: The chance that a streak starts, at each step outside one.
        longest: The most steps in a streak.
    """

    def __init__(self, policy: Policy, builder: Builder, epsilon: float, longest: int) -> None:
        super().__init__(policy)
        streaks = Streaks(builder.config.num_envs, longest, builder.generator("exploration"))
        self._streaks, self._epsilon = builder.keep("streaks", streaks), epsilon

    def act(self, obs: Array, mask: Array, state: Array, mode: Mode) -> Decision:
        decision = self.policy.act(obs, mask, state, mode)
        if mode.kind != "explore":
            return decision
        action = self._streaks.choose(lambda: decision.action, mask, self._epsilon)
        return decision._replace(action=action)


@dataclass(frozen=True, kw_only=True)
class NoiseConfig(EnvironmentConfig):
    """The settings of the noise on a deterministic actor's actions."""

    noise: str = setting(
        "gaussian", "exploration noise; ou is Ornstein-Uhlenbeck", choices=("gaussian", "ou")
    )
    noise_sigma: float = setting(
        0.1, "standard deviation of the exploration noise, for actions in [-1, 1]", at_least=0
    )
    noise_theta: float = setting(
        0.15,
        "mean reversion of ou noise at each step",
        above=0,
        at_most=1,
        needs=one_of("noise", "ou"),
    )

    def make_noise(self, builder: Builder) -> "ActionNoise":
        """Noise whose `draw()` has a row for each environment. `builder` keeps it."""
        return _kept_noise(
            builder, 1 - self.noise_theta if self.noise == "ou" else 0.0, self.noise_sigma
        )


class ActionNoise:
    """x ← kept·x + sigma·N(0, 1), for each environment and dimension."""

    def __init__(
        self, num_envs: int, size: int, kept: float, sigma: float, rng: np.random.Generator
    ) -> None:
        self._kept, self._sigma = kept, sigma
        self._rng = rng
        self._x = np.zeros((num_envs, size), np.float32)

    def draw(self) -> Array:
        fresh = self._rng.standard_normal(self._x.shape, np.float32)
        self._x = self._kept * self._x + self._sigma * fresh
        return np.array(self._x)

    def reset(self, envs: Array | int) -> None:
        self._x[envs] = 0

    def state(self) -> State:
        return {"x": self._x.copy()}

    def load_state(self, state: State) -> None:
        self._x = state["x"].copy()


@dataclass(frozen=True, kw_only=True)
class CorrelationConfig(EnvironmentConfig):
    noise_correlation: float = setting(
        0.0,
        "correlation of a continuous policy's exploration noise from step to step",
        at_least=0,
        at_most=0.999,
        needs=continuous_actions,
    )


def correlated_noise(builder: Builder) -> ActionNoise | None:
    """Standard normal noise for a Gaussian policy's samples, unless they are independent."""
    kept = getattr(builder.config, "noise_correlation", 0)
    if not kept or not builder.env_spec.actions.num_continuous:
        return None
    return _kept_noise(builder, kept, math.sqrt(1 - kept**2))


def _kept_noise(builder: Builder, kept: float, sigma: float) -> ActionNoise:
    shape = builder.config.num_envs, builder.env_spec.actions.num_continuous
    noise = ActionNoise(*shape, kept, sigma, builder.generator("exploration"))
    return builder.keep("action noise", noise)


def innovations(noise: Array, correlation: float) -> Array:
    """Recover the independent draws behind correlated noise, whose first axis is time."""
    fresh = (noise[1:] - correlation * noise[:-1]) / math.sqrt(1 - correlation**2)
    return np.concatenate([noise[:1], fresh])
