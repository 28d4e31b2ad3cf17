"""An agent that acts on one value for each action, and explores epsilon-greedily."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from twinrl.backends import Function, Layers, Spec, Tensor, Update
from twinrl.backends.tensor import Array
from twinrl.common.agent import Agent
from twinrl.common.exploration import EpsilonConfig, epsilon_greedy, greedy
from twinrl.common.networks import NetworkConfig, ValueLayers, find_body
from twinrl.common.optimization import OptimizerConfig


@dataclass(frozen=True, kw_only=True)
class ValueConfig(EpsilonConfig, OptimizerConfig, NetworkConfig):
    def quick_start(self) -> dict[str, Any]:
        return super().quick_start() | {"epsilon": min(self.epsilon, 0.5)}


V = TypeVar("V", bound=ValueConfig)


class ValueAgent(Agent[V]):
    update: Update

    def network(self, net: ValueLayers, obs: Tensor) -> Tensor:
        """Map float observations to outputs of shape (batch, actions, ...)."""
        return net.head(net.torso(obs))

    def values(self, outputs: Tensor) -> Tensor:
        """Reduce the network's outputs to (batch, actions)."""
        return outputs

    @abstractmethod
    def build(self) -> None:
        config, task = self.config, self.task
        body = self.own_network or (find_body(config.network) if config.network else None)

        def forward(layers: Layers, obs: Tensor, noise: bool = True, **options: Any) -> Tensor:
            net = ValueLayers(layers, config, task.num_actions, body, noise)
            return self.network(net, task.observations.to_float(obs), **options)

        self.q = self.make_network("q_func", forward, task.observations.spec)
        self._exploration = self.generator("exploration")
        self._noise = self.generator("noise")
        self._plain_values = self.compile(lambda obs: self.policy_outputs(obs)["q_values"])
        self._noisy_values = self.compile(lambda obs: self.values(self.q(obs)), noise=True)

    def policy_outputs(self, obs: Tensor) -> dict[str, Tensor]:
        return {"q_values": self.values(self.q(obs, noise=False))}

    def compile(self, function: Callable[[Tensor], Tensor], noise: bool = False) -> Function:
        """Compile a function of a batch of observations."""
        inputs = {"obs": self.task.observations.spec.batched()}
        rng = self._noise if noise else None
        return Function(self.backend, lambda obs: function(obs), inputs, rng)

    def make_update(
        self, step: Callable[..., dict[str, Tensor]], inputs: Mapping[str, Spec]
    ) -> None:
        optimizer, clip = self.config.make_optimizer(), self.config.make_clip()
        self.update = self.keep(
            "update", Update(step, inputs, [self.q], optimizer, clip, self._noise)
        )

    def q_values(self, obs: Any) -> Array:
        """Return each action's value: (actions,) for one observation, or (batch, actions)."""
        return self.ask(self._plain_values, obs)

    def ask(self, function: Function, obs: Any) -> Array:
        """Call a compiled function on one observation, or a batch, as the environment gives it."""
        batch, single = self.task.observations.encode_batch(obs)
        result: Array = function(obs=batch)
        return result[0] if single else result

    def exploring_values(self, obs: Array) -> Array:
        values: Array = self._noisy_values(obs=obs[None])[0]
        return values

    def explore(self, obs: Array, mask: Array) -> int:
        return self.choose(lambda: self.exploring_values(obs), mask)

    def choose(self, values: Callable[[], Array], mask: Array) -> int:
        epsilon = self.config.epsilon_at(self.step - 1, self.update.count)
        self.loop.record({"epsilon": epsilon})
        return epsilon_greedy(values, mask, epsilon, self._exploration)

    def policy(self, obs: Array, mask: Array, rng: np.random.Generator | None) -> int:
        values = self._plain_values(obs=obs[None])[0]
        if rng is None:
            return int(greedy(values, mask))
        return epsilon_greedy(lambda: values, mask, self.config.evaluate_epsilon, rng)
