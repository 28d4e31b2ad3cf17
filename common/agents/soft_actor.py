"""What SAC and its kin share: a squashed Gaussian policy, and a learnt temperature."""

import math
from dataclasses import dataclass
from typing import ClassVar, TypeVar, cast

from twinrl.backends import Layers, Network, Tensor, ops
from twinrl.backends.layers import filled
from twinrl.backends.tensor import Array
from twinrl.common.agents.continuous import ContinuousAgent, ContinuousConfig
from twinrl.common.agents.presets import SOFT_CONTINUOUS, Presets
from twinrl.common.core.settings import setting
from twinrl.common.nets.distributions import Gaussian
from twinrl.common.policies.deterministic import Deterministic
from twinrl.common.policies.exploration import CorrelationConfig
from twinrl.common.policies.stochastic import LOG_STD_RANGE, SquashedGaussian, Stochastic


@dataclass(frozen=True, kw_only=True)
class SoftActorConfig(ContinuousConfig, CorrelationConfig):
    """The settings of a `SoftActorAgent`. Extend it as a frozen dataclass."""

    temperature: float = setting(
        1.0,
        "entropy temperature alpha, or its initial value if it is learnt",
        above=0,
        on_load="inherit",
    )
    learn_temperature: bool = setting(True, "learn the temperature, towards --target-entropy")
    target_entropy: float | None = setting(
        None,
        "entropy to aim for; for continuous actions by default minus their dimensions, or in xqc "
        "half of that",
        needs="learn_temperature",
    )

    def target_entropy_for(self, dimensions: int) -> float:
        """The entropy to aim for, where an action has so many `dimensions`."""
        return -dimensions if self.target_entropy is None else self.target_entropy


S = TypeVar("S", bound=SoftActorConfig)


class SoftActorAgent(ContinuousAgent[S]):
    """A `ContinuousAgent` with SAC's policy and actor's loss. Define `next_value`."""

    config_type = cast("type[S]", SoftActorConfig)
    presets: ClassVar[Presets] = ContinuousAgent.presets | {"continuous": SOFT_CONTINUOUS}
    num_critics = 2
    actor_outputs = 2  # A mean and a log standard deviation.

    def add_networks(self) -> list[Network]:
        def log_temperature(layers: Layers) -> Tensor:
            return layers.parameter("log", (1,), filled(math.log(self.config.temperature)))

        self.log_temperature = self.make_network("temperature", log_temperature)
        return [self.log_temperature]

    def actor_policy(self) -> Deterministic | Stochastic:
        self._gaussian = SquashedGaussian(
            self.builder,
            self.actor,
            lambda obs: self.sample(obs)[0],
            self.best_action,
            self.noisy_actions,
            self.best_actions,
        )
        return self._gaussian

    def noisy_actions(self, obs: Array) -> Array:
        return self._gaussian.exploring_sample(obs)

    def sample(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        """Sample the squashed Gaussian for `obs`. Return actions and their log-probabilities."""
        outputs, size = self.actor(obs), self.env_spec.num_actions
        log_std = ops.clip(outputs[:, size:], *LOG_STD_RANGE)
        return Gaussian(outputs[:, :size], log_std).squashed_sample()

    def temperature(self) -> Tensor:
        """The entropy's weight α, without a gradient."""
        return ops.exp(ops.stop_gradient(self.log_temperature()))

    def actor_loss(self, obs: Tensor) -> dict[str, Tensor]:
        action, log_prob = self.sample(obs)
        loss = (self.temperature() * log_prob - self.critic_value(obs, action)).mean()
        return self.with_temperature_loss(loss, log_prob)

    def with_temperature_loss(
        self, actor_loss: Tensor, log_prob: Tensor, target: Tensor | None = None
    ) -> dict[str, Tensor]:
        """Add the temperature's loss to a scalar `actor_loss`, given `log_prob` from `sample`.

        A scalar `target` takes the place of --target-entropy.
        """
        entropy = -ops.stop_gradient(log_prob).mean()
        logged = {"entropy": entropy, "temperature": self.temperature().reshape()}
        if not self.config.learn_temperature:
            return {"loss": actor_loss, **logged}
        usual = self.config.target_entropy_for(self.env_spec.num_actions)
        excess = entropy - (usual if target is None else target)
        temperature_loss = self.log_temperature().reshape() * excess
        losses = {"actor_loss": actor_loss, "temperature_loss": temperature_loss}
        # Its gradient reaches the temperature alone, so one update serves both.
        return {"loss": actor_loss + temperature_loss, **losses, **logged}
