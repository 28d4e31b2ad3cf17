"""TD7: TD3 on learnt embeddings of states and actions, with prioritised replay."""

from dataclasses import dataclass

from twinrl import kit
from twinrl.algorithms.ddpg import DDPG
from twinrl.algorithms.td3 import TD3, TD3Config, smoothed
from twinrl.backends import Layers, Network, Spec, Tensor, ops

OF_IMPORTANCE = ("importance_exponent", "importance_duration")


@dataclass(frozen=True, kw_only=True)
class TD7Config(TD3Config):
    embedding_size: int = kit.setting(256, "size of each embedding", at_least=1, on_load="match")
    target_delay: int = kit.setting(250, "critic updates between target updates", at_least=1)
    tau: float = kit.setting(
        1.0, "soft update rate of the target networks; 1 copies", above=0, at_most=1
    )
    policy_delay: int = kit.setting(2, "critic updates for each actor update", at_least=1)

    def beta_at(self, step: int) -> float:
        """Priorities that start at 1, as the Huber loss turns linear, need no correction (LAP)."""
        return 0

    def quick_start(self) -> dict[str, int]:
        return super().quick_start() | {"target_delay": min(self.target_delay, 4)}


_PARTS = {"activation": "elu", "prioritized": True, "priority_exponent": 0.4}
_SMALL = {"embedding_size": 64, "target_delay": 50}
PRESETS: kit.Presets = {name: preset | _PARTS | _SMALL for name, preset in TD3.presets.items()}
PRESETS["mujoco"] = TD3.presets["mujoco"] | _PARTS


def unit_size(x: Tensor) -> Tensor:
    """AvgL1Norm: scale each row to a mean magnitude of 1."""
    return x / ops.maximum(abs(x).mean(axis=1, keepdims=True), 1e-8)


class TD7(DDPG):
    """TD3 with state-action embeddings and prioritised replay (Fujimoto et al., 2023).

    The encoder has three generations. The newest learns, the actor and the critics read the one
    from the last target update, and their targets read the one before.
    """

    name = "td7"
    config_type = TD7Config
    config: TD7Config
    presets = PRESETS
    unused_settings = (*DDPG.unused_settings, *OF_IMPORTANCE, "critic_warmup")
    num_critics = 2
    fan_in_init = True

    def make_policy(self) -> kit.Policy:
        self.encoder = self._make_encoder("encoder", frozen=True)
        return super().make_policy()

    def add_networks(self) -> list[Network]:
        self.target_encoder = self.make_target(self.encoder)
        self.value_range = self.make_network("value_range", kit.range_so_far, Spec(()))
        self.target_range = self.make_target(self.value_range)
        return super().add_networks()

    def add_critic_networks(self) -> list[Network]:
        self.newest_encoder = self._make_encoder("newest_encoder")
        self.newest_encoder.follow(self.encoder)
        return [self.newest_encoder]

    def _make_encoder(self, name: str, frozen: bool = False) -> Network:
        inputs = self.env_spec.observations.spec, self.env_spec.actions.spec
        return self.make_network(name, self.encoder_network, *inputs, frozen=frozen)

    def encoder_network(self, layers: Layers, obs: Tensor, action: Tensor | None = None) -> Tensor:
        """The state's embedding or, given an action, a prediction of the next state's."""
        hidden, widths = self.hidden_layers(layers), self.config.hidden
        x = hidden.dense(self.observation_features(layers, obs), widths, "state_")
        state = unit_size(hidden.linear("state_output", x, self.config.embedding_size))
        if action is None:
            return state
        x = hidden.dense(ops.concatenate([state, action], axis=1), widths, "joint_")
        return hidden.linear("joint_output", x, self.config.embedding_size)

    def actor_network(self, layers: Layers, obs: Tensor, encoder: Network | None = None) -> Tensor:
        hidden, encoder = self.hidden_layers(layers), encoder or self.encoder
        own = self._embed(layers, self.observation_features(layers, obs))
        x = ops.concatenate([own, encoder(obs)], axis=1)
        for number, width in enumerate(self.config.hidden, 1):
            x = ops.relu(hidden.linear(f"joint_fc{number}", x, width))
        return hidden.linear("output", x, self.env_spec.num_actions)

    def critic_network(
        self, layers: Layers, obs: Tensor, action: Tensor, encoder: Network | None = None
    ) -> Tensor:
        hidden, encoder = self.hidden_layers(layers), encoder or self.encoder
        inputs = ops.concatenate([self.observation_features(layers, obs), action], axis=1)
        x = ops.concatenate([self._embed(layers, inputs), encoder(obs, action), encoder(obs)], 1)
        x = hidden.dense(x, self.config.critic_widths, "joint_")
        return hidden.linear("output", x, 1).reshape(-1)

    def _embed(self, layers: Layers, x: Tensor) -> Tensor:
        return unit_size(self.hidden_layers(layers).linear("input", x, self.config.embedding_size))

    def next_value(self, next_obs: Tensor) -> Tensor:
        encoder = self.target_encoder
        action = smoothed(ops.tanh(self.target_actor(next_obs, encoder=encoder)), self.config)
        value = ops.minimum(*(x(next_obs, action, encoder=encoder) for x in self.target_critics))
        # Embeddings make it easy to extrapolate, so no value may pass those that have been seen.
        bounds = self.target_range(value)
        return ops.clip(value, bounds[:1], bounds[1:])

    def critic_loss(self, batch: kit.Batch) -> kit.Loss:
        target = ops.stop_gradient(batch.reward + batch.discount * self.next_value(batch.next_obs))
        self.value_range(target, training=True)
        first, second = (critic(batch.obs, batch.action) for critic in self.critics)
        kit.log_values(first, target)
        loss = ops.huber(first - target) + ops.huber(second - target)
        largest_error = ops.maximum(abs(first - target), abs(second - target))
        # Each reaches its own networks alone, so one update serves both.
        return kit.Loss(loss + self.encoder_loss(batch), priority=ops.maximum(largest_error, 1))

    def encoder_loss(self, batch: kit.Batch) -> Tensor:
        reached = ops.stop_gradient(self.newest_encoder(batch.next_obs))
        loss = ops.square(self.newest_encoder(batch.obs, batch.action) - reached).mean(axis=1)
        kit.log_summary("encoder_loss", loss)
        return loss

    def actor_loss(self, obs: Tensor) -> dict[str, Tensor]:
        first, second = (critic(obs, self.best_action(obs)) for critic in self.critics)
        return {"loss": -(first + second).mean() / 2}

    def target_moves(self) -> list[kit.Follow | kit.Host]:
        builder, tau, delay = self.builder, self.config.tau, self.config.target_delay
        return [
            kit.Follow([*builder.targets], [*builder.sources], tau, every=delay),
            kit.Follow([self.encoder], [self.newest_encoder], tau, every=delay),
            kit.Host(self._lower_highest_priority, every=delay),
        ]

    def _lower_highest_priority(self) -> None:
        if priorities := self.learner.memory.priorities:
            priorities.lower_highest()


if __name__ == "__main__":
    kit.main(TD7)
