"""Epsilon-greedy acting, for any agent that can put a value on each action."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from twinrl.backends import Function, Spec, Tensor
from twinrl.backends.state import State
from twinrl.backends.tensor import Array
from twinrl.common.builder import Builder
from twinrl.common.core.actions import random_legal
from twinrl.common.core.batches import in_batches, on_any_batch, rounded_size
from twinrl.common.core.clock import linear
from twinrl.common.core.settings import one_of, playing, setting
from twinrl.common.core.steps import Steps
from twinrl.common.core.values import all_set
from twinrl.common.envs.catalog import EnvironmentConfig
from twinrl.common.policies.policy import Decision, Mode, Policy


def _falling(config: "EpsilonConfig", _: Any) -> str | None:
    is_above = config.final_epsilon > config.epsilon > 0
    return f"above --epsilon {config.epsilon:g}" if is_above else None


def _from_the_start(config: "EpsilonConfig", _: Any) -> str | None:
    return "with --fine-tune" if config.fine_tune else None


@dataclass(frozen=True, kw_only=True)
class EpsilonConfig(EnvironmentConfig):
    """The settings of a `Greedy` policy."""

    epsilon: float = setting(
        1.0, "initial probability of a random action", at_least=0, at_most=1, needs=playing
    )
    final_epsilon: float = setting(
        0.1,
        "final probability of a random action",
        at_least=0,
        at_most=1,
        needs=[playing, _falling, one_of("epsilon_schedule", "linear", "multiplicative")],
    )
    epsilon_schedule: str = setting(
        "linear",
        "how epsilon decays",
        choices=("linear", "multiplicative", "constant"),
        needs=playing,
    )
    schedule_duration: int = setting(
        1_000_000,
        "steps of epsilon's linear decay",
        at_least=1,
        needs=[playing, _from_the_start, one_of("epsilon_schedule", "linear")],
    )
    epsilon_wait: int = setting(
        0,
        "most steps for which that decay waits for a termination, or for rewards that differ",
        at_least=0,
        needs=[playing, _from_the_start, one_of("epsilon_schedule", "linear")],
    )
    epsilon_decay: float = setting(
        0.95,
        "factor of epsilon's multiplicative decay, for each update",
        above=0,
        at_most=1,
        needs=[playing, _from_the_start, one_of("epsilon_schedule", "multiplicative")],
    )
    epsilon_streak: int = setting(
        1, "most steps for which a random action is repeated (ez-greedy)", at_least=1, needs=playing
    )
    evaluate_epsilon: float = setting(0.05, "epsilon during evaluation", at_least=0, at_most=1)

    @property
    def last_epsilon(self) -> float:
        """Where the schedule ends."""
        falls = self.epsilon_schedule != "constant"
        return min(self.epsilon, self.final_epsilon) if falls else self.epsilon

    def epsilon_at(self, step: int, updates: int) -> float:
        floor = self.last_epsilon
        if self.fine_tune or self.epsilon_schedule == "constant":
            return floor
        if self.epsilon_schedule == "linear":
            return linear(self.epsilon, floor, self.schedule_duration, step)
        return max(floor, self.epsilon * self.epsilon_decay**updates)

    @property
    def starts_at_random(self) -> bool:
        return self.epsilon_at(0, 0) > max(self.last_epsilon, 0.25)

    def quick_start(self) -> dict[str, Any]:
        return super().quick_start() | {"epsilon": min(self.epsilon, 0.5)}


class Greedy(Policy):
    """Takes the legal action of the highest value or, with the chance epsilon, a random one.

    Args:
        builder: The agent's, with the settings of `EpsilonConfig`.
        values: From a batch of observations to each action's value.
        noisy_values: The same in training, where the network may draw noise.
        without_bonus: Given values and a mask or None, takes off what the learner adds to rewards.
    """

    def __init__(
        self,
        builder: Builder,
        values: Callable[[Tensor], Tensor],
        noisy_values: Callable[[Tensor], Tensor] | None = None,
        without_bonus: Callable[[Tensor, Tensor | None], Tensor] = lambda values, _: values,
    ) -> None:
        self._builder, self._clock = builder, builder.clock
        self._config: EpsilonConfig = builder.config
        self._traced_values, self._without_bonus = values, without_bonus
        self._values = builder.compile(values)
        self._noisy_values = None
        if noisy_values:
            noise = builder.generator("noise")
            self._noisy_values = builder.compile(noisy_values, noise, explores=True)
        self._rng, self._streaks = builder.generator("exploration"), None
        if self._config.epsilon_streak > 1:
            streaks = Streaks(self._config.num_envs, self._config.epsilon_streak, self._rng)
            self._streaks = builder.keep("streaks", streaks)
        limit = self._config.epsilon_wait
        self._wait = builder.keep("epsilon wait", Wait(limit)) if limit else None

    def values(self, obs: Array) -> Array:
        """Each action's value for `obs`: (batch, actions)."""
        values: Array = self._values(obs=obs)
        return values

    def exploring_values(self, obs: Array) -> Array:
        """The same for the `obs` of training."""
        return self._noisy_values(obs=obs) if self._noisy_values else self.values(obs)

    def explore(self, values: Callable[[], Array], mask: Array) -> Array:
        """Choose the actions of training under `mask`. `values` is called only if it is needed."""
        step = self._clock.step
        waited = self._wait.length_at(step) if self._wait else 0
        epsilon = self._config.epsilon_at(step - waited, self._clock.updates)
        self._builder.log({"epsilon": epsilon})
        if self._streaks:
            return self._streaks.choose(lambda: greedy(values(), mask), mask, epsilon)
        return epsilon_greedy(values, mask, epsilon, self._rng)

    def act(self, obs: Array, mask: Array, state: Array, mode: Mode) -> Decision:
        if mode.kind == "explore":
            return Decision(self.explore(lambda: self.exploring_values(obs), mask), state)
        values = functools.partial(on_any_batch, self.values, obs)
        if mode.kind == "sample":
            return Decision(
                epsilon_greedy(values, mask, self._config.last_epsilon, mode.rngs[0]), state
            )
        actions = greedy(values(), mask)
        for row, rng in enumerate(mode.rngs):
            if rng.random() < self._config.evaluate_epsilon:
                actions[[row]] = random_legal(mask[[row]], rng)
        return Decision(actions, state)

    def observe(self, steps: Steps) -> Steps:
        if self._wait:
            self._wait.observe(steps)
        return steps

    def probabilities(self, obs: Array, mask: Array) -> list[Array]:
        epsilon = self._config.last_epsilon
        probabilities = epsilon * mask / mask.sum(axis=1)[:, None]
        best = greedy(on_any_batch(self.values, obs), mask)
        probabilities[np.arange(len(obs)), best] += 1 - epsilon
        return [probabilities.astype(np.float32)]

    def q_values(self, obs: Array, mask: Array) -> Array:
        inputs = {"obs": on_any_batch(self.values, obs), "mask": mask}
        return in_batches(self._plain_values, inputs, rounded_size(len(obs)))

    @functools.cached_property
    def _plain_values(self) -> Function:
        row = (self._builder.env_spec.num_actions,)
        inputs = {"obs": Spec(row).batched(), "mask": Spec(row, "bool").batched()}
        return Function(
            self._builder.backend, lambda obs, mask: self._without_bonus(obs, mask), inputs
        )

    def export(self, obs: Tensor) -> dict[str, Tensor]:
        return {"q_values": self._without_bonus(self._traced_values(obs), None)}


