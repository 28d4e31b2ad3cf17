"""What an algorithm of your own is written with. docs/your-own-algorithm.md shows how."""

from twinrl.common.agents.continuous import ContinuousAgent, ContinuousConfig
from twinrl.common.agents.diagnostics import log_metric, log_values
from twinrl.common.agents.off_policy import Batch, Loss
from twinrl.common.agents.offline import OfflineContinuousAgent, OfflineQAgent
from twinrl.common.agents.policy_gradient import PolicyGradientAgent, PolicyGradientConfig
from twinrl.common.agents.q_learning import QAgent, QConfig
from twinrl.common.agents.soft_actor import SoftActorAgent, SoftActorConfig
from twinrl.common.commands.script import main
from twinrl.common.core.settings import setting
from twinrl.common.nets.losses import midpoints, quantile_loss

__all__ = [
    "Batch",
    "ContinuousAgent",
    "ContinuousConfig",
    "Loss",
    "OfflineContinuousAgent",
    "OfflineQAgent",
    "PolicyGradientAgent",
    "PolicyGradientConfig",
    "QAgent",
    "QConfig",
    "SoftActorAgent",
    "SoftActorConfig",
    "log_metric",
    "log_values",
    "main",
    "midpoints",
    "quantile_loss",
    "setting",
]
