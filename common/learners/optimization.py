"""The settings that choose an optimiser, its learning-rate schedule and its clipping."""

from dataclasses import dataclass
from typing import Any

from twinrl.backends import Adam, CenteredRMSprop, ClipNorm, RMSprop
from twinrl.backends.optimizers import Optimizer
from twinrl.common.core.clock import LearningRate
from twinrl.common.core.settings import one_of, setting
from twinrl.common.envs.catalog import EnvironmentConfig
from twinrl.errors import UsageError


def _falling_rate(config: "OptimizerConfig", _: Any) -> str | None:
    return "unless --final-lr-scale is below 1" if config.final_lr_scale == 1 else None


def _clipping(config: "OptimizerConfig", _: Any) -> str | None:
    return None if config.clip_norm else "with --clip-norm 0"


@dataclass(frozen=True, kw_only=True)
class OptimizerConfig(EnvironmentConfig):
    """The settings that every agent has."""

    optimizer: str = setting(
        "rmsprop", "optimiser", choices=("rmsprop", "centered_rmsprop", "adam")
    )
    optimizer_eps: float | None = setting(
        None, "optimiser's epsilon; by default 1e-2 for RMSprop and 1e-8 for Adam", above=0
    )
    rmsprop_decay: float = setting(
        0.95,
        "decay of RMSprop's running means",
        at_least=0,
        at_most=0.9999,
        needs=one_of("optimizer", "rmsprop", "centered_rmsprop"),
    )
    lr: float = setting(2.5e-4, "learning rate", above=0)
    final_lr_scale: float = setting(
        1.0, "final learning rate, as a fraction of --lr", at_least=0, at_most=1
    )
    lr_duration: int = setting(
        1_000_000,
        "steps of the learning rate's linear decay; by default stretched over a longer run",
        at_least=1,
        needs=_falling_rate,
    )
    weight_decay: float = setting(
        0.0, "each update shrinks the weights by this times the learning rate (AdamW)", at_least=0
    )
    clip_norm: float = setting(10.0, "largest gradient norm; 0 for no clipping", at_least=0)
    clip_mode: str = setting(
        "tensor",
        "clip each tensor's gradient, or the global norm",
        choices=("tensor", "global"),
        needs=_clipping,
    )

    def check(self) -> None:
        super().check()
        if self.lr * self.weight_decay >= 1:
            raise UsageError("--weight-decay times --lr must be below 1, or no weight would last")

    def make_optimizer(self) -> Optimizer:
        """The optimiser of each `Train`."""
        if self.optimizer == "adam":
            return Adam(eps=self.optimizer_eps or 1e-8)
        rule = RMSprop if self.optimizer == "rmsprop" else CenteredRMSprop
        return rule(decay=self.rmsprop_decay, eps=self.optimizer_eps or 1e-2)

    def clipping(self) -> ClipNorm | None:
        return ClipNorm(self.clip_norm, self.clip_mode == "tensor") if self.clip_norm else None

    def require_learning(self) -> None:
        schedule = LearningRate(self.lr, self.final_lr_scale, self.lr_duration)
        schedule.require_learning(self.final_step)
