"""PPO: learn from each rollout many times, but gain nothing by moving far from its policy."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from twinrl.backends import Tensor, ops
from twinrl.backends.tensor import Array
from twinrl.common.agents import measures
from twinrl.common.agents.diagnostics import log_builtin
from twinrl.common.agents.policy_gradient import PolicyGradientAgent, PolicyGradientConfig
from twinrl.common.agents.presets import (
    ON_POLICY_IMAGE,
    ON_POLICY_VECTOR,
    RECURRENT,
    Presets,
    Settings,
)
from twinrl.common.commands import script
from twinrl.common.core.protocols import Metrics
from twinrl.common.core.settings import setting
from twinrl.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class PPOConfig(PolicyGradientConfig):
    clip_ratio: float = setting(0.2, "clip range of the probability ratio", above=0)
    target_kl: float | None = setting(
        None, "skip a rollout's other updates after one whose approx_kl is above this", above=0
    )


_BASE: Settings = {
    "optimizer": "adam",
    "optimizer_eps": 1e-5,
    "clip_norm": 0.5,
    "clip_mode": "global",
    "normalize_advantages": True,
}
_ATARI: Settings = {
    **_BASE,
    "num_envs": 8,
    "rollout_steps": 1024,
    "batch_size": 256,
    "epochs": 4,
    "clip_ratio": 0.1,
    "entropy_weight": 0.01,
    "clip_rewards": True,
    "evaluate_greedy": False,
    "final_lr_scale": 0,
    "lr_duration": 10_000_000,
}
_VECTOR: Settings = {
    **ON_POLICY_VECTOR,
    **_BASE,
    "num_envs": 16,
    "batch_size": 256,
    "epochs": 10,
    "gamma": 0.995,
    "entropy_weight": 0.005,
    "lr": 1e-3,
    "final_lr_scale": 0.05,
    "lr_duration": 500_000,
}
PRESETS: Presets = {
    "atari": _ATARI,
    "fast": {
        **_ATARI,
        "preprocess": "small",
        "normalize_obs": True,
        "convs": (16, 6, 3, 32, 3, 2),
        "hidden": (256,),
        "num_envs": 16,
        "clip_ratio": 0.2,
        "lr": 1e-3,
        "final_lr_scale": 0.1,
        "lr_duration": 2_000_000,
        "final_step": 2_000_000,
        "evaluate_interval": 250_000,
        "threads": 1,
    },
    "vector": _VECTOR,
    "recurrent": _VECTOR | RECURRENT,
    "image": _VECTOR
    | ON_POLICY_IMAGE
    | {"rollout_steps": 1024, "epochs": 4, "gamma": 0.99, "lr": 5e-4},
    # Independent noise builds up no momentum.
    "continuous": _VECTOR | {"gamma": 0.98, "entropy_weight": 0, "noise_correlation": 0.5},
    "mujoco": {
        **_VECTOR,
        "num_envs": 1,
        "batch_size": 64,
        "gamma": 0.99,
        "entropy_weight": 0,
        "lr": 3e-4,
        "final_lr_scale": 0,
        "lr_duration": 1_000_000,
        "final_step": 1_000_000,
    },
}


class PPO(PolicyGradientAgent[PPOConfig]):
    """Proximal policy optimisation (Schulman et al., 2017)."""

    name = "ppo"
    config_type = PPOConfig
    presets = PRESETS

    def policy_loss(self, log_prob: Tensor, old_log_prob: Tensor, advantage: Tensor) -> Tensor:
        ratio, width = ops.exp(log_prob - old_log_prob), self.config.clip_ratio
        # Where the minimum picks the clipped ratio, that is at a bound and so has no gradient.
        clipped = ops.clip(ops.stop_gradient(ratio), 1 - width, 1 + width)
        log_builtin("clip_fraction", lambda ratio: measures.clip_fraction(ratio, width), ratio)
        return -ops.minimum(ratio * advantage, clipped * advantage)

    def build_learner(self) -> None:
        super().build_learner()
        if self.config.target_kl and "approx_kl" not in self._diagnostics:
            raise UsageError(f"--target-kl needs approx_kl, which the loss of {self.name} lacks")

    def _make_updates(self, columns: Mapping[str, Array], lr: float) -> Iterator[Metrics]:
        first, limit = self.update.count, self.config.target_kl
        for outputs in super()._make_updates(columns, lr):
            yield outputs
            if limit and (self.update.summaries.reduce() | dict(outputs))["approx_kl"] > limit:
                break
        self.means.add({"rollout_updates": self.update.count - first})


if __name__ == "__main__":
    script.main(PPO)
