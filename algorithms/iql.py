"""IQL: only recorded actions are valued, and the actor imitates those that did better."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from twinrl import kit
from twinrl.backends import Layers, Network, Spec, Tensor, ops
from twinrl.backends.layers import filled
from twinrl.backends.tensor import Array

LOG_STD_RANGE = (-5, 2)


def _recorded_rewards(config: "IQLConfig", _: Any) -> str | None:
    return "with --hindsight, which computes rewards afresh" if config.hindsight else None


@dataclass(frozen=True, kw_only=True)
class IQLConfig(kit.ContinuousConfig):
    expectile: float = kit.setting(
        0.7, "expectile of the Q-values that V learns; 0.5 is their mean", above=0, at_most=0.999
    )
    inverse_temperature: float = kit.setting(
        3.0, "beta: an action's weight is exp(beta * advantage)", at_least=0
    )
    max_weight: float = kit.setting(
        100.0, "largest weight of an action in the actor's loss", above=0
    )
    scale_advantages: bool = kit.setting(
        True, "measure advantages as if the dataset's returns spanned its longest episode's length"
    )
    reward_offset: float = kit.setting(
        0.0, "added to every reward; the paper's AntMaze has -1", needs=_recorded_rewards
    )
    actor_lr_duration: int = kit.setting(
        0, "steps in which the actor's learning rate falls to 0 on a cosine; 0 for none", at_least=0
    )

    def check(self) -> None:
        super().check()
        if self.actor_lr_duration:
            self.actor_lr_scale(self.final_step)

    def actor_lr_scale(self, step: int) -> float:
        if step > self.actor_lr_duration:
            raise kit.UsageError(
                f"the actor would learn nothing after step {self.actor_lr_duration:,}; raise "
                "--actor-lr-duration"
            )
        return (1 + math.cos(math.pi * step / self.actor_lr_duration)) / 2


class AdvantageScale:
    """A preparer. The authors scale the rewards instead, which gives the same advantages."""

    def __init__(self) -> None:
        self.extras = {"advantage_scale": Spec(())}
        self._return, self._lowest, self._highest = 0.0, math.inf, -math.inf
        self._length = self._longest = 0

    def watch(self, steps: kit.Steps) -> kit.Steps:
        """A dataset's steps come in order, and again on a resume, so nothing need be kept."""
        columns = steps.first.tolist(), steps.reward.tolist(), steps.last.tolist()
        for is_first, reward, is_last in zip(*columns, strict=True):
            if is_first:
                self._return, self._length = 0.0, 0
            self._return += reward
            self._length += 1
            if is_last:
                self._longest = max(self._longest, self._length)
                self._lowest = min(self._lowest, self._return)
                self._highest = max(self._highest, self._return)
        return steps

    def __call__(self, batch: Mapping[str, Array]) -> dict[str, Array]:
        span = self._highest - self._lowest
        scale = self._longest / span if span > 0 else 1
        return {"advantage_scale": np.full(len(batch["action"]), scale, np.float32)}


class NoisyAroundTheBest(kit.Deterministic):
    def __init__(
        self, builder: kit.Builder, best_action: Callable[[Tensor], Tensor], spread: Network
    ) -> None:
        super().__init__(builder, best_action)
        self._spread = spread

    def sample(self, obs: Array, best: Array, rng: np.random.Generator) -> Array:
        std = np.exp(self._spread.state()["log_std"].clip(*LOG_STD_RANGE))
        actions: Array = (best + std * rng.standard_normal(best.shape, np.float32)).clip(-1, 1)
        return actions


class IQL(kit.OfflineContinuousAgent[IQLConfig]):
    """Implicit Q-learning, from a dataset (Kostrikov et al., 2022)."""

    name = "iql"
    config_type = IQLConfig
    num_critics = 2

    def actor_policy(self) -> kit.Deterministic:
        def log_std(layers: Layers) -> Tensor:
            return layers.parameter("log_std", (1, self.env_spec.num_actions), filled(0))

        self.spread = self.make_network("spread", log_std)
        return NoisyAroundTheBest(self.builder, self.best_action, self.spread)

    def add_networks(self) -> list[Network]:
        def value(layers: Layers, obs: Tensor) -> Tensor:
            features = self.hidden_layers(layers).features(self.inputs(obs), self.config.hidden)
            return layers.dense("output", features, 1).reshape(-1)

        self.value = self.make_network(
            "value", value, self.env_spec.observations.spec, privileged=True
        )
        return [self.value, self.spread]

    def plan(self) -> kit.Plan:
        config = self.config
        critic, actor, *moves = super().plan()
        plan = [critic, *(self._at_two_rates() if config.actor_lr_duration else [actor]), *moves]
        if config.scale_advantages:
            self._scale = AdvantageScale()
            plan.append(kit.OnSteps(self._scale.watch))
        if config.reward_offset:
            plan.append(kit.OnSteps(lambda x: replace(x, reward=x.reward + config.reward_offset)))
        return plan

    def _at_two_rates(self) -> kit.Plan:
        """The value keeps the run's learning rate, while the actor's falls."""
        every, cosine = self.config.policy_delay, self.config.actor_lr_scale
        policy = [self.actor, self.spread]
        return [
            kit.Train("value", self.value_loss, [self.value], every=every),
            kit.Train("actor", self.imitation_loss, policy, every=every, lr_scale=cosine),
        ]

    def preparers(self) -> list[kit.Preparer]:
        return [*super().preparers(), *([self._scale] if self.config.scale_advantages else [])]

    def next_value(self, next_obs: Tensor) -> Tensor:
        return self.value(next_obs)

    def advantage(self, batch: kit.Batch) -> Tensor:
        q = ops.minimum(*(critic(batch.obs, batch.action) for critic in self.target_critics))
        return ops.stop_gradient(q) - self.value(batch.obs)

    def value_loss(self, batch: kit.Batch) -> Tensor:
        advantage, expectile = self.advantage(batch), self.config.expectile
        return (ops.where(advantage > 0, expectile, 1 - expectile) * ops.square(advantage)).mean()

    def imitation_loss(self, batch: kit.Batch) -> Tensor:
        config = self.config
        exponent = config.inverse_temperature * ops.stop_gradient(self.advantage(batch))
        if config.scale_advantages:
            exponent *= batch.advantage_scale
        weight = ops.exp(ops.minimum(exponent, math.log(config.max_weight)))
        policy = kit.Gaussian(self.best_action(batch.obs), ops.clip(self.spread(), *LOG_STD_RANGE))
        return -(weight * policy.log_prob(batch.action)).mean()

    def batch_actor_loss(self, batch: kit.Batch) -> dict[str, Tensor]:
        """The two losses reach different networks, so at one learning rate one update serves."""
        value_loss, loss = self.value_loss(batch), self.imitation_loss(batch)
        return {"loss": loss + value_loss, "actor_loss": loss, "value_loss": value_loss}


if __name__ == "__main__":
    kit.main(IQL)
