"""TQC: SAC whose critics learn quantiles, and whose targets leave out the highest of them."""

from dataclasses import dataclass

from twinrl import kit
from twinrl.backends import Layers, Tensor, ops


@dataclass(frozen=True, kw_only=True)
class TQCConfig(kit.SoftActorConfig):
    num_critics: int = kit.setting(2, "number of critics", at_least=1, at_most=100, on_load="match")
    num_quantiles: int = kit.setting(
        25, "quantiles of each critic", at_least=1, at_most=1000, on_load="match"
    )
    dropped_quantiles: int = kit.setting(
        2, "highest quantiles that a target leaves out, for each critic", at_least=0
    )

    def check(self) -> None:
        super().check()
        if self.dropped_quantiles >= self.num_quantiles:
            raise kit.UsageError(
                f"--dropped-quantiles ({self.dropped_quantiles}) must be below --num-quantiles "
                f"({self.num_quantiles})"
            )


class TQC(kit.SoftActorAgent[TQCConfig]):
    """Truncated quantile critics (Kuznetsov et al., 2020)."""

    name = "tqc"
    config_type = TQCConfig

    @property
    def num_critics(self) -> int:  # type: ignore[override]
        return self.config.num_critics

    def critic_network(self, layers: Layers, obs: Tensor, action: Tensor) -> Tensor:
        features = self.critic_features(layers, obs, action)
        return layers.dense("output", features, self.config.num_quantiles)

    def critic_value(self, obs: Tensor, action: Tensor) -> Tensor:
        return ops.concatenate([critic(obs, action) for critic in self.critics], 1).mean(axis=1)

    def critic_loss(self, batch: kit.Batch) -> kit.Loss:
        action, log_prob = self.sample(batch.next_obs)
        pooled = ops.concatenate([x(batch.next_obs, action) for x in self.target_critics], 1)
        kept = (self.config.num_quantiles - self.config.dropped_quantiles) * self.num_critics
        next_values = ops.sort(pooled)[:, :kept] - (self.temperature() * log_prob)[:, None]
        targets = ops.stop_gradient(batch.reward[:, None] + batch.discount[:, None] * next_values)

        each = [critic(batch.obs, batch.action) for critic in self.critics]
        fractions = ops.concatenate([kit.midpoints(x.shape) for x in each], 1)
        quantiles = ops.concatenate(each, 1)
        loss = kit.quantile_loss(quantiles, fractions, targets, kappa=1) / quantiles.shape[1]
        value, target = quantiles.mean(axis=1), targets.mean(axis=1)
        kit.log_values(value, target)
        return kit.Loss(loss, priority=abs(value - target))


if __name__ == "__main__":
    kit.main(TQC)
