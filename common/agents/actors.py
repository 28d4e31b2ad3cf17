"""What agents with replay and an actor share: scaled observations, and taking offline weights."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import numpy as np

from twinrl.backends import Layers, Spec, Tensor
from twinrl.backends.state import State
from twinrl.common.agents.off_policy import OffPolicyConfig
from twinrl.common.agents.optimization import OptimizerConfig
from twinrl.common.agents.replaying import ReplayAgent
from twinrl.common.core.moments import merge_moments
from twinrl.common.core.settings import setting
from twinrl.common.core.steps import Steps
from twinrl.common.nets.normalizer import normalizer
from twinrl.common.nets.torsos import HiddenLayers, NetworkConfig
from twinrl.common.runs.weights import load_weights
from twinrl.errors import UsageError

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class ActorConfig(OffPolicyConfig, OptimizerConfig, NetworkConfig):
    normalize_obs: bool = setting(False, "scale observations by --dataset's mean and variance")


C = TypeVar("C", bound=ActorConfig)


class ActorAgent(ReplayAgent[C]):
    """The moments are a network that is never trained, so they are saved and exported."""

    #: Whether the dense layers of the actor and the critics start as torch's own do.
    fan_in_init: ClassVar[bool] = False

    def build_actor(self, outputs: int) -> None:
        spec = self.task.observations.spec
        self._normalizer = None
        if self.config.normalize_obs:
            floats = Spec(spec.shape)
            self._normalizer = self.make_network("normalizer", normalizer, floats)

        def actor(layers: Layers, obs: Tensor) -> Tensor:
            features = self.hidden_features(layers, obs)
            return self._hidden(layers).linear("output", features, outputs)

        self.actor = self.make_network("actor", actor, spec)

    def hidden_features(self, layers: Layers, obs: Tensor) -> Tensor:
        """The hidden layers of a network that is given only observations."""
        return self._hidden(layers).features(self._scaled(obs), self.config.hidden)

    def _hidden(self, layers: Layers) -> HiddenLayers:
        body = self.body(self.config.network)
        observations = self.task.observations
        return HiddenLayers(layers, self.config, observations, body, fan_in_init=self.fan_in_init)

    def _scaled(self, obs: Tensor) -> Tensor:
        floats = self.task.observations.to_float(obs)
        return self._normalizer(floats) if self._normalizer else floats

    @property
    def _lacks_moments(self) -> bool:
        return self._normalizer is not None and not self._normalizer.state()["count"].any()

    def prepare(self) -> None:
        if self._lacks_moments and not self.config.dataset:
            raise UsageError(
                f"--normalize-obs takes its mean and variance from --dataset or from loaded "
                f"weights, and {self.name} has neither"
            )
        super().prepare()

    def take_in(self, pieces: Iterable[Steps]) -> None:
        """Loaded weights keep the moments that they were trained with."""
        super().take_in(self._measured(pieces) if self._lacks_moments else pieces)

    def _measured(self, pieces: Iterable[Steps]) -> Iterator[Steps]:
        assert self._normalizer
        moments: State = {**self._normalizer.state(), "count": 0}
        for steps in pieces:
            moments = merge_moments(moments, steps.obs, self.task.observations.scale)
            yield steps
        self._normalizer.load_state(moments | {"count": np.array([moments["count"]])})

    def weight_notes(self) -> dict[str, Any]:
        return super().weight_notes() | ({"normalize_obs": True} if self._normalizer else {})

    def take_weights(self, file: Path, notes: Mapping[str, Any]) -> None:
        """Of an offline run of another algorithm, it takes the networks that both have."""
        self._take_scaling(bool(notes.get("normalize_obs")), file)
        stored, own = notes.get("offline_networks", ()), {net.name: net for net in self._networks}
        if "actor" not in stored:
            return super().take_weights(file, notes)
        spare = [name for name in stored if name not in own]
        load_weights(file, [net for name, net in own.items() if name in stored], spare)
        if spare:
            log.info(f"{self.name} has no use for these networks: {', '.join(spare)}")
        if fresh := [name for name in own if name not in stored]:
            log.warning(f"warning: {file} lacks {' and '.join(fresh)}, which stay as they were")

    def _take_scaling(self, is_scaled: bool, file: Path) -> None:
        if is_scaled == self.config.normalize_obs:
            return
        switch = "--normalize-obs" if is_scaled else "--no-normalize-obs"
        if self.step or "normalize_obs" in self._given:
            raise UsageError(f"{file} needs a new agent with {switch}")
        self.rebuild_with(normalize_obs=is_scaled)
        log.info(f"{file} was trained with {switch}, so the agent now has that too")
