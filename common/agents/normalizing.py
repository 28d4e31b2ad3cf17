"""The normaliser that --normalize-obs puts before an agent's networks."""

import functools
from typing import Any, TypeVar

from twinrl.backends import Network, Spec, Tensor
from twinrl.common.agents.agent import Agent
from twinrl.common.agents.optimization import OptimizerConfig
from twinrl.common.nets.normalizer import normalizer

C = TypeVar("C", bound=OptimizerConfig)


class NormalizingAgent(Agent[C]):
    """Its config has `normalize_obs`. A subclass decides when the moments are fitted."""

    @functools.cached_property
    def normalizer(self) -> Network | None:
        config: Any = self.config
        if not config.normalize_obs:
            return None
        return self.make_network(
            "normalizer", normalizer, Spec(self.env_spec.observations.spec.shape)
        )

    def inputs(self, obs: Tensor) -> Tensor:
        """What networks are given for a batch of encoded observations."""
        floats = self.env_spec.observations.to_float(obs)
        return self.normalizer(floats) if self.normalizer else floats
