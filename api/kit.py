"""What an algorithm of your own is written with. docs/your-own-algorithm.md shows how."""

from twinrl.common.config import setting
from twinrl.common.continuous import ContinuousAgent, ContinuousConfig
from twinrl.common.policy_gradient import PolicyGradientAgent, PolicyGradientConfig
from twinrl.common.q_learning import QAgent, QConfig
from twinrl.common.replay.experience import Batch, Loss
from twinrl.common.script import main

__all__ = [
    "Batch",
    "ContinuousAgent",
    "ContinuousConfig",
    "Loss",
    "PolicyGradientAgent",
    "PolicyGradientConfig",
    "QAgent",
    "QConfig",
    "main",
    "setting",
]
