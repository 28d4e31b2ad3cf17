"""TD3+BC: TD3 on a dataset, with an actor that is also pulled towards the recorded actions."""

from dataclasses import dataclass

from twinrl import kit
from twinrl.backends import Network, Tensor, ops


@dataclass(frozen=True, kw_only=True)
class TD3BCConfig(kit.ContinuousConfig):
    policy_delay: int = kit.setting(2, "critic updates for each actor update", at_least=1)
    q_weight: float = kit.setting(2.5, "alpha: weight of the Q-value against imitation", at_least=0)
    target_noise: float = kit.setting(
        0.2, "standard deviation of the target policy's noise", at_least=0
    )
    target_noise_clip: float = kit.setting(0.5, "limit of the target policy's noise", at_least=0)


class TD3BC(kit.OfflineContinuousAgent[TD3BCConfig]):
    """TD3 with behaviour cloning, from a dataset (Fujimoto and Gu, 2021)."""

    name = "td3_bc"
    config_type = TD3BCConfig
    num_critics = 2
    # As in the paper's code. From Glorot's start, a cheetah often learns to stand still.
    fan_in_init = True

    def add_networks(self) -> list[Network]:
        self.target_actor = self.make_target(self.actor)
        return []

    def next_value(self, next_obs: Tensor) -> Tensor:
        action, limit = ops.tanh(self.target_actor(next_obs)), self.config.target_noise_clip
        noise = ops.clip(self.config.target_noise * ops.normal(action.shape), -limit, limit)
        action = ops.clip(action + noise, -1, 1)
        return ops.minimum(*(critic(next_obs, action) for critic in self.target_critics))

    def batch_actor_loss(self, batch: kit.Batch) -> dict[str, Tensor]:
        action = self.best_action(batch.obs)
        value = self.critics[0](batch.obs, action)
        # Dividing by the values' size lets one weight suit any scale of rewards.
        size = ops.stop_gradient(abs(value).mean()) + 1e-8
        imitation = ops.square(action - batch.action).mean()
        loss = imitation - self.config.q_weight * value.mean() / size
        return {"loss": loss, "imitation_loss": imitation}


if __name__ == "__main__":
    kit.main(TD3BC)
