"""CrossQ: SAC without target networks, kept stable by batch norm over both ends of each step."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from twinrl import kit
from twinrl.backends import Adam, Layers, Tensor, ops
from twinrl.backends.optimizers import Optimizer


@dataclass(frozen=True, kw_only=True)
class CrossQConfig(kit.SoftActorConfig):
    policy_delay: int = kit.setting(3, "critic updates for each actor update", at_least=1)
    adam_beta1: float = kit.setting(
        0.5, "Adam's momentum", at_least=0, at_most=0.999, needs=kit.one_of("optimizer", "adam")
    )
    renorm_start: int = kit.setting(
        100_000,
        "updates of a network before its batch norms become batch renorms",
        at_least=0,
        at_most=10_000_000,
    )

    def check(self) -> None:
        super().check()
        if self.batch_size < 2:
            raise kit.UsageError(
                "crossq normalises over a batch, so --batch-size must be at least 2"
            )

    def make_optimizer(self) -> Optimizer:
        optimizer = super().make_optimizer()
        if isinstance(optimizer, Adam):
            return replace(optimizer, beta1=self.adam_beta1)
        return optimizer


PRESETS: kit.Presets = {
    **kit.ContinuousAgent.presets,
    "mujoco": kit.presets.MUJOCO | {"lr": 1e-3, "critic_hidden": (512, 512)},
}


class CrossQ(kit.SoftActorAgent[CrossQConfig]):
    """Soft actor-critic with batch norm and no target networks (Bhatt et al., 2024)."""

    name = "crossq"
    config_type = CrossQConfig
    presets = PRESETS
    unused_settings = (*kit.SoftActorAgent.unused_settings, "tau")
    has_target_critics = False

    def actor_network(self, layers: Layers, obs: Tensor) -> Tensor:
        features = self.observation_features(layers, obs)
        return self._normalized_mlp(
            layers, features, self.config.hidden, 2 * self.env_spec.num_actions
        )

    def critic_network(self, layers: Layers, obs: Tensor, action: Tensor) -> Tensor:
        inputs = ops.concatenate([self.observation_features(layers, obs), action], axis=1)
        return self._normalized_mlp(layers, inputs, self.config.critic_widths, 1).reshape(-1)

    def _normalized_mlp(
        self, layers: Layers, x: Tensor, widths: Sequence[int], outputs: int
    ) -> Tensor:
        hidden, start = self.hidden_layers(layers), self.config.renorm_start
        for number, width in enumerate(widths, 1):
            name = f"joint_fc{number}"
            x = layers.batch_renorm(f"{name}_renorm", x, start)
            x = hidden.activate(name, hidden.linear(name, x, width))
        return hidden.linear("output", layers.batch_renorm("output_renorm", x, start), outputs)

    def critic_loss(self, batch: kit.Batch) -> kit.Loss:
        next_action, log_prob = self.sample(batch.next_obs)
        # The two kinds of action differ in distribution, so the norms must see them together.
        obs = ops.concatenate([batch.obs.to_float(), batch.next_obs.to_float()], axis=0)
        action = ops.concatenate([batch.action, next_action], axis=0)
        both = [critic(obs, action).reshape(2, -1) for critic in self.critics]
        next_value = ops.minimum(*(x[1] for x in both)) - self.temperature() * log_prob
        return self.squared_errors([x[0] for x in both], batch.reward + batch.discount * next_value)


if __name__ == "__main__":
    kit.main(CrossQ)
