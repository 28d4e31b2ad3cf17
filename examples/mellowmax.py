"""Q-learning with a soft maximum, as an algorithm that lives outside twinrl."""

from dataclasses import dataclass

from twinrl import kit
from twinrl.backends import Tensor, ops


@dataclass(frozen=True, kw_only=True)
class MellowmaxConfig(kit.QConfig):
    omega: float = kit.setting(10.0, "near 0 averages the values; large takes the best", above=0)


def mellowmax(values: Tensor, legal: Tensor, omega: float) -> Tensor:
    """log(mean(exp(ω·value))) / ω over the legal actions: (batch, actions) to (batch,)."""
    values = ops.where(legal, values, -1e9)
    best = values.max(axis=1, keepdims=True)
    total = ops.exp(omega * (values - best)).sum(axis=1)
    return best[:, 0] + ops.log(total / legal.to_float().sum(axis=1)) / omega


class Mellowmax(kit.QAgent[MellowmaxConfig]):
    """Q-learning with the mellowmax operator (Asadi and Littman, 2017)."""

    config_type = MellowmaxConfig
    unused_settings = ("double", "munchausen", "munchausen_temperature", "munchausen_scale")

    def loss(self, batch: kit.Batch) -> kit.Loss:
        chosen = ops.take(self.q(batch.obs), batch.action)
        later = mellowmax(self.target(batch.next_obs), batch.next_mask, self.config.omega)
        target = ops.stop_gradient(batch.reward + batch.discount * later)
        kit.log_values(chosen, target)
        kit.log_metric("soft_value", later)
        return kit.Loss(ops.square(chosen - target), priority=abs(chosen - target))


if __name__ == "__main__":
    kit.main(Mellowmax)
