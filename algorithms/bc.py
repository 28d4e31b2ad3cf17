"""Behaviour cloning: supervised learning of a dataset's actions. Rewards play no part."""

from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np
from scipy.special import softmax

from twinrl.backends import Tensor, ops
from twinrl.backends.tensor import Array
from twinrl.common.agents import offline_presets
from twinrl.common.agents.actors import ActorAgent, ActorConfig
from twinrl.common.agents.exploration import greedy
from twinrl.common.agents.offline import OfflineAgent
from twinrl.common.commands import script
from twinrl.common.core.actions import ContinuousActions
from twinrl.common.core.batches import on_any_batch
from twinrl.common.core.protocols import Metrics
from twinrl.common.nets.distributions import Categorical

OF_VALUES = ("gamma", "n_step", "clip_rewards")
OF_PRIORITIES = ("prioritized", "priority_exponent", "importance_exponent", "importance_duration")


class BC(OfflineAgent[ActorConfig], ActorAgent[ActorConfig]):
    """Behaviour cloning, from a dataset (Pomerleau, 1988)."""

    name = "bc"
    config_type = ActorConfig
    presets = offline_presets.DISCRETE | offline_presets.CONTINUOUS
    action_kinds = ("discrete", "bounded", "unbounded")
    unused_settings = (*OfflineAgent.unused_settings, *OF_VALUES, *OF_PRIORITIES)

    def build_policy(self) -> None:
        self.build_actor(self.env_spec.num_actions)
        self._outputs = self.compile(self.outputs)

    def build_learner(self) -> None:
        self.build_replay()
        specs = self.replay.batch_specs(self.config.batch_size)
        self._fields = [name for name in specs if name in ("obs", "action", "mask")]
        inputs = {name: specs[name] for name in self._fields}
        update = self.config.make_update(self.loss, inputs, [self.actor], self.generator("noise"))
        self.update = self.keep("update", update)

    def outputs(self, obs: Tensor) -> Tensor:
        """Logits, or else the action."""
        return (
            ops.tanh(self.actor(obs))
            if self.env_spec.actions.kind == "bounded"
            else self.actor(obs)
        )

    def loss(self, obs: Tensor, action: Tensor, mask: Tensor | None = None) -> dict[str, Tensor]:
        """The cross-entropy among the legal actions, or else the squared error."""
        if mask is None:
            return {"loss": ops.square(self.outputs(obs) - action).mean()}
        return {"loss": -Categorical(self.outputs(obs), mask).log_prob(action).mean()}

    def learn(self) -> Iterator[Metrics]:
        lr = self.config.lr_at(self.step)
        _, batch = self.draw_batch()
        outputs = self.update({name: batch[name] for name in self._fields}, lr)
        yield {"loss": outputs["loss"], "lr": lr, "gradient_norm": self.update.gradient_norm}

    def exploit(self, obs: Array, mask: Array, rngs: Sequence[np.random.Generator]) -> Array:
        outputs = on_any_batch(self._outputs, obs)
        return greedy(outputs, mask) if self.env_spec.is_discrete else outputs

    def sample_actions(self, obs: Array, mask: Array, rng: np.random.Generator) -> Array:
        if not self.env_spec.is_discrete:
            return super().sample_actions(obs, mask, rng)
        return greedy(on_any_batch(self._outputs, obs) + rng.gumbel(size=mask.shape), mask)

    def probabilities_of(self, obs: Array, mask: Array) -> list[Array]:
        return [softmax(np.where(mask, on_any_batch(self._outputs, obs), -np.inf), axis=1)]

    def exported(self, obs: Tensor) -> dict[str, Tensor]:
        if self.env_spec.is_discrete:
            return {"logits": self.outputs(obs)}
        actions = cast(ContinuousActions, self.env_spec.actions)
        return {"action": actions.decode_in_graph(self.outputs(obs))}


if __name__ == "__main__":
    script.main(BC)
