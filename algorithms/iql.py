"""IQL: only recorded actions are valued, and the actor imitates those that did better."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from twinrl import kit
from twinrl.backends import Layers, Network, Tensor, ops
from twinrl.backends.layers import filled
from twinrl.backends.tensor import Array

LOG_STD_RANGE = (-5, 2)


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

    def next_value(self, next_obs: Tensor) -> Tensor:
        return self.value(next_obs)

    def batch_actor_loss(self, batch: kit.Batch) -> dict[str, Tensor]:
        """The two losses reach different networks, so one update serves both."""
        config = self.config
        q = ops.minimum(*(critic(batch.obs, batch.action) for critic in self.target_critics))
        advantage = ops.stop_gradient(q) - self.value(batch.obs)
        side = ops.where(advantage > 0, config.expectile, 1 - config.expectile)
        value_loss = (side * ops.square(advantage)).mean()

        exponent = config.inverse_temperature * ops.stop_gradient(advantage)
        weight = ops.exp(ops.minimum(exponent, math.log(config.max_weight)))
        policy = kit.Gaussian(self.best_action(batch.obs), ops.clip(self.spread(), *LOG_STD_RANGE))
        loss = -(weight * policy.log_prob(batch.action)).mean()
        return {"loss": loss + value_loss, "actor_loss": loss, "value_loss": value_loss}


if __name__ == "__main__":
    kit.main(IQL)
