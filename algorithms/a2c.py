"""A2C: after every few steps, make the actions that did better than expected more likely."""

from dataclasses import dataclass

from twinrl import kit
from twinrl.backends import Tensor, ops


@dataclass(frozen=True, kw_only=True)
class A2CConfig(kit.PolicyGradientConfig):
    pass


class A2C(kit.PolicyGradientAgent[A2CConfig]):
    """Advantage actor-critic: the synchronous form of A3C (Mnih et al., 2016)."""

    name = "a2c"
    config_type = A2CConfig

    def policy_loss(self, log_prob: Tensor, old_log_prob: Tensor, advantage: Tensor) -> Tensor:
        if self.config.policy_lag:
            # An older policy acted, so each step counts by its importance weight, up to 1 (IMPALA).
            advantage *= ops.exp(ops.minimum(ops.stop_gradient(log_prob) - old_log_prob, 0))
        return -log_prob * advantage


if __name__ == "__main__":
    kit.main(A2C)
