"""What agents with replay and an actor share: hidden layers, and taking offline weights."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from twinrl.backends import Layers, Tensor
from twinrl.common.agents.scaling import ScalingAgent, ScalingConfig
from twinrl.common.nets.torsos import HiddenLayers, NetworkConfig
from twinrl.common.runs.weights import load_weights

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class ActorConfig(ScalingConfig, NetworkConfig):
    pass


C = TypeVar("C", bound=ActorConfig)


class ActorAgent(ScalingAgent[C]):
    #: Whether the dense layers of the actor and the critics start as torch's own do.
    fan_in_init: ClassVar[bool] = False

    def build_actor(self, outputs: int) -> None:
        self._num_actor_outputs = outputs
        self.actor = self.make_network("actor", self.actor_network, self.env_spec.observations.spec)

    def actor_network(self, layers: Layers, obs: Tensor) -> Tensor:
        """Build the actor from `layers`: hidden layers on `obs`, and then a linear output."""
        features = self.hidden_features(layers, obs)
        return self.hidden_layers(layers).linear("output", features, self._num_actor_outputs)

    def observation_features(self, layers: Layers, obs: Tensor) -> Tensor:
        """`obs` as (batch, features): scaled, and through any image `layers` or --network."""
        return self.hidden_layers(layers).features(self.inputs(obs), ())

    def hidden_features(self, layers: Layers, obs: Tensor) -> Tensor:
        """The hidden layers of a network that is given only observations."""
        return self.hidden_layers(layers).features(self.inputs(obs), self.config.hidden)

    def hidden_layers(self, layers: Layers) -> HiddenLayers:
        """Wrap `layers` so that they follow --activation, --convs, --layer-norm and --network.

        The result has `dense(x, widths, prefix)` and `linear(name, x, units)`.
        """
        body = self.body(self.config.network)
        observations = self.env_spec.observations
        return HiddenLayers(layers, self.config, observations, body, fan_in_init=self.fan_in_init)

    def take_weights(self, file: Path, notes: Mapping[str, Any]) -> None:
        """Of an offline run of another algorithm, it takes the networks that both have."""
        stored, own = notes.get("offline_networks", ()), {net.name: net for net in self.networks}
        if "actor" not in stored:
            return super().take_weights(file, notes)
        spare = [name for name in stored if name not in own]
        load_weights(file, [net for name, net in own.items() if name in stored], spare)
        if spare:
            log.info(f"{self.name} has no use for these networks: {', '.join(spare)}")
        if fresh := [name for name in own if name not in stored]:
            log.info(f"{file} lacks {' and '.join(fresh)}, which stay as they were")
