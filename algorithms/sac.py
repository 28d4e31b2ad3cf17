"""SAC: a random policy that seeks value and entropy, judged by the lower of two critics.

With discrete actions, its losses are exact means over the policy (Christodoulou, 2019).
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from twinrl import kit
from twinrl.backends import Function, Layers, Network, Spec, Tensor, ops
from twinrl.backends.tensor import Array


def _discrete_actions(config: "SACConfig", env_spec: Any) -> str | None:
    return None if env_spec.is_discrete else f"on {env_spec.id}, which has continuous actions"


def _no_target_entropy(config: "SACConfig", env_spec: Any) -> str | None:
    return None if config.target_entropy is None else "with --target-entropy"


@dataclass(frozen=True, kw_only=True)
class SACConfig(kit.SoftActorConfig):
    critic_dropout: float = kit.setting(
        0.0, "dropout rate of the critics' hidden layers (DroQ)", at_least=0, at_most=0.9
    )
    target_entropy_scale: float = kit.setting(
        0.2,
        "entropy to aim for with discrete actions, as a share of the most that is possible",
        above=0,
        at_most=0.999,
        needs=["learn_temperature", _discrete_actions, _no_target_entropy],
    )
    # A softmax all but never tries an action whose value the critics have put too low.
    epsilon: float = kit.setting(
        0.0,
        "with discrete actions, probability of a random one",
        at_least=0,
        at_most=1,
        needs=_discrete_actions,
    )
    epsilon_streak: int = kit.setting(
        1,
        "most steps for which a random action is repeated (ez-greedy)",
        at_least=1,
        needs=[_discrete_actions, "epsilon"],
    )
    bound_values: bool = kit.setting(
        False,
        "clip the next state's value to what the rewards so far could add up to",
        on_load="match",
        needs=_discrete_actions,
    )
    # Above this error a crash counts for less, or the fear of it would keep a lander hovering.
    huber_delta: float = kit.setting(
        5.0,
        "with discrete actions, error beyond which the critics' loss is linear",
        above=0,
        needs=_discrete_actions,
    )


PRESETS: kit.Presets = {
    **kit.SoftActorAgent.presets,
    # For discrete actions.
    "vector": {
        **kit.presets.MUJOCO,
        "hidden": (128, 128),
        "normalize_obs": True,
        "lr": 1e-3,
        "final_lr_scale": 0.1,
        "lr_duration": 150_000,
        "gamma": 0.995,
        "n_step": 5,
        "batch_size": 128,
        "buffer_size": 200_000,
        "update_start": 2_000,
        "update_interval": 4,
        "tau": 0.02,
        "bound_values": True,
        "epsilon": 0.03,
        "epsilon_streak": 50,
        "temperature": 0.2,
        "evaluate_interval": 10_000,
        "final_step": 150_000,
    },
    # Hiraoka et al., 2022.
    "droq": {
        **kit.presets.MUJOCO,
        "critic_dropout": 0.01,
        "layer_norm": True,
        "gradient_steps": 20,
        "policy_delay": 20,
        # The targets move with the actor, as far as they would in 20 moves of 0.005.
        "tau": 0.095,
        "evaluate_interval": 10_000,
        "final_step": 100_000,
    },
}


class SAC(kit.SoftActorAgent[SACConfig]):
    """Soft actor-critic (Haarnoja et al., 2018)."""

    name = "sac"
    config_type = SACConfig
    presets = PRESETS
    action_kinds = ("bounded", "discrete")
    unused_settings = ()

    @property
    def actor_outputs(self) -> int:  # type: ignore[override]
        return 1 if self.env_spec.is_discrete else 2

    @property
    def values_need_masks(self) -> bool:
        return self.env_spec.is_discrete

    def make_policy(self) -> kit.Policy:
        policy, config = super().make_policy(), self.config
        if not (self.env_spec.is_discrete and config.epsilon):
            return policy
        return kit.RandomStreaks(policy, self.builder, config.epsilon, config.epsilon_streak)

    def actor_policy(self) -> kit.Deterministic | kit.Stochastic:
        if not self.env_spec.is_discrete:
            return super().actor_policy()
        target, most = self.config.target_entropy, math.log(self.env_spec.num_actions)
        if target is not None and not 0 < target < most:
            raise kit.UsageError(
                f"--target-entropy must be between 0 and {most:.3g} for these actions"
            )
        return kit.Stochastic(self.builder, self.actor)

    def plan(self) -> kit.Plan:
        if self.config.bound_values and self.env_spec.is_discrete:
            self.reward_range = self.make_network("reward_range", kit.range_so_far, Spec(()))
        return super().plan()

    def critic_network(self, layers: Layers, obs: Tensor, action: Tensor | None = None) -> Tensor:
        """Without an `action`, which must then be discrete, it gives the value of each."""
        config, hidden = self.config, self.hidden_layers(layers)
        if action is not None and not self.env_spec.is_discrete:
            features = self.critic_features(layers, obs, action, config.critic_dropout)
            return hidden.linear("output", features, 1).reshape(-1)
        features = self.observation_features(layers, obs)
        features = hidden.dense(features, config.critic_widths, dropout=config.critic_dropout)
        values = hidden.linear("output", features, self.env_spec.num_actions)
        return values if action is None else ops.take(values, action)

    def next_value(self, next_obs: Tensor, mask: Tensor | None = None) -> Tensor:
        if mask is not None:
            return self._soft_value(self.target_critics, next_obs, mask)[0]
        action, log_prob = self.sample(next_obs)
        return self._lower(self.target_critics, next_obs, action) - self.temperature() * log_prob

    def actor_loss(self, obs: Tensor, mask: Tensor | None = None) -> dict[str, Tensor]:
        if mask is not None:
            value, entropy = self._soft_value(self.critics, obs, mask)
            return self.with_temperature_loss(-value.mean(), -entropy, self._target_entropy(mask))
        action, log_prob = self.sample(obs)
        loss = (self.temperature() * log_prob - self._lower(self.critics, obs, action)).mean()
        return self.with_temperature_loss(loss, log_prob)

    def _lower(self, critics: Sequence[Network], *inputs: Tensor) -> Tensor:
        # Dropout stands in for an ensemble, so it is on even where the critics are not trained.
        training = True if self.config.critic_dropout else None
        return ops.minimum(*(critic(*inputs, training=training) for critic in critics))

    # Discrete actions, whose hooks are given the masks too.

    def critic_loss(self, batch: kit.Batch) -> kit.Loss:
        if not self.env_spec.is_discrete:
            return super().critic_loss(batch)
        config, later = self.config, self.next_value(batch.next_obs, batch.next_mask)
        if config.bound_values and config.gamma < 1:
            rewards = self.reward_range(batch.reward, training=True)
            bounds = rewards / (1 - config.gamma**config.n_step)
            later = ops.clip(later, bounds[:1], bounds[1:])
        target = ops.stop_gradient(batch.reward + batch.discount * later)
        values = [critic(batch.obs, batch.action) for critic in self.critics]
        first, second = (ops.huber(x - target, config.huber_delta) for x in values)
        return kit.Loss(first + second, self.squared_errors(values, target).priority)

    def batch_actor_loss(self, batch: kit.Batch) -> dict[str, Tensor]:
        if not self.env_spec.is_discrete:
            return super().batch_actor_loss(batch)
        return self.actor_loss(batch.obs, batch.mask)

    def _soft_value(
        self, critics: Sequence[Network], obs: Tensor, mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The policy's mean value with its bonus for entropy, and that entropy."""
        policy = kit.Categorical(self.actor(obs), mask)
        value = (ops.exp(policy.log_probs) * self._lower(critics, obs)).sum(axis=1)
        return value + self.temperature() * policy.entropy(), policy.entropy()

    def _target_entropy(self, mask: Tensor) -> Tensor:
        """A target that the legal actions cannot reach would raise the temperature for ever."""
        most, given = ops.log(mask.to_float().sum(axis=1)), self.config.target_entropy
        if given is None:
            return self.config.target_entropy_scale * most.mean()
        return ops.minimum(0.999 * most, given).mean()

    def values_of(self, obs: Array, mask: Array) -> Array:
        if not self.env_spec.is_discrete:
            return super().values_of(obs, mask)
        best = self.policy.act(
            obs, mask, self.policy.initial_state(len(obs)), kit.Mode("best")
        ).action
        values: Array = kit.on_any_batch(self._action_values, obs)[range(len(obs)), best]
        return values

    @functools.cached_property
    def _action_values(self) -> Function:
        return self.compile(lambda obs: ops.minimum(*(critic(obs) for critic in self.critics)))


if __name__ == "__main__":
    kit.main(SAC)
