"""SAC: a random policy that seeks value and entropy, judged by the lower of two critics."""

from collections.abc import Sequence
from dataclasses import dataclass

from twinrl.backends import Layers, Network, Tensor, ops
from twinrl.common.agents.presets import MUJOCO, Presets
from twinrl.common.agents.soft_actor import SoftActorAgent, SoftActorConfig
from twinrl.common.commands import script
from twinrl.common.core.settings import setting


@dataclass(frozen=True, kw_only=True)
class SACConfig(SoftActorConfig):
    critic_dropout: float = setting(
        0.0, "dropout rate of the critics' hidden layers (DroQ)", at_least=0, at_most=0.9
    )


PRESETS: Presets = {
    **SoftActorAgent.presets,
    # Hiraoka et al., 2022.
    "droq": {
        **MUJOCO,
        "critic_dropout": 0.01,
        "layer_norm": True,
        "gradient_steps": 20,
        "policy_delay": 20,
        # The targets move with the actor, as far as they would in 20 moves of 0.005.
        "tau": 0.095,
        "evaluate_interval": 10_000,
        "final_step": 100_000,
    },
}


class SAC(SoftActorAgent[SACConfig]):
    """Soft actor-critic (Haarnoja et al., 2018)."""

    name = "sac"
    config_type = SACConfig
    presets = PRESETS

    def critic_network(self, layers: Layers, obs: Tensor, action: Tensor) -> Tensor:
        features = self.critic_features(layers, obs, action, self.config.critic_dropout)
        return self.hidden_layers(layers).linear("output", features, 1).reshape(-1)

    def next_value(self, next_obs: Tensor) -> Tensor:
        action, log_prob = self.sample(next_obs)
        return self._lower(self.target_critics, next_obs, action) - self.temperature() * log_prob

    def actor_loss(self, obs: Tensor) -> dict[str, Tensor]:
        action, log_prob = self.sample(obs)
        loss = (self.temperature() * log_prob - self._lower(self.critics, obs, action)).mean()
        return self.with_temperature_loss(loss, log_prob)

    def _lower(self, critics: Sequence[Network], obs: Tensor, action: Tensor) -> Tensor:
        # Dropout stands in for an ensemble, so it is on even where the critics are not trained.
        mode = {"training": True} if self.config.critic_dropout else {}
        return ops.minimum(*(critic(obs, action, **mode) for critic in critics))


if __name__ == "__main__":
    script.main(SAC)
