"""IQN: learn each action's return as a function from any fraction to its quantile."""

from dataclasses import dataclass

import numpy as np

from twinrl import kit
from twinrl.backends import Tensor, ops


@dataclass(frozen=True, kw_only=True)
class IQNConfig(kit.QConfig):
    num_quantiles: int = kit.setting(64, "quantiles sampled for the prediction", at_least=1)
    num_target_quantiles: int = kit.setting(64, "quantiles sampled for the target", at_least=1)
    num_acting_quantiles: int = kit.setting(
        32, "quantiles averaged to choose an action", at_least=1, on_load="inherit"
    )
    embedding_size: int = kit.setting(
        64, "cosines in a quantile's embedding", at_least=1, on_load="match"
    )
    kappa: float = kit.setting(1.0, "error beyond which the Huber loss is linear", above=0)


PRESETS: kit.Presets = {
    "atari": kit.presets.ATARI_PAPERS
    | kit.presets.DISTRIBUTIONAL_ADAM
    | {"lr": 5e-5, "clip_norm": 0},
    "vector": {
        **kit.presets.VECTOR,
        "num_quantiles": 8,
        "num_target_quantiles": 8,
        "num_acting_quantiles": 16,
        "embedding_size": 16,
    },
}


class IQN(kit.QAgent[IQNConfig]):
    """Implicit quantile networks (Dabney et al., 2018)."""

    name = "iqn"
    config_type = IQNConfig
    presets = kit.presets.with_image_and_goals(PRESETS)

    def network(self, net: kit.ValueLayers, obs: Tensor, fractions: Tensor | None = None) -> Tensor:
        """Return the quantiles at (B, N) fractions, as (B, actions, N)."""
        if fractions is None:
            draw = ops.uniform if net.noise else kit.midpoints
            fractions = draw((obs.shape[0], self.config.num_acting_quantiles))
        features = net.torso(obs)
        frequencies = np.pi * np.arange(self.config.embedding_size)
        cosines = ops.cos(fractions[:, :, None] * frequencies[None, None])
        embedding = ops.relu(net.layers.dense("embedding", cosines, features.shape[1]))
        mixed = (features[:, None] * embedding).reshape(fractions.size, -1)
        return net.head(mixed).reshape(*fractions.shape, -1).transpose(0, 2, 1)

    def values(self, outputs: Tensor) -> Tensor:
        return outputs.mean(axis=2)

    def loss(self, batch: kit.Batch) -> kit.Loss:
        config = self.config
        fractions = ops.uniform((config.batch_size, config.num_quantiles))
        quantiles = ops.take(self.q(batch.obs, fractions=fractions), batch.action)
        next_fractions = ops.uniform((config.batch_size, config.num_target_quantiles))
        next_quantiles = self.target(batch.next_obs, fractions=next_fractions)
        reward, select = self.backup(batch, next_quantiles)
        targets = reward[:, None] + batch.discount[:, None] * select(next_quantiles)
        loss = kit.quantile_loss(quantiles, fractions, targets, config.kappa)
        kit.log_values(quantiles, targets, lambda rows: rows.mean(axis=1))
        return kit.Loss(loss, priority=loss)


if __name__ == "__main__":
    kit.main(IQN)
