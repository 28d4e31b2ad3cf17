"""An agent whose network gives one value for each action."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from twinrl.backends import Layers, Network, Tensor
from twinrl.backends.tensor import Array
from twinrl.common.agents.greedy import GreedyAgent, GreedyConfig
from twinrl.common.agents.recurrence import add_recurrence
from twinrl.common.nets.heads import HeadConfig, ValueLayers


@dataclass(frozen=True, kw_only=True)
class ValueConfig(GreedyConfig, HeadConfig):
    pass


V = TypeVar("V", bound=ValueConfig)


class ValueAgent(GreedyAgent[V]):
    #: Whether the dense layers start as torch's own do.
    fan_in_init: ClassVar[bool] = False

    def network(self, net: ValueLayers, obs: Tensor) -> Tensor:
        """Map float `obs` to (batch, actions, ...), with the `torso` and the `head` of `net`."""
        return net.head(net.torso(obs))

    def values(self, outputs: Tensor) -> Tensor:
        """Reduce the network's `outputs` to one value for each action: (batch, actions)."""
        return outputs

    def inputs(self, obs: Tensor) -> Tensor:
        """What the network is given for a batch of encoded observations."""
        return self.env_spec.observations.to_float(obs)

    def build_policy(self) -> None:
        body = self.body(self.config.network)
        #: What `self.q(obs)` gave a loss, for each `obs`. A second call would draw new noise.
        self._outputs_in_loss: dict[Tensor, Tensor] = {}

        def value_layers(layers: Layers, noise: bool, follows_recurrence: bool) -> ValueLayers:
            spaces = self.env_spec.observations, self.env_spec.num_actions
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
        self.build_exploration()
        self.noise = self.generator("noise")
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

    def exploiting_values(self, obs: Array) -> Array:
        values: Array = self._exploiting_values(obs=obs)
        return values

    def exploring_values(self, obs: Array) -> Array:
        """Each action's value, with the network's noise."""
        values: Array = self._exploring_values(obs=obs)
        return values
