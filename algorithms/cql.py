"""CQL: DQN on a dataset, with the values of the actions that it lacks pushed down."""

from dataclasses import dataclass

from twinrl import kit
from twinrl.algorithms.dqn import DQN, DQNConfig


@dataclass(frozen=True, kw_only=True)
class CQLConfig(DQNConfig):
    conservative_weight: float = kit.setting(
        0.04, "alpha: weight of the conservative penalty; 0 gives DQN", at_least=0
    )


PRESETS: kit.Presets = {
    name: own | {"double": True} for name, own in kit.OfflineQAgent.presets.items()
}
# The authors' alpha of 1 stands beside a sum over 200 quantiles, each of about half the weight.
PRESETS["atari"] |= {"conservative_weight": 0.01}
# So slight a penalty leaves the choice to the values, which therefore get dqn's care.
PRESETS["vector"] |= {
    "gamma": 0.995,
    "n_step": 3,
    "huber_delta": 5,
    "bound_values": True,
    "final_lr_scale": 0.05,
    "lr_duration": 20_000,
}


class CQL(DQN):
    """Conservative Q-learning for discrete actions, from a dataset (Kumar et al., 2020)."""

    name = "cql"
    config_type = CQLConfig
    config: CQLConfig
    presets = PRESETS
    offline = True
    # From Glorot's start, the policy often gets worse the longer it learns from a small dataset.
    fan_in_init = True

    def loss(self, batch: kit.Batch) -> kit.Loss:
        td_loss, priority = super().loss(batch)
        # The log of the sum of exp(Q) over the legal actions, minus the recorded action's Q.
        penalty = -kit.Categorical(self.q(batch.obs), batch.mask).log_prob(batch.action)
        kit.log_metric("conservative_loss", penalty)
        # DQN's loss is twice the usual Huber loss.
        return kit.Loss(td_loss / 2 + self.config.conservative_weight * penalty, priority)


if __name__ == "__main__":
    kit.main(CQL)
