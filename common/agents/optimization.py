"""The settings that choose an optimiser, its learning-rate schedule and its clipping."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from twinrl.backends import Adam, CenteredRMSprop, ClipNorm, Network, RMSprop, Spec, Update
from twinrl.backends.graph import Traceable
from twinrl.backends.optimizers import Optimizer
from twinrl.common.core import schedules
from twinrl.common.core.settings import setting
from twinrl.common.envs.catalog import EnvironmentConfig
from twinrl.errors import UsageError

log = logging.getLogger(__name__)

C = TypeVar("C", bound="OptimizerConfig")


@dataclass(frozen=True, kw_only=True)
class OptimizerConfig(EnvironmentConfig):
    optimizer: str = setting(
        "rmsprop", "optimiser", choices=("rmsprop", "centered_rmsprop", "adam")
    )
    optimizer_eps: float | None = setting(
        None, "optimiser's epsilon; by default 1e-2 for RMSprop and 1e-8 for Adam", above=0
    )
    rmsprop_decay: float = setting(
        0.95, "decay of RMSprop's running means", at_least=0, at_most=0.9999
    )
    lr: float = setting(2.5e-4, "learning rate", above=0)
    final_lr_scale: float = setting(
        1.0, "final learning rate, as a fraction of --lr", at_least=0, at_most=1
    )
    lr_duration: int = setting(
        1_000_000,
        "steps of the learning rate's linear decay; by default stretched over a longer run",
        at_least=1,
    )
    clip_norm: float = setting(10.0, "largest gradient norm; 0 for no clipping", at_least=0)
    clip_mode: str = setting(
        "tensor", "clip each tensor's gradient, or the global norm", choices=("tensor", "global")
    )

    def make_optimizer(self) -> Optimizer:
        if self.optimizer == "adam":
            return Adam(eps=self.optimizer_eps or 1e-8)
        rule = RMSprop if self.optimizer == "rmsprop" else CenteredRMSprop
        return rule(decay=self.rmsprop_decay, eps=self.optimizer_eps or 1e-2)

    def make_update(
        self,
        step: Traceable,
        inputs: Mapping[str, Spec],
        networks: Sequence[Network],
        rng: np.random.Generator | None = None,
        *,
        targets: Sequence[tuple[Network, Network]] = (),
        tau: float = 1.0,
    ) -> Update:
        clip = ClipNorm(self.clip_norm, self.clip_mode == "tensor") if self.clip_norm else None
        return Update(
            step, inputs, networks, self.make_optimizer(), clip, rng, targets=targets, tau=tau
        )

    def lr_at(self, step: int) -> float:
        return schedules.linear(self.lr, self.lr * self.final_lr_scale, self.lr_duration)(step)

    def with_constant_lr(self: C, lr: float) -> C:
        if lr == 0:
            # As a setting, 0 would be a mistake, so it is had from a fall that is over at once.
            return replace(self, final_lr_scale=0, lr_duration=1)
        return replace(self, lr=lr, final_lr_scale=1)

    def require_learning(self) -> None:
        if self.final_lr_scale == 0 and self.final_step > self.lr_duration:
            raise UsageError(
                f"the learning rate is 0 from step {self.lr_duration:,} on, so nothing would be "
                f"learnt between there and step {self.final_step:,}; raise --lr-duration"
            )

    def log_lr_schedule(self) -> None:
        if self.final_lr_scale < 1:
            last = min(self.lr_duration, self.final_step)
            log.info(
                f"the learning rate falls from {self.lr:.3g} to {self.lr_at(last):.3g} "
                f"by step {last:,}"
            )
