"""Exploration: epsilon-greedy over legal actions, and noise on continuous ones."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from twinrl.backends.state import State
from twinrl.backends.tensor import Array
from twinrl.common.core import schedules
from twinrl.common.core.settings import setting
from twinrl.common.envs.catalog import EnvironmentConfig


@dataclass(frozen=True, kw_only=True)
class EpsilonConfig(EnvironmentConfig):
    epsilon: float = setting(1.0, "initial probability of a random action", at_least=0, at_most=1)
    final_epsilon: float = setting(
        0.1, "final probability of a random action", at_least=0, at_most=1
    )
    epsilon_schedule: str = setting(
        "linear", "how epsilon decays", choices=("linear", "multiplicative", "constant")
    )
    schedule_duration: int = setting(1_000_000, "steps of epsilon's linear decay", at_least=1)
    epsilon_decay: float = setting(
        0.95, "factor of epsilon's multiplicative decay, for each update", above=0, at_most=1
    )
    epsilon_streak: int = setting(
        1, "most steps for which a random action is repeated (ez-greedy)", at_least=1
    )
    evaluate_epsilon: float = setting(0.05, "epsilon during evaluation", at_least=0, at_most=1)

    @property
    def last_epsilon(self) -> float:
        """Where the schedule ends."""
        falls = self.epsilon_schedule != "constant"
        return min(self.epsilon, self.final_epsilon) if falls else self.epsilon

    def epsilon_at(self, step: int, updates: int) -> float:
        floor = self.last_epsilon
        if self.fine_tune:
            return floor
        if self.epsilon_schedule == "linear":
            return schedules.linear(self.epsilon, floor, self.schedule_duration)(step)
        if self.epsilon_schedule == "multiplicative":
            return schedules.multiplicative(self.epsilon, self.epsilon_decay, floor)(updates)
        return self.epsilon


def starts_at_random(config: EnvironmentConfig) -> bool:
    """Whether a run's first actions pay little heed to its weights."""
    if isinstance(config, EpsilonConfig):
        return config.epsilon_at(0, 0) > max(config.last_epsilon, 0.25)
    return getattr(config, "update_start", 0) > 0 and not config.fine_tune


def greedy(values: Array, mask: Array) -> Array:
    best: Array = np.where(mask, values, -np.inf).argmax(axis=-1)
    return best


def greedy_choices(values: Array, mask: Array, choices: Sequence[int]) -> Array:
    """The best legal option of each of several choices, whose options lie side by side."""
    legal, best = np.where(mask, values, -np.inf), []
    for size, equal in itertools.groupby(choices):
        width = size * len(list(equal))
        own, legal = legal[:, :width], legal[:, width:]
        best.append(own.reshape(len(own), -1, size).argmax(axis=2))
    return np.concatenate(best, axis=1)


def epsilon_greedy(
    values: Callable[[], Array], masks: Array, epsilon: float, rng: np.random.Generator
) -> Array:
    """Choose a legal action for each row. The network runs only if its answer is needed."""
    exploring = (rng.random(len(masks)) < epsilon).nonzero()[0]
    needed = len(exploring) < len(masks)
    actions = greedy(values(), masks) if needed else np.zeros(len(masks), np.int64)
    if len(exploring):
        actions[exploring] = random_legal(masks[exploring], rng)
    return actions


class Streaks:
    """εz-greedy (Dabney et al., 2021): a random action is held for n steps, with chance ∝ 1/n²."""

    def __init__(self, num_envs: int, longest: int, rng: np.random.Generator) -> None:
        self._longest, self._rng = longest, rng
        self._actions, self._left = np.zeros((2, num_envs), np.int64)

    def choose(self, values: Callable[[], Array], masks: Array, epsilon: float) -> Array:
        """A streak ends early where its action is illegal."""
        self._left *= masks[np.arange(len(masks)), self._actions]
        starting = (self._rng.random(len(masks)) < epsilon) & (self._left == 0)
        if count := np.count_nonzero(starting):
            self._actions[starting] = random_legal(masks[starting], self._rng)
            self._left[starting] = np.minimum(self._rng.zipf(2, count), self._longest)
        holding = self._left > 0
        self._left -= holding
        return np.where(holding, self._actions, 0 if holding.all() else greedy(values(), masks))

    def state(self) -> State:
        return {"actions": self._actions.copy(), "left": self._left.copy()}

    def load_state(self, state: State) -> None:
        self._actions, self._left = state["actions"].copy(), state["left"].copy()


def random_legal(masks: Array, rng: np.random.Generator) -> Array:
    legal_so_far = masks.cumsum(axis=1)
    passed_over = rng.integers(legal_so_far[:, -1])
    actions: Array = (legal_so_far > passed_over[:, None]).argmax(axis=1)
    return actions


@dataclass(frozen=True, kw_only=True)
class NoiseConfig(EnvironmentConfig):
    noise: str = setting(
        "gaussian", "exploration noise; ou is Ornstein-Uhlenbeck", choices=("gaussian", "ou")
    )
    noise_sigma: float = setting(
        0.1, "standard deviation of the exploration noise, for actions in [-1, 1]", at_least=0
    )
    noise_theta: float = setting(
        0.15, "mean reversion of ou noise at each step", above=0, at_most=1
    )

    def make_noise(self, size: int, rng: np.random.Generator) -> "ActionNoise":
        kept = 1 - self.noise_theta if self.noise == "ou" else 0.0
        return ActionNoise(self.num_envs, size, kept, self.noise_sigma, rng)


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
    )

    def correlated_noise(self, size: int, rng: np.random.Generator) -> ActionNoise | None:
        """Standard normal noise for a Gaussian policy's samples, unless they are independent."""
        kept = self.noise_correlation
        if not kept or not size:
            return None
        return ActionNoise(self.num_envs, size, kept, math.sqrt(1 - kept**2), rng)


def innovations(noise: Array, correlation: float) -> Array:
    """Recover the independent draws behind correlated noise, whose first axis is time."""
    fresh = (noise[1:] - correlation * noise[:-1]) / math.sqrt(1 - correlation**2)
    return np.concatenate([noise[:1], fresh])
