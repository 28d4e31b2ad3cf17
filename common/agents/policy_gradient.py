"""What A2C and PPO share: an actor, a critic, and advantages from GAE."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar, cast

import numpy as np

from twinrl.backends import Function, Layers, Network, Spec, Tensor, ops
from twinrl.backends.layers import filled, orthogonal
from twinrl.backends.tensor import Array
from twinrl.common.agents.exploration import greedy
from twinrl.common.agents.on_policy import OnPolicyAgent, OnPolicyConfig
from twinrl.common.agents.presets import A2C_PRESETS
from twinrl.common.core.actions import ContinuousActions
from twinrl.common.core.batches import on_any_batch
from twinrl.common.core.settings import setting
from twinrl.common.nets.distributions import Categorical, Gaussian
from twinrl.common.nets.torsos import HiddenLayers, NetworkConfig
from twinrl.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class PolicyGradientConfig(OnPolicyConfig, NetworkConfig):
    gae_lambda: float = setting(0.95, "0 trusts the critic, 1 the rewards", at_least=0, at_most=1)
    normalize_advantages: bool = setting(False, "give each rollout's mean 0 and variance 1")
    value_weight: float = setting(0.5, "of the critic's squared error in the loss", at_least=0)
    entropy_weight: float = setting(0.0, "of the policy's entropy, as a bonus", at_least=0)
    log_std: float = setting(
        0.0, "first log of a continuous action's spread", at_least=-20, at_most=5
    )
    evaluate_greedy: bool = setting(True, "evaluate the likeliest action instead of a sample")

    def check(self) -> None:
        super().check()
        if self.normalize_advantages and self.rollout_steps == self.num_envs == 1:
            raise UsageError(
                "one advantage cannot be normalised; raise --rollout-steps, or add "
                "--no-normalize-advantages"
            )


P = TypeVar("P", bound=PolicyGradientConfig)
_STORED = ("obs", "mask", "action")


class PolicyGradientAgent(OnPolicyAgent[P]):
    """Actor and critic share their hidden layers on images, and have their own otherwise."""

    config_type = cast("type[P]", PolicyGradientConfig)
    presets = A2C_PRESETS
    action_kinds = ("discrete", "bounded", "unbounded")

    @abstractmethod
    def policy_loss(self, log_prob: Tensor, old_log_prob: Tensor, advantage: Tensor) -> Tensor:
        """Return one value for each sample. `old_log_prob` is that of the policy that acted."""

    def build_policy(self) -> None:
        task, obs = self.task, self.task.observations.spec
        self._body = self.body(self.config.network)
        self.torso = None
        if task.observations.is_image:
            self.torso = self.make_network("torso", self._hidden, obs)
        # So small a gain makes the first policy all but uniform.
        self.actor = self._make_head("actor", task.num_actions, gain=0.01)
        self.critic = self._make_head("critic", 1, gain=1)
        self.spread = None if task.is_discrete else self.make_network("spread", self._log_std)
        self.exploration = self.generator("exploration")
        self._acting = self.compile(self._acting_outputs)

    def _hidden(self, layers: Layers, obs: Tensor) -> Tensor:
        hidden = HiddenLayers(layers, self.config, self._body, orthogonal(math.sqrt(2)))
        return hidden.features(self.inputs(obs), self.config.hidden)

    def _make_head(self, name: str, units: int, gain: float) -> Network:
        def forward(layers: Layers, obs: Tensor) -> Tensor:
            features = self.torso(obs) if self.torso else self._hidden(layers, obs)
            return layers.dense("output", features, units, orthogonal(gain))

        return self.make_network(name, forward, self.task.observations.spec)

    def _log_std(self, layers: Layers) -> Tensor:
        return layers.parameter("log_std", (1, self.task.num_actions), filled(self.config.log_std))

    def build_learner(self) -> None:
        super().build_learner()
        number = Spec(())
        inputs = self.batch_specs(*_STORED, old_log_prob=number, advantage=number, target=number)
        trained = [net for net in (self.torso, self.actor, self.critic, self.spread) if net]
        update = self.config.make_update(self.loss, inputs, trained, self.batch_rng)
        self.update = self.keep("update", update)
        self._values = self.compile(self.value)
        self._log_probs = Function(
            self.backend,
            lambda obs, mask, action: self.distribution(obs, mask).log_prob(action),
            {name: self.rollout.specs[name].batched() for name in _STORED},
        )

    def distribution(self, obs: Tensor, mask: Tensor) -> Categorical | Gaussian:
        if self.spread:
            return Gaussian(self.actor(obs), self.spread())
        return Categorical(self.actor(obs), mask)

    def value(self, obs: Tensor) -> Tensor:
        return self.critic(obs).reshape(-1)

    def loss(
        self,
        obs: Tensor,
        mask: Tensor,
        action: Tensor,
        old_log_prob: Tensor,
        advantage: Tensor,
        target: Tensor,
    ) -> dict[str, Tensor]:
        config, policy = self.config, self.distribution(obs, mask)
        policy_loss = self.policy_loss(policy.log_prob(action), old_log_prob, advantage).mean()
        value_loss = ops.square(self.value(obs) - target).mean()
        entropy = policy.entropy().mean()
        loss = policy_loss + config.value_weight * value_loss
        if config.entropy_weight:
            loss -= config.entropy_weight * entropy
        return {"loss": loss, "value_loss": value_loss, "entropy": entropy}

    def training_columns(self) -> dict[str, Array]:
        target, values = self.returns(
            lambda obs, mask: self._values(obs=obs), self.config.gae_lambda
        )
        advantage = target - values
        if self.config.normalize_advantages:
            advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        # From the weights that acted and the moments just refitted, so PPO's ratio starts at 1.
        old_log_prob = self.rollout.apply(self._log_probs, *_STORED)
        stored = {name: self.rollout.columns[name] for name in _STORED}
        return stored | {"old_log_prob": old_log_prob, "advantage": advantage, "target": target}

    def explore(self, obs: Array, mask: Array) -> Array:
        return self._sample(self._acting(obs=obs), mask, self.exploration)

    def exploit(self, obs: Array, mask: Array, rngs: Sequence[np.random.Generator]) -> Array:
        outputs = on_any_batch(self._acting, obs)
        if self.config.evaluate_greedy or not rngs:
            return outputs[:, : self.task.num_actions] if self.spread else greedy(outputs, mask)
        samples = [self._sample(outputs[[i]], mask[[i]], rng) for i, rng in enumerate(rngs)]
        return np.concatenate(samples)

    def _acting_outputs(self, obs: Tensor) -> Tensor:
        """The logits, or the means followed by the standard deviations."""
        outputs = self.actor(obs)
        if not self.spread:
            return outputs
        return ops.concatenate(
            [outputs, ops.broadcast_to(ops.exp(self.spread()), outputs.shape)], 1
        )

    def _sample(self, outputs: Array, mask: Array, rng: np.random.Generator) -> Array:
        if not self.spread:
            # The largest of logits plus Gumbel noise is a sample of their softmax.
            return greedy(outputs + rng.gumbel(size=outputs.shape), mask)
        mean, std = outputs[:, : self.task.num_actions], outputs[:, self.task.num_actions :]
        actions: Array = mean + std * rng.standard_normal(mean.shape, np.float32)
        return actions

    def exported(self, obs: Tensor) -> dict[str, Tensor]:
        if isinstance(self.task.actions, ContinuousActions):
            return {"action": self.task.actions.decode_in_graph(self.actor(obs))}
        return {"logits": self.actor(obs)}
