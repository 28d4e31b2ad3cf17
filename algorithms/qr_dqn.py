"""QR-DQN: learn each action's return as its quantiles at evenly spaced fractions."""

from dataclasses import dataclass

from twinrl import kit
from twinrl.backends import Tensor, ops


@dataclass(frozen=True, kw_only=True)
class QRDQNConfig(kit.QConfig):
    num_quantiles: int = kit.setting(
        200, "quantiles in a return distribution", at_least=1, on_load="match"
    )
    kappa: float = kit.setting(1.0, "error beyond which the Huber loss is linear", above=0)


PRESETS: kit.Presets = {
    "atari": kit.presets.ATARI_PAPERS | kit.presets.DISTRIBUTIONAL_ADAM | {"lr": 5e-5},
    "vector": kit.presets.VECTOR | {"num_quantiles": 10},
}


class QRDQN(kit.QAgent[QRDQNConfig]):
    """Distributional Q-learning by quantile regression (Dabney et al., 2018)."""

    name = "qr_dqn"
    config_type = QRDQNConfig
    presets = kit.presets.with_image_and_goals(PRESETS)

    def network(self, net: kit.ValueLayers, obs: Tensor) -> Tensor:
        return net.head(net.torso(obs), self.config.num_quantiles)

    def values(self, outputs: Tensor) -> Tensor:
        return outputs.mean(axis=2)

    def loss(self, batch: kit.Batch) -> kit.Loss:
        quantiles = ops.take(self.q(batch.obs), batch.action)
        next_quantiles = self.target(batch.next_obs)
        reward, select = self.backup(batch, next_quantiles)
        targets = reward[:, None] + batch.discount[:, None] * select(next_quantiles)
        loss = kit.quantile_loss(
            quantiles, kit.midpoints(quantiles.shape), targets, self.config.kappa
        )
        kit.log_values(quantiles, targets, lambda rows: rows.mean(axis=1))
        return kit.Loss(loss, priority=loss)


if __name__ == "__main__":
    kit.main(QRDQN)
