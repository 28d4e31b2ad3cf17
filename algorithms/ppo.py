"""PPO: learn from each rollout many times, but gain nothing by moving far from its policy."""

from collections.abc import Mapping
from dataclasses import dataclass

from twinrl import kit
from twinrl.backends import Tensor, ops


@dataclass(frozen=True, kw_only=True)
class PPOConfig(kit.PolicyGradientConfig):
    clip_ratio: float = kit.setting(0.2, "clip range of the probability ratio", above=0)
    target_kl: float | None = kit.setting(
        None, "skip a rollout's other updates after one whose approx_kl is above this", above=0
    )


_BASE: kit.Settings = {
    "optimizer": "adam",
    "optimizer_eps": 1e-5,
    "clip_norm": 0.5,
    "clip_mode": "global",
    "normalize_advantages": True,
}
_ATARI: kit.Settings = {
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
_VECTOR: kit.Settings = {
    **kit.presets.ON_POLICY_VECTOR,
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


def _lasting(steps: int) -> kit.Settings:
    """With ten evaluations, and as many numbered weights for `twinrl match`."""
    tenths = dict.fromkeys(("evaluate_interval", "save_interval"), steps // 10)
    return {"final_step": steps, "lr_duration": steps, **tenths}


# Much entropy keeps the rival varied, so that no line of play is forgotten (Rudolph et al., 2025).
_SELF_PLAY: kit.Settings = {
    **_BASE,
    **_lasting(700_000),
    "hidden": (256, 256),
    "normalize_rewards": True,
    "num_envs": 64,
    "openings": 6,
    "rollout_steps": 4096,
    "batch_size": 512,
    "epochs": 4,
    "gamma": 1,
    "entropy_weight": 0.2,
    "final_entropy_scale": 0.4,
    "lr": 1e-3,
    "final_lr_scale": 0.05,
}
# A magnet damps the circles in which mixed strategies chase each other (Sokota et al., 2023).
# Random openings would change what a player's moves say of its secrets.
_MIXED: kit.Settings = {
    **_SELF_PLAY,
    **_lasting(8_000_000),
    "hidden": (128, 128),
    "openings": 0,
    "rollout_steps": 16_384,
    "batch_size": 4096,
    "entropy_weight": 0.2,
    "final_entropy_scale": 0.35,
    "magnet_weight": 2,
    "magnet_tau": 0.02,
    "lr": 2e-3,
    "final_lr_scale": 0.01,
}
_SMALL_MIXED: kit.Settings = {
    **_MIXED,
    **_lasting(1_500_000),
    "hidden": (64, 64),
    "rollout_steps": 8192,
    "batch_size": 2048,
    "entropy_weight": 0.1,
    "final_entropy_scale": 0.2,
    "magnet_weight": 1,
    "magnet_tau": 0.007,
    "lr": 4e-3,
}
_BOARD: kit.Settings = {
    **_SELF_PLAY,
    **_lasting(4_000_000),
    "convs": (24, 5, 1, 24, 3, 1, 24, 3, 1),
    "board_convs": True,
    "hidden": (),
    "openings": 8,
    "batch_size": 256,
    "epochs": 2,
    "gae_lambda": 0.6,
    "entropy_weight": 0.3,
    "lr": 2e-3,
    "threads": 1,
}
_TEAM: kit.Settings = {
    **_VECTOR,
    **_lasting(2_000_000),
    "hidden": (128, 128),
    "num_envs": 32,
    "rollout_steps": 4096,
    "batch_size": 512,
    "epochs": 5,
    "gamma": 0.9,
    "gae_lambda": 0.8,
    "entropy_weight": 0.01,
    "lr": 2e-3,
}
PRESETS: kit.Presets = {
    "atari": _ATARI,
    "fast": {
        **_ATARI,
        "preprocess": "small",
        "normalize_obs": True,
        "convs": (16, 6, 3, 32, 3, 2),
        "hidden": (256,),
        "num_envs": 16,
        "policy_lag": 1,
        "clip_ratio": 0.2,
        "lr": 1e-3,
        "final_lr_scale": 0.1,
        "lr_duration": 2_000_000,
        "final_step": 2_000_000,
        "evaluate_interval": 250_000,
        "threads": 1,
    },
    "vector": _VECTOR,
    "recurrent": _VECTOR | kit.presets.RECURRENT,
    "image": _VECTOR
    | kit.presets.ON_POLICY_IMAGE
    | {"rollout_steps": 1024, "epochs": 4, "gamma": 0.99, "lr": 5e-4},
    # Independent noise builds up no momentum.
    "continuous": _VECTOR | {"gamma": 0.98, "entropy_weight": 0, "noise_correlation": 0.7},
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
    "team": _TEAM,
    "self-play": _SELF_PLAY,
    "board": _BOARD,
    "mixed": _MIXED,
    "small-mixed": _SMALL_MIXED,
}


class PPO(kit.PolicyGradientAgent[PPOConfig]):
    """Proximal policy optimisation (Schulman et al., 2017)."""

    name = "ppo"
    config_type = PPOConfig
    presets = PRESETS

    def policy_loss(self, log_prob: Tensor, old_log_prob: Tensor, advantage: Tensor) -> Tensor:
        ratio, width = ops.exp(log_prob - old_log_prob), self.config.clip_ratio
        # Where the minimum picks the clipped ratio, that is at a bound and so has no gradient.
        clipped = ops.clip(ops.stop_gradient(ratio), 1 - width, 1 + width)
        kit.log_summary("clip_fraction", ratio, reduce=lambda x: float((abs(x - 1) > width).mean()))
        return -ops.minimum(ratio * advantage, clipped * advantage)

    def make_learner(self) -> kit.RolloutLearner:
        learner = super().make_learner()
        if self.config.target_kl and "approx_kl" not in learner.diagnostics.names:
            raise kit.UsageError(
                f"--target-kl needs approx_kl, which the loss of {self.name} lacks"
            )
        learner.stops_early = self._has_moved_too_far
        return learner

    def _has_moved_too_far(self, logged: Mapping[str, float]) -> bool:
        limit = self.config.target_kl
        return (
            limit is not None and {**self.update.summaries.reduce(), **logged}["approx_kl"] > limit
        )


if __name__ == "__main__":
    kit.main(PPO)
