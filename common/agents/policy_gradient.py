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
from twinrl.common.agents import measures
from twinrl.common.agents.diagnostics import log_builtin
from twinrl.common.agents.exploration import (
    CorrelationConfig,
    greedy,
    greedy_choices,
    innovations,
)
from twinrl.common.agents.on_policy import OnPolicyAgent, OnPolicyConfig
from twinrl.common.agents.presets import A2C_PRESETS
from twinrl.common.agents.recurrence import add_recurrence
from twinrl.common.core.actions import CompositeActions, ContinuousActions
from twinrl.common.core.batches import on_any_batch
from twinrl.common.core.settings import setting
from twinrl.common.nets.distributions import Categorical, Gaussian, Joint
from twinrl.common.nets.torsos import HiddenLayers, NetworkConfig
from twinrl.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class PolicyGradientConfig(OnPolicyConfig, NetworkConfig, CorrelationConfig):
    """The settings of a `PolicyGradientAgent`. Extend it as a frozen dataclass."""

    gae_lambda: float = setting(
        0.95, "lambda of GAE; 0 is one-step TD, 1 Monte Carlo", at_least=0, at_most=1
    )
    normalize_advantages: bool = setting(
        False, "give each rollout's advantages mean 0 and variance 1"
    )
    value_weight: float = setting(0.5, "weight of the value loss", at_least=0)
    entropy_weight: float = setting(0.0, "weight of the entropy bonus", at_least=0)
    log_std: float = setting(
        0.0,
        "initial log standard deviation of continuous actions",
        at_least=-20,
        at_most=5,
        on_load="inherit",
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
    """The base of actor-critics that learn from rollouts. Define `policy_loss`.

    Actor and critic share their hidden layers on images or below a recurrent layer. Otherwise each
    has its own.
    """

    config_type = cast("type[P]", PolicyGradientConfig)
    presets = A2C_PRESETS
    action_kinds = ("discrete", "bounded", "unbounded", "composite")

    @abstractmethod
    def policy_loss(self, log_prob: Tensor, old_log_prob: Tensor, advantage: Tensor) -> Tensor:
        """Return the policy's loss for each sample.

        Args:
            log_prob: The action's log-probability under the current policy.
            old_log_prob: The same under the policy that acted.
            advantage: The action's advantage, from GAE.
        """

    def build_policy(self) -> None:
        env_spec, obs = self.env_spec, self.env_spec.observations.spec
        self._body = self.body(self.config.network)
        self.recurrence = add_recurrence(self, self._hidden)
        self.torso = None
        if env_spec.observations.has_images and not self.recurrence:
            self.torso = self.make_network("torso", self._hidden, obs)
        # So small a gain makes the first policy all but uniform.
        self.actor = self._make_head("actor", env_spec.num_actions, gain=0.01)
        self.critic = self._make_head("critic", 1, gain=1)
        self.spread = None
        if env_spec.actions.num_continuous:
            self.spread = self.make_network("spread", self._log_std)
        self._num_logits = env_spec.num_actions - env_spec.actions.num_continuous
        self.exploration = self.generator("exploration")
        noise = self.config.correlated_noise(env_spec.actions.num_continuous, self.exploration)
        self._correlated = noise and self.keep("action noise", noise)
        self._acting = self.compile(self._acting_outputs, explores=True)

    def _hidden(self, layers: Layers, obs: Tensor) -> Tensor:
        init = orthogonal(math.sqrt(2))
        hidden = HiddenLayers(layers, self.config, self.env_spec.observations, self._body, init)
        return hidden.features(self.inputs(obs), self.config.hidden)

    def _make_head(self, name: str, units: int, gain: float) -> Network:
        def forward(layers: Layers, obs: Tensor) -> Tensor:
            return layers.dense("output", self._features(layers, obs), units, orthogonal(gain))

        return self.make_network(name, forward, self.policy_input)

    def _features(self, layers: Layers, obs: Tensor) -> Tensor:
        if self.recurrence:
            return obs
        return self.torso(obs) if self.torso else self._hidden(layers, obs)

    def _log_std(self, layers: Layers) -> Tensor:
        shape = (1, self.env_spec.actions.num_continuous)
        return layers.parameter("log_std", shape, filled(self.config.log_std))

    def build_learner(self) -> None:
        super().build_learner()
        number = Spec(())
        inputs = self.batch_specs(*_STORED, old_log_prob=number, advantage=number, target=number)
        trained = [net for net in (self.torso, self.actor, self.critic, self.spread) if net]
        self.update = self.make_update(self.loss, inputs, trained, self._batch_rng)
        self._values = self.compile(self.value)
        specs = self.rollout.specs | {"obs": self.policy_input}
        self._log_probs = Function(
            self.backend,
            lambda obs, mask, action: self.distribution(obs, mask).log_prob(action),
            {name: specs[name].batched() for name in _STORED},
        )

    def distribution(self, obs: Tensor, mask: Tensor) -> Categorical | Gaussian | Joint:
        if self.env_spec.actions.kind == "composite":
            log_std = self.spread() if self.spread else None
            return Joint(self.actor(obs), mask, self.env_spec.actions.choices, log_std)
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
        log_prob = policy.log_prob(action)
        policy_losses = self.policy_loss(log_prob, old_log_prob, advantage)
        value_loss = ops.square(self.value(obs) - target).mean()
        entropy = policy.entropy().mean()
        loss = policy_losses.mean() + config.value_weight * value_loss
        if config.entropy_weight:
            loss -= config.entropy_weight * entropy
        log_builtin("approx_kl", measures.approx_kl, ops.exp(log_prob - old_log_prob))
        # Parity has it within the loss. Alone it may be 0 but for rounding, as advantages are.
        log_builtin("policy_loss", measures.mean, policy_losses.reshape(-1), compared=False)
        return {"loss": loss, "value_loss": value_loss, "entropy": entropy}

    def training_columns(self) -> dict[str, Array]:
        target, values = self.returns(
            lambda obs, mask: self._values(obs=obs), self.config.gae_lambda
        )
        if (explained := measures.explained_variance(values, target)) is not None:
            self.means.add(self._diagnostics.report({}, explained_variance=explained))
        advantage = target - values
        if self.config.normalize_advantages:
            advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        columns = self.rollout.columns
        stored = {name: columns[name] for name in _STORED}
        if self._correlated:
            stored["action"] = self._with_fresh_noise(stored["action"])
        # From the weights that acted and the moments just refitted, so PPO's ratio starts at 1.
        old_log_prob = self.rollout.apply(self._log_probs, "obs", "mask", action=stored["action"])
        return stored | {"old_log_prob": old_log_prob, "advantage": advantage, "target": target}

    def _with_fresh_noise(self, actions: Array) -> Array:
        """The actions as if each had only the noise that was new at its step.

        The noise that it inherits has already moved the state. Counting that too would bias the
        gradient by the critic's errors, which slowly undoes a good policy.
        """
        count, timeline = self.env_spec.actions.num_continuous, self.rollout.timeline()
        means = self.rollout.apply(self._acting, "obs")[
            :, self._num_logits : self.env_spec.num_actions
        ]
        choices, noise = actions[:, :-count], actions[:, -count:] - means
        correlation = self.config.noise_correlation
        fresh = [timeline.by_row(innovations(timeline.by_time(x), correlation)) for x in noise.T]
        return np.hstack([choices, means + np.column_stack(fresh)])

    def explore(self, obs: Array, mask: Array) -> Array:
        noise = self._correlated.draw() if self._correlated else None
        return self._choose(self._acting(obs=obs), mask, self.exploration, noise)

    def exploit(self, obs: Array, mask: Array, rngs: Sequence[np.random.Generator]) -> Array:
        outputs = on_any_batch(self._acting, obs)
        if self.config.evaluate_greedy or not rngs:
            return self._choose(outputs, mask, None)
        samples = [self._choose(outputs[[i]], mask[[i]], rng) for i, rng in enumerate(rngs)]
        return np.concatenate(samples)

    def sample_actions(self, obs: Array, mask: Array, rng: np.random.Generator) -> Array:
        return self._choose(on_any_batch(self._acting, obs), mask, rng)

    def probabilities_of(self, obs: Array, mask: Array) -> list[Array]:
        logits = on_any_batch(self._acting, obs)[:, : self._num_logits]
        legal = np.where(mask[:, : self._num_logits], logits, -np.inf)
        ends = np.cumsum(self.env_spec.actions.choices)
        weights = [np.exp(x - x.max(axis=1)[:, None]) for x in np.split(legal, ends[:-1], axis=1)]
        return [x / x.sum(axis=1)[:, None] for x in weights]

    def values_of(self, obs: Array, mask: Array) -> Array:
        return on_any_batch(self._values, obs)

    def _acting_outputs(self, obs: Tensor) -> Tensor:
        """Any logits, and then any means followed by their standard deviations."""
        outputs = self.actor(obs)
        if not self.spread:
            return outputs
        std = ops.exp(self.spread())
        return ops.concatenate([outputs, ops.broadcast_to(std, (obs.shape[0], std.size))], 1)

    def _choose(
        self,
        outputs: Array,
        mask: Array,
        rng: np.random.Generator | None,
        noise: Array | None = None,
    ) -> Array:
        """Sample actions or, without a generator, take the likeliest."""
        actions, split = self.env_spec.actions, self._num_logits
        logits, means = outputs[:, :split], outputs[:, split : actions.size]
        if rng and actions.choices:
            # The largest of logits plus Gumbel noise is a sample of their softmax.
            logits = logits + rng.gumbel(size=logits.shape)
        if actions.kind == "discrete":
            return greedy(logits, mask)
        if rng and self.spread:
            if noise is None:
                noise = rng.standard_normal(means.shape, np.float32)
            means = means + outputs[:, actions.size :] * noise
        if not actions.choices:
            return means
        chosen = greedy_choices(logits, mask[:, :split], actions.choices)
        return np.concatenate([chosen, means], axis=1, dtype=np.float32)

    def exported(self, obs: Tensor) -> dict[str, Tensor]:
        actions, outputs, split = self.env_spec.actions, self.actor(obs), self._num_logits
        if not self.spread:
            return {"logits": outputs}
        assert isinstance(actions, ContinuousActions | CompositeActions)
        numbers = actions.decode_in_graph(outputs[:, split:])
        if not actions.choices:
            return {"action": numbers}
        return {"logits_and_action": ops.concatenate([outputs[:, :split], numbers], axis=1)}
