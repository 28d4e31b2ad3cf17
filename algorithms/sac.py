"""SAC: a random policy that seeks value and entropy, judged by the lower of two critics."""

import math
from dataclasses import dataclass

import numpy as np

from twinrl.backends import Layers, Network, Tensor, ops
from twinrl.backends.layers import filled
from twinrl.backends.tensor import Array
from twinrl.common.agents.continuous import ContinuousAgent, ContinuousConfig
from twinrl.common.commands import script
from twinrl.common.core.batches import on_any_batch
from twinrl.common.core.settings import setting
from twinrl.common.nets.distributions import Gaussian

LOG_STD_RANGE = (-20, 2)


@dataclass(frozen=True, kw_only=True)
class SACConfig(ContinuousConfig):
    temperature: float = setting(1.0, "weight of the entropy, at first if it is learnt", above=0)
    learn_temperature: bool = setting(True, "adjust it to keep the entropy at its target")
    target_entropy: float | None = setting(None, "by default minus the action's dimensions")


class SAC(ContinuousAgent[SACConfig]):
    """Soft actor-critic (Haarnoja et al., 2018)."""

    name = "sac"
    config_type = SACConfig
    num_critics = 2
    actor_outputs = 2

    def add_networks(self) -> list[Network]:
        def log_temperature(layers: Layers) -> Tensor:
            return layers.parameter("log", (1,), filled(math.log(self.config.temperature)))

        self.log_temperature = self.make_network("temperature", log_temperature)
        return [self.log_temperature]

    def build_policy(self) -> None:
        super().build_policy()
        self._samples = self.compile(
            lambda obs: self.sample(obs)[0], self.exploration, explores=True
        )
        self._actor_outputs = self.compile(self.actor)

    def sample(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        """Return actions and their log-probabilities."""
        outputs, size = self.actor(obs), self.task.num_actions
        log_std = ops.clip(outputs[:, size:], *LOG_STD_RANGE)
        return Gaussian(outputs[:, :size], log_std).squashed_sample()

    def temperature(self) -> Tensor:
        return ops.exp(ops.stop_gradient(self.log_temperature()))

    def next_value(self, next_obs: Tensor) -> Tensor:
        action, log_prob = self.sample(next_obs)
        value = ops.minimum(*(critic(next_obs, action) for critic in self.target_critics))
        return value - self.temperature() * log_prob

    def actor_loss(self, obs: Tensor) -> dict[str, Tensor]:
        action, log_prob = self.sample(obs)
        value = ops.minimum(*(critic(obs, action) for critic in self.critics))
        loss = (self.temperature() * log_prob - value).mean()
        entropy = -ops.stop_gradient(log_prob).mean()
        logged = {"entropy": entropy, "temperature": self.temperature().reshape()}
        if not self.config.learn_temperature:
            return {"loss": loss, **logged}
        target = self.config.target_entropy
        excess = entropy - (-self.task.num_actions if target is None else target)
        temperature_loss = self.log_temperature().reshape() * excess
        # Its gradient reaches the temperature alone, so one update serves both.
        both = loss + temperature_loss
        return {"loss": both, "actor_loss": loss, "temperature_loss": temperature_loss, **logged}

    def sample_actions(self, obs: Array, mask: Array, rng: np.random.Generator) -> Array:
        mean, log_std = np.split(on_any_batch(self._actor_outputs, obs), 2, axis=1)
        noise = rng.standard_normal(mean.shape, np.float32)
        actions: Array = np.tanh(mean + np.exp(log_std.clip(*LOG_STD_RANGE)) * noise)
        return actions

    def noisy_actions(self, obs: Array) -> Array:
        actions: Array = self._samples(obs=obs)
        return actions


if __name__ == "__main__":
    script.main(SAC)
