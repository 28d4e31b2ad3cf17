"""Epsilon-greedy exploration over the legal actions."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from twinrl.backends.tensor import Array
from twinrl.common import schedules
from twinrl.common.config import Config, setting


@dataclass(frozen=True, kw_only=True)
class EpsilonConfig(Config):
    epsilon: float = setting(1.0, "chance of a random action at first", at_least=0, at_most=1)
    final_epsilon: float = setting(0.1, "chance that it falls to", at_least=0, at_most=1)
    epsilon_schedule: str = setting(
        "linear", "how it falls", choices=("linear", "multiplicative", "constant")
    )
    schedule_duration: int = setting(1_000_000, "steps that a linear fall takes", at_least=1)
    epsilon_decay: float = setting(
        0.95, "factor of a multiplicative fall, applied per update", above=0, at_most=1
    )
    evaluate_epsilon: float = setting(0.05, "epsilon during evaluation", at_least=0, at_most=1)

    def epsilon_at(self, step: int, updates: int) -> float:
        floor = min(self.epsilon, self.final_epsilon)
        if self.epsilon_schedule == "linear":
            return schedules.linear(self.epsilon, floor, self.schedule_duration)(step)
        if self.epsilon_schedule == "multiplicative":
            return schedules.multiplicative(self.epsilon, self.epsilon_decay, floor)(updates)
        return self.epsilon


def greedy(values: Array, mask: Array) -> Array:
    best: Array = np.where(mask, values, -np.inf).argmax(axis=-1)
    return best


def epsilon_greedy(
    values: Callable[[], Array], mask: Array, epsilon: float, rng: np.random.Generator
) -> int:
    """Choose a legal action. The network runs only if its answer is needed."""
    if rng.random() < epsilon:
        legal = np.flatnonzero(mask)
        return int(legal[rng.integers(len(legal))])
    return int(greedy(values(), mask))
