"""QR-DQN: learn each action's return as its quantiles at evenly spaced fractions."""

from dataclasses import dataclass

from twinrl.backends import Tensor, ops
from twinrl.common.agents.diagnostics import log_values
from twinrl.common.agents.measures import row_means
from twinrl.common.agents.off_policy import Batch, Loss
from twinrl.common.agents.presets import (
    ATARI_PAPERS,
    DISTRIBUTIONAL_ADAM,
    VECTOR,
    Presets,
    with_image_and_goals,
)
from twinrl.common.agents.q_learning import QAgent, QConfig
from twinrl.common.commands import script
from twinrl.common.core.settings import setting
from twinrl.common.nets.heads import ValueLayers
from twinrl.common.nets.losses import midpoints, quantile_loss


@dataclass(frozen=True, kw_only=True)
class QRDQNConfig(QConfig):
    num_quantiles: int = setting(
        200, "quantiles in a return distribution", at_least=1, on_load="match"
    )
    kappa: float = setting(1.0, "error beyond which the Huber loss is linear", above=0)


PRESETS: Presets = {
    "atari": ATARI_PAPERS | DISTRIBUTIONAL_ADAM | {"lr": 5e-5},
    "vector": VECTOR | {"num_quantiles": 10},
}


class QRDQN(QAgent[QRDQNConfig]):
    """Distributional Q-learning by quantile regression (Dabney et al., 2018)."""

    name = "qr_dqn"
    config_type = QRDQNConfig
    presets = with_image_and_goals(PRESETS)

    def network(self, net: ValueLayers, obs: Tensor) -> Tensor:
        return net.head(net.torso(obs), self.config.num_quantiles)

    def values(self, outputs: Tensor) -> Tensor:
        return outputs.mean(axis=2)

    def loss(self, batch: Batch) -> Loss:
        quantiles = ops.take(self.q(batch.obs), batch.action)
        next_quantiles = self.target(batch.next_obs)
        reward, select = self.backup(batch, next_quantiles)
        targets = reward[:, None] + batch.discount[:, None] * select(next_quantiles)
        loss = quantile_loss(quantiles, midpoints(quantiles.shape), targets, self.config.kappa)
        log_values(quantiles, targets, row_means)
        return Loss(loss, priority=loss)


if __name__ == "__main__":
    script.main(QRDQN)
