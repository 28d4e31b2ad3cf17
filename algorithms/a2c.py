"""A2C: after every few steps, make the actions that did better than expected more likely."""

from dataclasses import dataclass

from twinrl import kit
from twinrl.backends import Tensor


@dataclass(frozen=True, kw_only=True)
class A2CConfig(kit.PolicyGradientConfig):
    pass


class A2C(kit.PolicyGradientAgent[A2CConfig]):
    """Advantage actor-critic: the synchronous form of A3C (Mnih et al., 2016)."""

    name = "a2c"
    config_type = A2CConfig

    def policy_loss(self, log_prob: Tensor, old_log_prob: Tensor, advantage: Tensor) -> Tensor:
        return -log_prob * advantage


if __name__ == "__main__":
    kit.main(A2C)
