"""The policy of an actor that gives one continuous action."""

from collections.abc import Callable
from typing import cast

import numpy as np

from twinrl.backends import Function, Tensor
from twinrl.backends.tensor import Array
from twinrl.common.builder import Builder
from twinrl.common.core.actions import ContinuousActions
from twinrl.common.core.batches import on_any_batch
from twinrl.common.core.steps import Steps
from twinrl.common.policies.exploration import ActionNoise
from twinrl.common.policies.policy import Decision, Mode, Policy
from twinrl.errors import UsageError


class Deterministic(Policy):
    """Takes an actor's action, with noise while it explores.

    Args:
        builder: The agent's.
        best_action: From a batch of observations to actions in [-1, 1].
        noisy_actions: Chooses those of training, in NumPy. An offline agent has none.
        best_actions: `best_action`, if it has been compiled already.
        noise: What `NoiseConfig.make_noise` gave, to be reset at the end of each episode.
    """

    def __init__(
        self,
        builder: Builder,
        best_action: Callable[[Tensor], Tensor],
        noisy_actions: Callable[[Array], Array] | None = None,
        best_actions: Function | None = None,
        noise: ActionNoise | None = None,
    ) -> None:
        self._builder, self._best_action, self._noise = builder, best_action, noise
        self._noisy_actions = noisy_actions
        self._best_actions = best_actions or builder.compile(best_action)

    def act(self, obs: Array, mask: Array, state: Array, mode: Mode) -> Decision:
        if mode.kind == "explore" and self._noisy_actions:
            return Decision(self._noisy_actions(obs), state)
        best = on_any_batch(self._best_actions, obs)
        return Decision(
            self.sample(obs, best, mode.rngs[0]) if mode.kind == "sample" else best, state
        )

    def sample(self, obs: Array, best: Array, rng: np.random.Generator) -> Array:
        """A subclass may draw actions for `obs`, whose `best` ones are given, from `rng`."""
        name = self._builder.name
        raise UsageError(f"the policy of {name} is deterministic, so act cannot sample from it")

    def random_actions(self, mask: Array) -> Array:
        uniform = self._builder.generator("exploration").uniform(-1, 1, mask.shape)
        return uniform.astype(np.float32)

    def observe(self, steps: Steps) -> Steps:
        if self._noise:
            self._noise.reset(steps.env[steps.last])
        return steps

    def export(self, obs: Tensor) -> dict[str, Tensor]:
        actions = cast(ContinuousActions, self._builder.env_spec.actions)
        return {"action": actions.decode_in_graph(self._best_action(obs))}