def greedy(values: Array, mask: Array) -> Array:
    legal = values if all_set(mask) else np.where(mask, values, -np.inf)
    best: Array = legal.argmax(-1)
    return best


def best_values(values: Array, mask: Array) -> Array:
    """For each row of `values`, the highest that `mask` allows."""
    best: Array = np.where(mask, values, -np.inf).max(axis=1)
    return best


def epsilon_greedy(
    values: Callable[[], Array], masks: Array, epsilon: float, rng: np.random.Generator
) -> Array:
    """Choose a legal action for each row. The network runs only if its answer is needed."""
    draws = rng.random(len(masks))
    if min(draws.tolist()) >= epsilon:
        return greedy(values(), masks)
    exploring = (draws < epsilon).nonzero()[0]
    needed = len(exploring) < len(masks)
    actions = greedy(values(), masks) if needed else np.zeros(len(masks), np.int64)
    actions[exploring] = random_legal(masks[exploring], rng)
    return actions


class Wait:
    """While all rewards are alike and no episode has terminated, no action can look better."""

    def __init__(self, limit: int) -> None:
        self._limit, self._length, self._is_over = limit, 0, False
        self._first_reward: float | None = None

    def observe(self, steps: Steps) -> None:
        if self._is_over or not len(steps):
            return
        if self._first_reward is None:
            self._first_reward = steps.reward.item(0)
        self._is_over = bool(steps.terminal.any() or (steps.reward != self._first_reward).any())

    def length_at(self, step: int) -> int:
        # A policy that shows it no steps must not wait for them.
        if self._first_reward is not None and not self._is_over:
            self._length = min(step, self._limit)
        return self._length

    def state(self) -> State:
        return {"length": self._length, "is_over": self._is_over, "reward": self._first_reward}

    def load_state(self, state: State) -> None:
        self._length, self._is_over = state["length"], state["is_over"]
        self._first_reward = state["reward"]


class Streaks:
    """εz-greedy (Dabney et al., 2021): a random action is held for n steps, with chance ∝ 1/n²."""

    def __init__(self, num_envs: int, longest: int, rng: np.random.Generator) -> None:
        self._longest, self._rng = longest, rng
        self._actions, self._left = np.zeros((2, num_envs), np.int64)

    def choose(self, otherwise: Callable[[], Array], masks: Array, epsilon: float) -> Array:
        """`otherwise` gives the actions outside streaks. One ends where its action is illegal."""
        draws = self._rng.random(len(masks))
        if min(draws.tolist()) >= epsilon and not any(self._left.tolist()):
            return otherwise()
        self._left *= masks[np.arange(len(masks)), self._actions]
        starting = (draws < epsilon) & (self._left == 0)
        if count := np.count_nonzero(starting):
            self._actions[starting] = random_legal(masks[starting], self._rng)
            self._left[starting] = np.minimum(self._rng.zipf(2, count), self._longest)
        holding = self._left > 0
        self._left -= holding
        return np.where(holding, self._actions, 0 if all_set(holding) else otherwise())

    def state(self) -> State:
        return {"actions": self._actions.copy(), "left": self._left.copy()}

    def load_state(self, state: State) -> None:
        self._actions, self._left = state["actions"].copy(), state["left"].copy()
