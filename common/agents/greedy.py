"""Epsilon-greedy acting, for any agent that can put a value on each action."""

import functools
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from twinrl.backends import Function, Spec, Update
from twinrl.backends.tensor import Array
from twinrl.common.agents.actor_state import ActorState
from twinrl.common.agents.agent import Agent
from twinrl.common.agents.exploration import (
    EpsilonConfig,
    Streaks,
    epsilon_greedy,
    greedy,
    random_legal,
)
from twinrl.common.agents.optimization import OptimizerConfig
from twinrl.common.core.batches import in_batches, on_any_batch, rounded_size


@dataclass(frozen=True, kw_only=True)
class GreedyConfig(EpsilonConfig, OptimizerConfig):
    def quick_start(self) -> dict[str, Any]:
        return super().quick_start() | {"epsilon": min(self.epsilon, 0.5)}


G = TypeVar("G", bound=GreedyConfig)


class GreedyAgent(Agent[G]):
    """The base of the Q-learners, which put a value on each action."""

    update: Update
    values_need_masks = True

    def build_exploration(self) -> None:
        self.exploration, self._streaks = self.generator("exploration"), None
        if self.config.epsilon_streak > 1:
            streaks = Streaks(self.config.num_envs, self.config.epsilon_streak, self.exploration)
            self._streaks = self.keep("streaks", streaks)

    @abstractmethod
    def exploiting_values(self, obs: Array) -> Array:
        """Each action's value: (batch, actions)."""

    def exploring_values(self, obs: Array) -> Array:
        """The same during training."""
        return self.exploiting_values(obs)

    def explore(self, obs: Array, mask: Array) -> Array:
        return self.epsilon_greedy(lambda: self.exploring_values(obs), mask)

    def epsilon_greedy(self, values: Callable[[], Array], mask: Array) -> Array:
        epsilon = self.config.epsilon_at(self.step, self.update.count)
        self.means.add({"epsilon": epsilon})
        if self._streaks:
            return self._streaks.choose(values, mask, epsilon)
        return epsilon_greedy(values, mask, epsilon, self.exploration)

    def exploit(self, obs: Array, mask: Array, rngs: Sequence[np.random.Generator]) -> Array:
        actions = greedy(on_any_batch(self.exploiting_values, obs), mask)
        for row, rng in enumerate(rngs):
            if rng.random() < self.config.evaluate_epsilon:
                actions[[row]] = random_legal(mask[[row]], rng)
        return actions

    def sample_actions(self, obs: Array, mask: Array, rng: np.random.Generator) -> Array:
        values = functools.partial(on_any_batch, self.exploiting_values, obs)
        return epsilon_greedy(values, mask, self.config.last_epsilon, rng)

    def probabilities_of(self, obs: Array, mask: Array) -> list[Array]:
        epsilon = self.config.last_epsilon
        probabilities = epsilon * mask / mask.sum(axis=1)[:, None]
        best = greedy(on_any_batch(self.exploiting_values, obs), mask)
        probabilities[np.arange(len(obs)), best] += 1 - epsilon
        return [probabilities.astype(np.float32)]

    def values_of(self, obs: Array, mask: Array) -> Array:
        values = on_any_batch(self.exploiting_values, obs)
        best: Array = np.where(mask, values, -np.inf).max(axis=1)
        return best

    def state_values_of(self, obs: Array, mask: Array) -> Array:
        best: Array = np.where(mask, self._action_values(obs, mask), -np.inf).max(axis=1)
        return best

    def q_values(self, obs: Any, mask: Any = None, *, state: ActorState | None = None) -> Array:
        """Each action's value: (actions,), or (batch, actions). Only Q-learners have it.

        `obs`, `mask` and `state` are as in `act`, but only --munchausen has a use for the mask.
        """
        query = self._query(obs, mask, state, needs_mask=False)
        values = self._action_values(query.obs, query.mask) * np.float32(self.reward_scale())
        found: Array = query.answer(values)
        return found

    def _action_values(self, obs: Array, mask: Array) -> Array:
        values = on_any_batch(self.exploiting_values, obs).astype(np.float32)
        return in_batches(
            self._without_bonus, {"obs": values, "mask": mask}, rounded_size(len(obs))
        )

    @functools.cached_property
    def _without_bonus(self) -> Function:
        row = (self.env_spec.num_actions,)
        inputs = {"obs": Spec(row).batched(), "mask": Spec(row, "bool").batched()}
        return Function(self.backend, lambda obs, mask: self.without_bonus(obs, mask), inputs)

    def call_on(
        self, function: Callable[..., Array], obs: Any, state: ActorState | None = None
    ) -> Array:
        """Call a compiled function on one observation, or a batch, as the environment gives it."""
        batch, single = self.env_spec.observations.encode_batch(obs)
        result: Array = function(obs=self._see(batch, state)[0])
        return result[0] if single else result
