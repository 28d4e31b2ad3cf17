"""An agent that acts on one value for each action, and explores epsilon-greedily."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import numpy as np

from twinrl.backends import Function, Layers, Network, Tensor, Update
from twinrl.backends.tensor import Array
from twinrl.common.agents.actor_state import ActorState
from twinrl.common.agents.agent import Agent
from twinrl.common.agents.exploration import EpsilonConfig, epsilon_greedy, greedy, random_legal
from twinrl.common.agents.optimization import OptimizerConfig
from twinrl.common.agents.recurrence import add_recurrence
from twinrl.common.core.batches import on_any_batch
from twinrl.common.nets.heads import HeadConfig, ValueLayers


@dataclass(frozen=True, kw_only=True)
class ValueConfig(EpsilonConfig, OptimizerConfig, HeadConfig):
    def quick_start(self) -> dict[str, Any]:
        return super().quick_start() | {"epsilon": min(self.epsilon, 0.5)}


V = TypeVar("V", bound=ValueConfig)


class ValueAgent(Agent[V]):
    update: Update
    #: Whether the dense layers start as torch's own do.
    fan_in_init: ClassVar[bool] = False

    def network(self, net: ValueLayers, obs: Tensor) -> Tensor:
        """Map float observations to outputs of shape (batch, actions, ...)."""
        return net.head(net.torso(obs))

    def values(self, outputs: Tensor) -> Tensor:
        """Reduce the network's outputs to (batch, actions)."""
        return outputs

    def inputs(self, obs: Tensor) -> Tensor:
        """What the network is given for a batch of encoded observations."""
        return self.task.observations.to_float(obs)

    def build_policy(self) -> None:
        body = self.body(self.config.network)
        #: What `self.q(obs)` gave a loss, for each `obs`. A second call would draw new noise.
        self._outputs_in_loss: dict[Tensor, Tensor] = {}

        def value_layers(layers: Layers, noise: bool, follows_recurrence: bool) -> ValueLayers:
            spaces = self.task.observations, self.task.num_actions
            return ValueLayers(
                layers, self.config, *spaces, body, noise, follows_recurrence, self.fan_in_init
            )

        def torso(layers: Layers, obs: Tensor) -> Tensor:
            return value_layers(layers, False, False).torso(self.inputs(obs))

        def forward(layers: Layers, obs: Tensor, noise: bool = True, **options: Any) -> Tensor:
            net = value_layers(layers, noise, self.recurrence is not None)
            outputs = self.network(net, obs if self.recurrence else self.inputs(obs), **options)
            if layers.training and not options:
                self._outputs_in_loss.setdefault(obs, outputs)
            return outputs

        self.recurrence = add_recurrence(self, torso)
        self.q = self.make_network("q_func", forward, self.policy_input)
        #: All that an update trains: any recurrence's network, and then `self.q`.
        self.q_networks = [self.recurrence.network, self.q] if self.recurrence else [self.q]
        self.exploration, self.noise = self.generator("exploration"), self.generator("noise")
        self._exploiting_values = self.compile(lambda obs: self.exported(obs)["q_values"])
        self._exploring_values = self.compile(
            lambda obs: self.values(self.q(obs)), self.noise, explores=True
        )

    def sequence_values(
        self,
        obs: Tensor,
        state: Tensor,
        first: Tensor | None = None,
        networks: Sequence[Network] | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Return a recurrent agent's (batch, time, actions) values, and the state after them.

        `obs` is (batch, time, ...), and `state` is that before them. The state starts afresh where
        `first`, (batch, time), is true. `networks` may be targets of `self.q_networks`.
        """
        assert self.recurrence
        recurrent, q = networks or self.q_networks
        features, after = self.recurrence.unroll(obs, state, first, network=recurrent)
        values = self.values(q(features.reshape(-1, self.recurrence.size)))
        return values.reshape(*obs.shape[:2], -1), after

    def exported(self, obs: Tensor) -> dict[str, Tensor]:
        return {"q_values": self.values(self.q(obs, noise=False))}

    def explore(self, obs: Array, mask: Array) -> Array:
        return self.epsilon_greedy(lambda: self.exploring_values(obs), mask)

    def exploring_values(self, obs: Array) -> Array:
        """Each action's value, with the network's noise."""
        values: Array = self._exploring_values(obs=obs)
        return values

    def epsilon_greedy(self, values: Callable[[], Array], mask: Array) -> Array:
        epsilon = self.config.epsilon_at(self.step, self.update.count)
        self.means.add({"epsilon": epsilon})
        return epsilon_greedy(values, mask, epsilon, self.exploration)

    def exploit(self, obs: Array, mask: Array, rngs: Sequence[np.random.Generator]) -> Array:
        actions = greedy(on_any_batch(self._exploiting_values, obs), mask)
        for row, rng in enumerate(rngs):
            if rng.random() < self.config.evaluate_epsilon:
                actions[[row]] = random_legal(mask[[row]], rng)
        return actions

    def sample_actions(self, obs: Array, mask: Array, rng: np.random.Generator) -> Array:
        values = functools.partial(on_any_batch, self._exploiting_values, obs)
        return epsilon_greedy(values, mask, self.config.last_epsilon, rng)

    def probabilities_of(self, obs: Array, mask: Array) -> list[Array]:
        epsilon = self.config.last_epsilon
        probabilities = epsilon * mask / mask.sum(axis=1)[:, None]
        best = greedy(on_any_batch(self._exploiting_values, obs), mask)
        probabilities[np.arange(len(obs)), best] += 1 - epsilon
        return [probabilities.astype(np.float32)]

    def values_of(self, obs: Array, mask: Array) -> Array:
        values = on_any_batch(self._exploiting_values, obs)
        best: Array = np.where(mask, values, -np.inf).max(axis=1)
        return best

    def q_values(self, obs: Any, *, state: ActorState | None = None) -> Array:
        """Return each action's value: (actions,) for one observation, or (batch, actions)."""
        return self.call_on(self._exploiting_values, obs, state)

    def call_on(self, function: Function, obs: Any, state: ActorState | None = None) -> Array:
        """Call a compiled function on one observation, or a batch, as the environment gives it."""
        batch, single = self.task.observations.encode_batch(obs)
        result: Array = function(obs=self._see(batch, state)[0])
        return result[0] if single else result
