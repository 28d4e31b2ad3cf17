"""DDPG: a critic learns the actor's values, and the actor climbs the critic's slope."""

import functools
from dataclasses import dataclass
from typing import TypeVar

from twinrl.backends import Function, Network, Tensor, ops
from twinrl.backends.tensor import Array
from twinrl.common.agents.continuous import ContinuousAgent, ContinuousConfig
from twinrl.common.agents.exploration import NoiseConfig
from twinrl.common.agents.presets import MUJOCO, Presets
from twinrl.common.commands import script
from twinrl.common.core.steps import Steps


@dataclass(frozen=True, kw_only=True)
class DDPGConfig(ContinuousConfig, NoiseConfig):
    pass


PRESETS: Presets = {**ContinuousAgent.presets, "mujoco": MUJOCO | {"update_start": 25_000}}
D = TypeVar("D", bound=DDPGConfig)


class DeterministicAgent(ContinuousAgent[D]):
    def add_networks(self) -> list[Network]:
        self.target_actor = self.make_target(self.actor)
        return []

    def build_policy(self) -> None:
        super().build_policy()
        noise = self.config.make_noise(self.env_spec.num_actions, self.exploration)
        self._action_noise = self.keep("action noise", noise)

    @functools.cached_property
    def best_actions(self) -> Function:
        return self.compile(self.best_action, explores=True)

    def actor_loss(self, obs: Tensor) -> dict[str, Tensor]:
        return {"loss": -self.critics[0](obs, self.best_action(obs)).mean()}

    def noisy_actions(self, obs: Array) -> Array:
        actions: Array = self.best_actions(obs=obs) + self._action_noise.draw()
        return actions.clip(-1, 1)

    def absorb(self, steps: Steps) -> None:
        super().absorb(steps)
        self._action_noise.reset(steps.env[steps.last])


class DDPG(DeterministicAgent[DDPGConfig]):
    """Deep deterministic policy gradient (Lillicrap et al., 2016)."""

    name = "ddpg"
    config_type = DDPGConfig
    presets = PRESETS

    def next_value(self, next_obs: Tensor) -> Tensor:
        return self.target_critics[0](next_obs, ops.tanh(self.target_actor(next_obs)))


if __name__ == "__main__":
    script.main(DDPG)
