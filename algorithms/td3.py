"""TD3: DDPG with the lower of two critics, noise on the target's action, and a slower actor."""

from dataclasses import dataclass

from twinrl import kit
from twinrl.algorithms.ddpg import DDPG, DDPGConfig
from twinrl.backends import Tensor, ops


@dataclass(frozen=True, kw_only=True)
class TD3Config(DDPGConfig):
    target_noise: float = kit.setting(
        0.2, "standard deviation of the target policy's noise", at_least=0
    )
    target_noise_clip: float = kit.setting(0.5, "limit of the target policy's noise", at_least=0)


PRESETS: kit.Presets = {
    name: {**preset, "policy_delay": 2} for name, preset in DDPG.presets.items()
}


def smoothed(action: Tensor, config: TD3Config) -> Tensor:
    """A target's action, with noise so that the actor cannot exploit a narrow peak."""
    limit = config.target_noise_clip
    noise = ops.clip(config.target_noise * ops.normal(action.shape), -limit, limit)
    return ops.clip(action + noise, -1, 1)


class TD3(DDPG):
    """Twin delayed DDPG (Fujimoto et al., 2018)."""

    name = "td3"
    config_type = TD3Config
    config: TD3Config
    presets = PRESETS
    num_critics = 2

    def next_value(self, next_obs: Tensor) -> Tensor:
        action = smoothed(ops.tanh(self.target_actor(next_obs)), self.config)
        return ops.minimum(*(critic(next_obs, action) for critic in self.target_critics))


if __name__ == "__main__":
    kit.main(TD3)
