"""What SAC, TQC and CrossQ share: a squashed Gaussian policy, and a learnt temperature."""

import math
from dataclasses import dataclass
from typing import ClassVar, TypeVar, cast

import numpy as np
from scipy.special import erf

from twinrl.backends import Layers, Network, Tensor, ops
from twinrl.backends.layers import filled
from twinrl.backends.tensor import Array
from twinrl.common.agents.continuous import ContinuousAgent, ContinuousConfig
from twinrl.common.agents.exploration import CorrelationConfig
from twinrl.common.agents.presets import SOFT_CONTINUOUS, Presets
from twinrl.common.core.batches import on_any_batch
from twinrl.common.core.settings import setting
from twinrl.common.nets.distributions import Gaussian

LOG_STD_RANGE = (-20, 2)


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
        None, "entropy to aim for; by default minus the action's dimensions"
    )


S = TypeVar("S", bound=SoftActorConfig)


class SoftActorAgent(ContinuousAgent[S]):
    """A `ContinuousAgent` with SAC's policy. Define `next_value` and `actor_loss`."""

    config_type = cast("type[S]", SoftActorConfig)
    presets: ClassVar[Presets] = ContinuousAgent.presets | {"continuous": SOFT_CONTINUOUS}
    num_critics = 2
    actor_outputs = 2  # A mean and a log standard deviation.

    def add_networks(self) -> list[Network]:
        def log_temperature(layers: Layers) -> Tensor:
            return layers.parameter("log", (1,), filled(math.log(self.config.temperature)))

        self.log_temperature = self.make_network("temperature", log_temperature)
        return [self.log_temperature]

    def build_policy(self) -> None:
        super().build_policy()
        noise = self.config.correlated_noise(self.env_spec.num_actions, self.exploration)
        self._correlated = noise and self.keep("action noise", noise)
        is_correlated = self._correlated is not None
        self._samples = self.compile(
            lambda obs: self.sample(obs)[0], self.exploration, explores=not is_correlated
        )
        self._actor_outputs = self.compile(self.actor, explores=is_correlated)

    def sample(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        """Sample the squashed Gaussian for `obs`. Return actions and their log-probabilities."""
        outputs, size = self.actor(obs), self.env_spec.num_actions
        log_std = ops.clip(outputs[:, size:], *LOG_STD_RANGE)
        return Gaussian(outputs[:, :size], log_std).squashed_sample()

    def temperature(self) -> Tensor:
        """The entropy's weight α, without a gradient."""
        return ops.exp(ops.stop_gradient(self.log_temperature()))

    def with_temperature_loss(self, actor_loss: Tensor, log_prob: Tensor) -> dict[str, Tensor]:
        """Add the temperature's loss to a scalar `actor_loss`, given `log_prob` from `sample`."""
        entropy = -ops.stop_gradient(log_prob).mean()
        logged = {"entropy": entropy, "temperature": self.temperature().reshape()}
        if not self.config.learn_temperature:
            return {"loss": actor_loss, **logged}
        target = self.config.target_entropy
        excess = entropy - (-self.env_spec.num_actions if target is None else target)
        temperature_loss = self.log_temperature().reshape() * excess
        losses = {"actor_loss": actor_loss, "temperature_loss": temperature_loss}
        # Its gradient reaches the temperature alone, so one update serves both.
        return {"loss": actor_loss + temperature_loss, **losses, **logged}

    def random_actions(self, count: int) -> Array:
        if not self._correlated:
            return super().random_actions(count)
        # The normal distribution's own CDF makes it uniform.
        actions: Array = erf(self._correlated.draw() / math.sqrt(2))
        return actions

    def noisy_actions(self, obs: Array) -> Array:
        if self._correlated:
            return _squashed(self._actor_outputs(obs=obs), self._correlated.draw())
        actions: Array = self._samples(obs=obs)
        return actions

    def sample_actions(self, obs: Array, mask: Array, rng: np.random.Generator) -> Array:
        noise = rng.standard_normal((len(obs), self.env_spec.num_actions), np.float32)
        return _squashed(on_any_batch(self._actor_outputs, obs), noise)


def _squashed(outputs: Array, noise: Array) -> Array:
    mean, log_std = np.split(outputs, 2, axis=1)
    actions: Array = np.tanh(mean + np.exp(log_std.clip(*LOG_STD_RANGE)) * noise)
    return actions
