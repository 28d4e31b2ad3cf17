"""Behaviour cloning: supervised learning of a dataset's actions. Rewards play no part."""

from dataclasses import dataclass

from twinrl import kit
from twinrl.backends import Layers, Tensor, ops

OF_VALUES = ("gamma", "n_step", "clip_rewards")
OF_PRIORITIES = ("prioritized", "priority_exponent", "importance_exponent", "importance_duration")


@dataclass(frozen=True, kw_only=True)
class BCConfig(kit.ActorConfig):
    pass


class BC(kit.Agent[BCConfig]):
    """Behaviour cloning, from a dataset (Pomerleau, 1988)."""

    name = "bc"
    config_type = BCConfig
    presets = kit.presets.OFFLINE_DISCRETE | kit.presets.OFFLINE_CONTINUOUS
    action_kinds = ("discrete", "bounded", "unbounded")
    unused_settings = (*OF_VALUES, *OF_PRIORITIES)
    offline = takes_datasets = True

    def make_policy(self) -> kit.Policy:
        self.actor = self.make_network("actor", self.actor_network, self.env_spec.observations.spec)
        if self.env_spec.is_discrete:
            return kit.Stochastic(self.builder, self.actor)
        return kit.Deterministic(self.builder, self.best_action)

    def actor_network(self, layers: Layers, obs: Tensor) -> Tensor:
        hidden = self.hidden_layers(layers)
        features = hidden.features(self.inputs(obs), self.config.hidden)
        return hidden.linear("output", features, self.env_spec.num_actions)

    def best_action(self, obs: Tensor) -> Tensor:
        is_bounded = self.env_spec.actions.kind == "bounded"
        return ops.tanh(self.actor(obs)) if is_bounded else self.actor(obs)

    def plan(self) -> kit.Plan:
        return [kit.Train("update", self.loss, [self.actor])]

    def loss(self, batch: kit.Batch) -> dict[str, Tensor]:
        """The cross-entropy among the legal actions, or else the squared error."""
        if self.env_spec.is_discrete:
            policy = kit.Categorical(self.actor(batch.obs), batch.mask)
            return {"loss": -policy.log_prob(batch.action).mean()}
        return {"loss": ops.square(self.best_action(batch.obs) - batch.action).mean()}


if __name__ == "__main__":
    kit.main(BC)
