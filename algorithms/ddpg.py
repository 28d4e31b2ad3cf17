"""DDPG: a critic learns the actor's values, and the actor climbs the critic's slope."""

import functools
from dataclasses import dataclass

from twinrl import kit
from twinrl.backends import Function, Network, Tensor, ops
from twinrl.backends.tensor import Array


@dataclass(frozen=True, kw_only=True)
class DDPGConfig(kit.ContinuousConfig, kit.NoiseConfig):
    pass


PRESETS: kit.Presets = {
    **kit.ContinuousAgent.presets,
    "mujoco": kit.presets.MUJOCO | {"update_start": 25_000},
}


class DDPG(kit.ContinuousAgent[DDPGConfig]):
    """Deep deterministic policy gradient (Lillicrap et al., 2016)."""

    name = "ddpg"
    config_type = DDPGConfig
    presets = PRESETS

    def actor_policy(self) -> kit.Deterministic:
        self.noise = self.config.make_noise(self.builder)
        return kit.Deterministic(
            self.builder, self.best_action, self.noisy_actions, self.best_actions, self.noise
        )

    @functools.cached_property
    def best_actions(self) -> Function:
        return self.compile(self.best_action, explores=True)

    def noisy_actions(self, obs: Array) -> Array:
        actions: Array = self.best_actions(obs=obs) + self.noise.draw()
        return actions.clip(-1, 1)

    def add_networks(self) -> list[Network]:
        self.target_actor = self.make_target(self.actor)
        return []

    def next_value(self, next_obs: Tensor) -> Tensor:
        return self.target_critics[0](next_obs, ops.tanh(self.target_actor(next_obs)))

    def actor_loss(self, obs: Tensor) -> dict[str, Tensor]:
        return {"loss": -self.critics[0](obs, self.best_action(obs)).mean()}


if __name__ == "__main__":
    kit.main(DDPG)
