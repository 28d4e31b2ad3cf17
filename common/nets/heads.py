"""The layers that give one output for each action."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from twinrl.backends import Layers, Tensor, ops
from twinrl.backends.layers import filled, uniform
from twinrl.common.core.observations import Observations
from twinrl.common.core.settings import setting
from twinrl.common.nets.torsos import Body, HiddenLayers, NetworkConfig


@dataclass(frozen=True, kw_only=True)
class HeadConfig(NetworkConfig):
    dueling: bool = setting(
        False, "use a dueling head: a state value and advantages", on_load="match"
    )
    noisy: bool = setting(
        False, "explore with learnt noise on the head's weights (NoisyNet)", on_load="match"
    )
    noisy_sigma: float = setting(
        0.5, "initial noise of --noisy, times 1/sqrt(inputs)", above=0, on_load="inherit"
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
    """Builds an action-value network as the config says. `noise` is off when acting for score."""

    layers: Layers
    config: HeadConfig
    observations: Observations
    num_actions: int
    body: Body | None
    noise: bool
    #: The torso is part of a recurrence, whose output takes the place of observations here.
    follows_recurrence: bool = False
    fan_in_init: bool = False

    def torso(self, obs: Tensor) -> Tensor:
        """Everything below the last hidden layer, or the user's own network."""
        if self.follows_recurrence:
            return obs
        return self._hidden.features(obs, self.config.hidden[:-1])

    def head(self, features: Tensor, *each: int, prefix: str = "") -> Tensor:
        """The last hidden layer and the output, of shape (batch, actions, *each)."""
        advantages = self._stream(prefix, features, self.num_actions, each)
        if not self.config.dueling:
            return advantages
        value = self._stream(f"{prefix}value_", features, 1, each)
        return value + advantages - advantages.mean(axis=1, keepdims=True)

    @property
    def _hidden(self) -> HiddenLayers:
        return HiddenLayers(
            self.layers, self.config, self.observations, self.body, fan_in_init=self.fan_in_init
        )

    def _stream(self, prefix: str, x: Tensor, actions: int, each: Sequence[int]) -> Tensor:
        hidden = self.config.hidden
        if hidden and self.body is None:
            name = f"{prefix}fc{len(hidden)}"
            x = self._hidden.activate(name, self._dense(name, x, hidden[-1]))
        y = self._dense(f"{prefix}output", x, actions * math.prod(each))
        return y.reshape(-1, actions, *each)

    def _dense(self, name: str, x: Tensor, units: int) -> Tensor:
        if self.config.noisy:
            return noisy_dense(self.layers, name, x, units, self.config.noisy_sigma, self.noise)
        return self._hidden.linear(name, x, units)


def _root_noise(size: int) -> Tensor:
    """sign(e) * sqrt(|e|) for standard normal e."""
    noise = ops.normal((1, size))
    return noise / ops.sqrt(ops.sqrt(noise * noise + 1e-30))


def scale_gradient(x: Tensor, scale: float) -> Tensor:
    """The same values, through which only `scale` of the gradient passes."""
    frozen = ops.stop_gradient(x)
    return frozen + (x - frozen) * scale
