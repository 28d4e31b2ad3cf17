"""--normalize-obs for agents with replay."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar, TypeVar

import numpy as np

from twinrl.backends.state import State
from twinrl.backends.tensor import Array
from twinrl.common.agents.normalizing import NormalizingAgent
from twinrl.common.agents.off_policy import OffPolicyConfig
from twinrl.common.agents.optimization import OptimizerConfig
from twinrl.common.agents.replaying import ReplayAgent
from twinrl.common.core.moments import merge_observations
from twinrl.common.core.settings import setting
from twinrl.common.core.steps import Steps
from twinrl.common.nets.normalizer import fit_normalizer

#: The moments take in the batches of this many first updates, and then one in as many.
_FIT_INTERVAL = 16


@dataclass(frozen=True, kw_only=True)
class ScalingConfig(OffPolicyConfig, OptimizerConfig):
    normalize_obs: bool = setting(
        False,
        "normalise observations by the mean and variance of those that are replayed",
        on_load="match",
    )


C = TypeVar("C", bound=ScalingConfig)


class ScalingAgent(ReplayAgent[C], NormalizingAgent[C]):
    """The moments are a network that is never trained, so they are saved and exported."""

    #: Whether they go on following the buffer. If not, they stay those of the dataset.
    refits_moments: ClassVar[bool] = True

    def draw_batch(self) -> tuple[Array, dict[str, Array]]:
        indices, batch = super().draw_batch()
        is_due = self.update.count < _FIT_INTERVAL or self.update.count % _FIT_INTERVAL == 0
        if self.normalizer and self.refits_moments and is_due:
            fit_normalizer(self.normalizer, batch["obs"], self.env_spec.observations.scale)
        return indices, batch

    def take_in(self, pieces: Iterable[Steps]) -> None:
        """Loaded weights keep the moments that they were trained with."""
        lacks_moments = self.normalizer and not self.normalizer.state()["count"].any()
        super().take_in(self._measured(pieces) if lacks_moments else pieces)

    def _measured(self, pieces: Iterable[Steps]) -> Iterator[Steps]:
        assert self.normalizer
        moments: State = {**self.normalizer.state(), "count": 0}
        for steps in pieces:
            moments = merge_observations(moments, steps.obs, self.env_spec.observations.scale)
            yield steps
        self.normalizer.load_state(moments | {"count": np.array([moments["count"]])})
