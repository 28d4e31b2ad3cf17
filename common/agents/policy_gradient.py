"""What A2C and PPO share: an actor, a critic, and advantages from GAE."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import numpy as np

from twinrl.backends import Function, Layers, Network, Spec, Tensor, ops
from twinrl.backends.layers import filled, orthogonal
from twinrl.backends.tensor import Array
from twinrl.common.agents.agent import Agent
from twinrl.common.agents.presets import A2C_PRESETS
from twinrl.common.core.batches import on_any_batch
from twinrl.common.core.clock import linear
from twinrl.common.core.settings import continuous_actions, setting
from twinrl.common.learners.diagnostics import log_summary, mean
from twinrl.common.learners.plan import Batch, Follow, Plan, Train
from twinrl.common.learners.rollout import OnPolicyConfig, RolloutLearner
from twinrl.common.learners.warmup import WARMUP_HELP
from twinrl.common.nets.critic_only import CriticOnlyConfig
from twinrl.common.nets.distributions import Categorical, Gaussian, Joint
from twinrl.common.nets.torsos import NetworkConfig
from twinrl.common.policies.exploration import CorrelationConfig, innovations
from twinrl.common.policies.policy import Policy
from twinrl.common.policies.stochastic import ACTED_OUTPUTS, Stochastic
from twinrl.errors import UsageError


def _own_layers(config: "PolicyGradientConfig", _: Any) -> str | None:
    if config.recurrent:
        return "with --recurrent, whose output the actor and the critic share"
    return config.own_network and f"with {config.own_network}"


def _bounded_actions(_: Any, env_spec: Any) -> str | None:
    return None if env_spec.actions.kind == "bounded" else "unless all actions are in a bounded Box"


@dataclass(frozen=True, kw_only=True)
class PolicyGradientConfig(OnPolicyConfig, NetworkConfig, CorrelationConfig, CriticOnlyConfig):
    """The settings of a `PolicyGradientAgent`. Extend it as a frozen dataclass."""

    critic_hidden: tuple[int, ...] | None = setting(
        None,
        "widths of the critic's hidden layers, if not those of --hidden; it then shares none",
        at_least=1,
        on_load="match",
        needs=_own_layers,
    )
    squash_mean: bool = setting(
        False,
        "keep the mean action within its bounds by a tanh, as a cloned policy does",
        on_load="match",
        needs=_bounded_actions,
    )
    critic_warmup: int = setting(0, WARMUP_HELP, at_least=0)
    gae_lambda: float = setting(
        0.95, "lambda of GAE; 0 is one-step TD, 1 Monte Carlo", at_least=0, at_most=1
    )
    normalize_advantages: bool = setting(
        False, "give each rollout's advantages mean 0 and variance 1"
    )
    value_weight: float = setting(0.5, "weight of the value loss", at_least=0)
    entropy_weight: float = setting(0.0, "weight of the entropy bonus", at_least=0)
    final_entropy_scale: float = setting(
        1.0,
        "final weight of the entropy bonus, as a fraction; it falls along with the learning rate",
        at_least=0,
        at_most=1,
        needs="entropy_weight",
    )
    magnet_weight: float = setting(
        0.0, "weight of the KL divergence from a magnet, a policy that follows slowly", at_least=0
    )
    magnet_tau: float = setting(
        0.002,
        "fraction of the way to the policy that the magnet moves at each update",
        above=0,
        at_most=1,
        needs="magnet_weight",
    )
    log_std: float = setting(
        0.0,
        "initial log standard deviation of continuous actions",
        at_least=-20,
        at_most=5,
        on_load="inherit",
        needs=continuous_actions,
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
#: Under a lag, no step counts for more than this many.
MAX_IMPORTANCE = 2.0


class PolicyGradientAgent(Agent[P]):
    """The base of actor-critics that learn from rollouts. Define `policy_loss`.

    Actor and critic share their hidden layers on images or below a recurrent layer. Otherwise, and
    with --critic-only or --critic-hidden, each has its own.
    """

    config_type = cast("type[P]", PolicyGradientConfig)
    learner: RolloutLearner
    presets = A2C_PRESETS
    action_kinds = ("discrete", "bounded", "unbounded", "composite")
    # How much such a policy explores is part of its weights.
    unused_settings = ("fine_tune",)

    @abstractmethod
    def policy_loss(self, log_prob: Tensor, old_log_prob: Tensor, advantage: Tensor) -> Tensor:
        """Return the policy's loss for each sample.

        Args:
            log_prob: The action's log-probability under the current policy.
            old_log_prob: The same before the rollout's first update. Unless there is a lag, that
                is the policy that acted.
            advantage: The action's advantage, from GAE. Under a lag it has been multiplied by the
                ratio of that probability to the one of the policy that acted.
        """

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        """Return the scalar "loss" of the actor and the critic, and other scalars to log.

        `batch` also has `old_log_prob`, `advantage`, and the critic's `target`.
        """
        config, policy = self.config, self.distribution(batch.obs, batch.mask)
        log_prob = policy.log_prob(batch.action)
        policy_losses = self.policy_loss(log_prob, batch.old_log_prob, batch.advantage)
        value_loss = ops.square(self.value(batch.obs) - batch.target).mean()
        entropy = policy.entropy().mean()
        loss = policy_losses.mean() + config.value_weight * value_loss
        if config.final_entropy_scale < 1 or config.critic_warmup:
            loss -= config.entropy_weight * (batch.entropy_scale * policy.entropy()).mean()
        elif config.entropy_weight:
            loss -= config.entropy_weight * entropy
        if config.magnet_weight:
            loss += config.magnet_weight * policy.kl(self._magnet(batch.obs, batch.mask)).mean()
        acted = batch.acted_log_prob if config.policy_lag else batch.old_log_prob
        log_summary("approx_kl", ops.exp(log_prob - acted), reduce=approx_kl)
        # Parity has it within the loss. Alone it may be 0 but for rounding, as advantages are.
        log_summary("policy_loss", policy_losses.reshape(-1), compared=False)
        return {"loss": loss, "value_loss": value_loss, "entropy": entropy}

    def features(self, obs: Tensor) -> Tensor:
        """The actor's last hidden layer for `obs`, for a head of your own."""
        return self.actor(obs, features=True)

    def add_networks(self) -> list[Network]:
        """Make any further networks, and return those that `loss` trains."""
        return []

    def make_policy(self) -> Policy:
        builder, env_spec = self.builder, self.env_spec
        builder.add_recurrence(self._hidden)
        self.torso = None
        is_apart = builder.recurrence or builder.view or self.config.critic_hidden is not None
        if env_spec.observations.has_images and not is_apart:
            self.torso = self.make_network("torso", self._hidden, env_spec.observations.spec)
        # So small a gain makes the first policy all but uniform.
        self.actor = self._make_head("actor", env_spec.num_actions, gain=0.01)
        self.spread = None
        if env_spec.actions.num_continuous:
            self.spread = self.make_network("spread", self._log_std)
        # With a lag, the weights that acted are gone by the time their steps are learnt from.
        is_greedy, lags = self.config.evaluate_greedy, bool(self.config.policy_lag)
        self._stochastic = Stochastic(builder, self.actor, self.spread, is_greedy, lags)
        return self._stochastic

    def plan(self) -> Plan:
        self.critic = self._make_head("critic", 1, gain=1, is_critic=True)
        own = [net for net in (self.torso, self.actor, self.critic, self.spread) if net]
        self._values = self.compile(self.value)
        self._log_probs = self._compile_log_probs(self.distribution, self.builder.policy_input)
        if self.config.policy_lag:
            if ACTED_OUTPUTS not in self.policy.extras:
                raise UsageError(
                    f"{self.name} cannot use --policy-lag, since its policy does not note the "
                    "outputs that it acted on"
                )
            outputs = self.policy.extras[ACTED_OUTPUTS]
            self._acted_log_probs = self._compile_log_probs(self._acted_distribution, outputs)
        plan: Plan = [Train("update", self.loss, [*own, *self.add_networks()])]
        if self.config.magnet_weight:
            self._magnets = {net: self.make_target(net) for net in own if net is not self.critic}
            plan.append(Follow([*self._magnets.values()], [*self._magnets], self.config.magnet_tau))
        return plan

    def _compile_log_probs(self, distribution: Callable[..., Any], source: Spec) -> Function:
        mask = Spec((self.env_spec.num_actions,), "bool")
        rows = {"obs": source, "mask": mask, "action": self.env_spec.actions.spec}
        return Function(
            self.backend,
            lambda obs, mask, action: distribution(obs, mask).log_prob(action),
            {name: spec.batched() for name, spec in rows.items()},
        )

    def _acted_distribution(self, obs: Tensor, mask: Tensor) -> Categorical | Gaussian | Joint:
        size = self.env_spec.num_actions
        log_std = ops.log(obs[:, size:]) if self.spread else None
        return self._distribution_of(obs[:, :size], log_std, mask)

    def make_learner(self) -> RolloutLearner:
        parts = self.builder, self.plan(), self.preparers(), self.policy.extras
        names = "old_log_prob", "acted_log_prob", "advantage", "target", "entropy_scale"
        return RolloutLearner(*parts, self._targets, names, noise="batches")

    def _hidden(self, layers: Layers, obs: Tensor, widths: Sequence[int] | None = None) -> Tensor:
        hidden = self.builder.hidden_layers(layers, orthogonal(math.sqrt(2)))
        return hidden.features(self.inputs(obs), self.config.hidden if widths is None else widths)

    def _make_head(self, name: str, units: int, gain: float, is_critic: bool = False) -> Network:
        widths = self.config.critic_hidden if is_critic else None
        squashes = self.config.squash_mean and not is_critic

        def forward(
            layers: Layers, obs: Tensor, features: bool = False, torso: Network | None = self.torso
        ) -> Tensor:
            x = obs
            if not self.builder.recurrence:
                x = torso(obs) if torso else self._hidden(layers, obs, widths)
            if features:
                return x
            outputs = layers.dense("output", x, units, orthogonal(gain))
            return ops.tanh(outputs) if squashes else outputs

        return self.make_network(name, forward, self.builder.policy_input, privileged=is_critic)

    def _log_std(self, layers: Layers) -> Tensor:
        shape = (1, self.env_spec.actions.num_continuous)
        return layers.parameter("log_std", shape, filled(self.config.log_std))

    def distribution(self, obs: Tensor, mask: Tensor) -> Categorical | Gaussian | Joint:
        return self._distribution_of(self.actor(obs), self.spread() if self.spread else None, mask)

    def _magnet(self, obs: Tensor, mask: Tensor) -> Any:
        """Below a recurrent layer, which has no copy, it reads that layer's present output."""
        copies, obs = self._magnets, ops.stop_gradient(obs) if self.builder.recurrence else obs
        outputs = copies[self.actor](obs, torso=copies[self.torso] if self.torso else None)
        return self._distribution_of(outputs, copies[self.spread]() if self.spread else None, mask)

    def _distribution_of(
        self, outputs: Tensor, log_std: Tensor | None, mask: Tensor
    ) -> Categorical | Gaussian | Joint:
        if self.env_spec.actions.kind == "composite":
            return Joint(outputs, mask, self.env_spec.actions.choices, log_std)
        return Categorical(outputs, mask) if log_std is None else Gaussian(outputs, log_std)

    def value(self, obs: Tensor) -> Tensor:
        return self.critic(obs).reshape(-1)

    def values_of(self, obs: Array, mask: Array) -> Array:
        return on_any_batch(self._values, obs)

    def _targets(self, whole: Mapping[str, Array]) -> dict[str, Array]:
        config, rollout, action = self.config, self.learner.memory, whole["action"]
        target, values = self.learner.returns(
            whole, lambda obs, mask: self._values(obs=obs), config.gae_lambda
        )
        if (explained := explained_variance(values, target)) is not None:
            self.builder.log(self.learner.diagnostics.finite({"explained_variance": explained}))
        advantage = target - values
        if config.normalize_advantages:
            advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        if config.noise_correlation and self.spread:
            action = self._with_fresh_noise(action, whole)
        # With the moments just refitted, so that PPO's ratio starts at 1.
        acted = old_log_prob = rollout.apply(self._log_probs, "obs", "mask", action=action)
        if config.policy_lag:
            # Decoupled PPO (Hilton et al., 2022). A clip around the older policy that acted would
            # leave two rollouts the room of one, and so halve the speed of learning.
            outputs = whole[ACTED_OUTPUTS]
            acted = rollout.apply(self._acted_log_probs, "mask", obs=outputs, action=action)
            advantage *= np.exp(np.minimum(old_log_prob - acted, math.log(MAX_IMPORTANCE)))
        lr, step = self.builder.lr, self.builder.clock.step
        entropy_scale = linear(1, config.final_entropy_scale, lr.duration, step)
        if step <= config.critic_warmup:
            advantage, entropy_scale = np.zeros_like(advantage), 0
        return {
            "entropy_scale": np.full(len(target), entropy_scale, np.float32),
            "action": action,
            "old_log_prob": old_log_prob,
            "acted_log_prob": acted,
            "advantage": advantage,
            "target": target,
        }

    def _with_fresh_noise(self, actions: Array, whole: Mapping[str, Array]) -> Array:
        """The actions as if each had only the noise that was new at its step.

        The noise that it inherits has already moved the state. Counting that too would bias the
        gradient by the critic's errors, which slowly undoes a good policy.
        """
        count, timeline = self.env_spec.actions.num_continuous, self.learner.memory.timeline()
        if self.config.policy_lag:
            means = whole[ACTED_OUTPUTS][:, -2 * count : -count]
        else:
            means = self.learner.memory.apply(self._stochastic.means, "obs")
        choices, noise = actions[:, :-count], actions[:, -count:] - means
        correlation = self.config.noise_correlation
        fresh = [timeline.by_row(innovations(timeline.by_time(x), correlation)) for x in noise.T]
        return np.hstack([choices, means + np.column_stack(fresh)])


def approx_kl(ratio: Array) -> float:
    """The mean of ρ − 1 − log ρ, which estimates KL(old ‖ new) and is never negative."""
    # A ratio that float32 rounded to 0 or infinity still counts as a large step.
    ratio = ratio.clip(np.finfo(np.float32).tiny, np.finfo(np.float32).max).astype(np.float64)
    return mean(ratio - 1 - np.log(ratio))


def explained_variance(values: Array, returns: Array) -> float | None:
    """None if the returns are all alike, since there is then nothing to explain."""
    variance = _variance(returns)
    return 1 - _variance(returns - values) / variance if variance else None


def _variance(x: Array) -> float:
    x = x.astype(np.float64)
    return mean(np.square(x - mean(x)))
