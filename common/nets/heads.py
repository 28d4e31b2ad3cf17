"""The layers that give one output for each action."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from twinrl.backends import Layers, Tensor, ops
from twinrl.backends.layers import filled, uniform
from twinrl.common.core.settings import playing, setting
from twinrl.common.nets.torsos import HiddenLayers, NetworkConfig


@dataclass(frozen=True, kw_only=True)
class HeadConfig(NetworkConfig):
    dueling: bool = setting(
        False, "use a dueling head: a state value and advantages", on_load="match"
    )
    noisy: bool = setting(
        False,
        "explore with learnt noise on the head's weights (NoisyNet)",
        on_load="match",
        needs=playing,
    )
    noisy_sigma: float = setting(
        0.5,
        "initial noise of --noisy, times 1/sqrt(inputs)",
        above=0,
        on_load="inherit",
        needs=[playing, "noisy"],
    )


def noisy_dense(layers: Layers, name: str, x: Tensor, units: int, sigma: float, on: bool) -> Tensor:
    """A layer with factorised Gaussian noise on its weights (Fortunato et al., 2018)."""
    bound = 1 / math.sqrt(x.shape[1])
    mean = layers.dense(name, x, units, uniform(bound))
    if not on:
        return mean
    weight = layers.parameter(f"{name}/weight_sigma", (x.shape[1], units), filled(sigma * bound))
    bias = layers.parameter(f"{name}/bias_sigma", (units,), filled(sigma * bound))
    # The noise is an outer product, so it can scale inputs and outputs instead of the matrix.
    return mean + ops.dense(x * _root_noise(x.shape[1]), weight, bias) * _root_noise(units)


@dataclass(frozen=True)
class ValueLayers:
    """Builds an action-value network as the flags say.

    Attributes:
        layers: For further layers of your own.
        noise: Whether noisy layers draw noise. It is off when the agent acts for score.
    """

    hidden: HiddenLayers
    config: HeadConfig
    num_actions: int
    noise: bool
    #: The torso is part of a recurrence, whose output takes the place of observations here.
    follows_recurrence: bool = False

    @property
    def layers(self) -> Layers:
        return self.hidden.layers

    def torso(self, obs: Tensor) -> Tensor:
        """For `obs`, everything below the last hidden layer, or the user's own network."""
        if self.follows_recurrence:
            return obs
        return self.hidden.features(obs, self.config.hidden[:-1])

    def head(self, features: Tensor, *each: int, prefix: str = "") -> Tensor:
        """The last hidden layer on `features`, and an output of shape (batch, actions, *each).

        `each` is the shape of one action's outputs. The names of its layers begin with `prefix`.
        """
        advantages = self._stream(prefix, features, self.num_actions, each)
        if not self.config.dueling:
            return advantages
        value = self._stream(f"{prefix}value_", features, 1, each)
        return value + advantages - advantages.mean(axis=1, keepdims=True)

    def _stream(self, prefix: str, x: Tensor, actions: int, each: Sequence[int]) -> Tensor:
        hidden = self.config.hidden
        if hidden and self.hidden.body is None:
            name = f"{prefix}fc{len(hidden)}"
            x = self.hidden.activate(name, self._dense(name, x, hidden[-1]))
        y = self._dense(f"{prefix}output", x, actions * math.prod(each))
        return y.reshape(-1, actions, *each)

    def _dense(self, name: str, x: Tensor, units: int) -> Tensor:
        if self.config.noisy:
            return noisy_dense(self.layers, name, x, units, self.config.noisy_sigma, self.noise)
        return self.hidden.linear(name, x, units)


def _root_noise(size: int) -> Tensor:
    """sign(e) * sqrt(|e|) for standard normal e."""
    noise = ops.normal((1, size))
    return noise / ops.sqrt(ops.sqrt(noise * noise + 1e-30))
