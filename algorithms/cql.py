"""CQL: DQN on a dataset, with the values of the actions that it lacks pushed down."""

from dataclasses import dataclass

from twinrl.algorithms.dqn import DQN, DQNConfig
from twinrl.common.agents.diagnostics import log_metric
from twinrl.common.agents.off_policy import Batch, Loss
from twinrl.common.agents.offline import OfflineQAgent
from twinrl.common.agents.presets import Presets
from twinrl.common.commands import script
from twinrl.common.core.settings import setting
from twinrl.common.nets.distributions import Categorical


@dataclass(frozen=True, kw_only=True)
class CQLConfig(DQNConfig):
    conservative_weight: float = setting(
        1.0, "alpha: weight of the conservative penalty; 0 gives DQN", at_least=0
    )


PRESETS: Presets = {name: own | {"double": True} for name, own in OfflineQAgent.presets.items()}


class CQL(OfflineQAgent[CQLConfig], DQN):
    """Conservative Q-learning for discrete actions, from a dataset (Kumar et al., 2020)."""

    name = "cql"
    config_type = CQLConfig
    presets = PRESETS
    # From Glorot's start, the policy often gets worse the longer it learns from a small dataset.
    fan_in_init = True

    def loss(self, batch: Batch) -> Loss:
        td_loss, priority = super().loss(batch)
        # The log of the sum of exp(Q) over the legal actions, minus the recorded action's Q.
        penalty = -Categorical(self.q(batch.obs), batch.mask).log_prob(batch.action)
        log_metric("conservative_loss", penalty)
        # DQN's loss is the squared error, of which the paper takes half.
        return Loss(td_loss / 2 + self.config.conservative_weight * penalty, priority)


if __name__ == "__main__":
    script.main(CQL)
