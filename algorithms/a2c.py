"""A2C: after every few steps, make the actions that did better than expected more likely."""

from twinrl.backends import Tensor
from twinrl.common import script
from twinrl.common.policy_gradient import PolicyGradientAgent, PolicyGradientConfig
from twinrl.common.presets import ON_POLICY_VECTOR, Presets

_BASE = {
    "optimizer": "rmsprop",
    "rmsprop_decay": 0.99,
    "optimizer_eps": 1e-5,
    "lr": 7e-4,
    "gae_lambda": 1,
    "clip_norm": 0.5,
    "clip_mode": "global",
}
PRESETS: Presets = {
    "atari": {
        **_BASE,
        "num_envs": 16,
        "rollout_steps": 80,
        "entropy_weight": 0.01,
        "value_weight": 0.25,
        "clip_rewards": True,
        "evaluate_greedy": False,
        "final_lr_scale": 0,
        "lr_duration": 10_000_000,
    },
    "vector": {
        **ON_POLICY_VECTOR,
        **_BASE,
        "num_envs": 16,
        "rollout_steps": 128,
        "lr": 1e-3,
        "final_lr_scale": 0.05,
        "lr_duration": 500_000,
    },
}


class A2C(PolicyGradientAgent[PolicyGradientConfig]):
    """Advantage actor-critic: the synchronous form of A3C (Mnih et al., 2016)."""

    name = "a2c"
    config_type = PolicyGradientConfig
    presets = PRESETS

    def policy_loss(self, log_prob: Tensor, old_log_prob: Tensor, advantage: Tensor) -> Tensor:
        return -log_prob * advantage


if __name__ == "__main__":
    script.main(A2C)
