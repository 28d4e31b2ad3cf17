"""What DDPG, TD3 and SAC share: replay, an actor, and critics of bounded continuous actions."""

import functools
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, TypeVar, cast

import numpy as np

from twinrl.backends import Function, Layers, Network, Tensor, ops
from twinrl.backends.tensor import Array
from twinrl.common.agents.agent import Agent
from twinrl.common.agents.presets import (
    CONTINUOUS,
    CONTINUOUS_GOALS,
    CONTINUOUS_IMAGE,
    MUJOCO,
    OFFLINE_CONTINUOUS,
    Presets,
)
from twinrl.common.core.batches import on_any_batch
from twinrl.common.core.config import ENV_HELP
from twinrl.common.core.settings import playing, setting
from twinrl.common.envs.catalog import GAME_SETTINGS
from twinrl.common.learners.diagnostics import log_summary, log_values, mean
from twinrl.common.learners.learner import require_per_sample
from twinrl.common.learners.plan import Batch, Follow, Host, Loss, Plan, Preparer, Train
from twinrl.common.learners.replay import TransitionConfig
from twinrl.common.learners.warmup import WARMUP_HELP, Hold
from twinrl.common.nets.critic_only import CriticOnlyConfig
from twinrl.common.nets.torsos import NetworkConfig
from twinrl.common.policies.deterministic import Deterministic
from twinrl.common.policies.exploration import RandomStart
from twinrl.common.policies.policy import Policy
from twinrl.common.policies.stochastic import Stochastic
from twinrl.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class ActorConfig(TransitionConfig, NetworkConfig):
    """The settings of an actor that learns from replayed transitions."""

    @property
    def starts_at_random(self) -> bool:
        return self.update_start > 0 and not self.fine_tune


@dataclass(frozen=True, kw_only=True)
class ContinuousConfig(ActorConfig, CriticOnlyConfig):
    """The settings of a `ContinuousAgent`. Extend it as a frozen dataclass."""

    keeps_dense_layers = True

    env: str = setting("Pendulum-v1", ENV_HELP)
    tau: float = setting(0.005, "soft update rate of the target networks", above=0, at_most=1)
    policy_delay: int = setting(
        1, "critic updates for each update of the actor and the targets", at_least=1
    )
    critic_warmup: int = setting(0, WARMUP_HELP, at_least=0, needs=playing)
    critic_hidden: tuple[int, ...] | None = setting(
        None,
        "widths of the critics' hidden layers, if not those of --hidden",
        at_least=1,
        on_load="match",
    )

    @property
    def critic_widths(self) -> tuple[int, ...]:
        return self.hidden if self.critic_hidden is None else self.critic_hidden


C = TypeVar("C", bound=ContinuousConfig)


class ContinuousAgent(Agent[C]):
    """The base of actor-critics with replay. Define `next_value`, `actor_loss`, `noisy_actions`.

    Actions are in [-1, 1]. Until `update_start` they are uniformly random.

    Attributes:
        actor: The actor's network.
        critics: The critics' networks, of which a class sets the number in `num_critics`.
        target_critics: Their targets, unless a class turns `has_target_critics` off.
        actor_outputs: How many numbers the actor gives for each dimension of the action.
        exploration: The random generator for `noisy_actions`.
    """

    config_type = cast("type[C]", ContinuousConfig)
    presets: ClassVar[Presets] = {
        "continuous": CONTINUOUS,
        "mujoco": MUJOCO,
        "image": CONTINUOUS_IMAGE,
        "goals": CONTINUOUS_GOALS,
    }
    action_kinds: ClassVar[Sequence[str]] = ("bounded",)
    unused_settings: ClassVar[Sequence[str]] = GAME_SETTINGS
    takes_datasets = True
    num_critics = 1
    has_target_critics: ClassVar[bool] = True
    actor_outputs = 1

    def next_value(self, next_obs: Tensor) -> Tensor:
        """The value of `next_obs` in the critics' target: (batch,)."""
        raise UsageError(f"{self.name} must define next_value, or else critic_loss")

    @abstractmethod
    def actor_loss(self, obs: Tensor) -> dict[str, Tensor]:
        """Return the scalar "loss" of the actor on `obs`, and any other scalars to log."""

    def batch_actor_loss(self, batch: Batch) -> dict[str, Tensor]:
        """Takes the place of `actor_loss` where that needs the whole `batch`."""
        return self.actor_loss(batch.obs)

    @abstractmethod
    def noisy_actions(self, obs: Array) -> Array:
        """Choose an action for each row of `obs` during training, in NumPy."""

    def make_policy(self) -> Policy:
        self.actor = self.make_network("actor", self.actor_network, self.env_spec.observations.spec)
        self.exploration = self.generator("exploration")
        policy = self.actor_policy()
        return RandomStart(policy, self.builder, policy.random_actions)

    def actor_policy(self) -> Deterministic | Stochastic:
        """The policy from `update_start` on, once `self.actor` has been made."""
        return Deterministic(self.builder, self.best_action, self.noisy_actions, self.best_actions)

    @functools.cached_property
    def best_actions(self) -> Function:
        """`best_action` compiled for NumPy: call it as `self.best_actions(obs=obs)`."""
        return self.compile(self.best_action)

    @functools.cached_property
    def critics(self) -> list[Network]:
        """They are made at their first use, so those that a policy uses reach its workers."""
        inputs = self.env_spec.observations.spec, self.env_spec.actions.spec
        names = [f"critic{k + 1}" for k in range(self.num_critics)]
        return [self.make_network(x, self.critic_network, *inputs, privileged=True) for x in names]

    def plan(self) -> Plan:
        critics = self.critics
        if self.has_target_critics:
            self.target_critics = [self.make_target(critic) for critic in critics]
        with_actor = [self.actor, *self.add_networks()]
        with_critics = [*critics, *self.add_critic_networks()]
        # As data the moves are cheaper, and --compile joins them to the actor's step.
        has_own_moves = type(self).update_targets is not ContinuousAgent.update_targets
        config, actor_loss, start = self.config, self.batch_actor_loss, 0
        if config.critic_warmup:
            self._first = self.builder.make_anchor(self.actor)
            actor_loss, start = self._held_actor_loss, config.update_start + config.critic_warmup
        return [
            Train("critic", self.critic_loss, with_critics),
            Train("actor", actor_loss, with_actor, every=config.policy_delay, start=start),
            *([Host(self.update_targets)] if has_own_moves else self.target_moves()),
        ]

    def preparers(self) -> list[Preparer]:
        return [*super().preparers(), *([Hold(self.builder)] if self.config.critic_warmup else [])]

    def _held_actor_loss(self, batch: Batch) -> dict[str, Tensor]:
        """As in TD3+BC, the distance from the first policy is weighed by the size of the values."""
        size, losses = self.env_spec.num_actions, self.batch_actor_loss(batch)
        squash = ops.softmax if self.env_spec.is_discrete else ops.tanh
        now, first = (squash(net(batch.obs)[:, :size]) for net in (self.actor, self._first))
        weight = ops.stop_gradient(abs(self.critic_value(batch.obs, batch.action)).mean()) / 2.5
        distance = (batch.hold * ops.square(now - first).mean(axis=1)).mean()
        return losses | {"loss": losses["loss"] + weight * distance}

    def target_moves(self) -> list[Follow | Host]:
        """The end of the plan. By default all targets follow after each update of the actor."""
        builder, config = self.builder, self.config
        return [
            Follow([*builder.targets], [*builder.sources], config.tau, every=config.policy_delay)
        ]

    def update_targets(self) -> None:
        """Does the `target_moves` that are due. An override is called after each batch instead."""
        for move in self.target_moves():
            if self.update.count % move.every == 0:
                move.function()

    def add_networks(self) -> list[Network]:
        """Make any further networks, and return those that the actor's loss trains."""
        return []

    def add_critic_networks(self) -> list[Network]:
        """Make and return any networks that `critic_loss` trains besides the critics."""
        return []

    def actor_network(self, layers: Layers, obs: Tensor) -> Tensor:
        """Build the actor from `layers`: hidden layers on `obs`, and then a linear output."""
        hidden, outputs = self.hidden_layers(layers), self.actor_outputs * self.env_spec.num_actions
        return hidden.linear(
            "output", hidden.features(self.inputs(obs), self.config.hidden), outputs
        )

    def observation_features(self, layers: Layers, obs: Tensor) -> Tensor:
        """`obs` as (batch, features): scaled, and through any image `layers` or --network."""
        return self.hidden_layers(layers).features(self.inputs(obs), ())

    def critic_network(self, layers: Layers, obs: Tensor, action: Tensor) -> Tensor:
        """Build a critic from `layers`. By default it values each `obs` and `action`: (batch,)."""
        features = self.critic_features(layers, obs, action)
        return self.hidden_layers(layers).linear("output", features, 1).reshape(-1)

    def critic_features(
        self, layers: Layers, obs: Tensor, action: Tensor, dropout: float = 0.0
    ) -> Tensor:
        """Build a critic's hidden `layers` on `obs` and `action`, with a rate of `dropout`."""
        inputs = ops.concatenate([self.observation_features(layers, obs), action], axis=1)
        widths = self.config.critic_widths
        return self.hidden_layers(layers).dense(inputs, widths, "joint_", dropout)

    def critic_value(self, obs: Tensor, action: Tensor) -> Tensor:
        """The value of each `obs` and `action`, by default the lowest critic's: (batch,)."""
        return functools.reduce(ops.minimum, [critic(obs, action) for critic in self.critics])

    def best_action(self, obs: Tensor) -> Tensor:
        """The actor's action for `obs`, without noise."""
        return ops.tanh(self.actor(obs)[:, : self.env_spec.num_actions])

    def critic_loss(self, batch: Batch) -> Loss:
        """The critics' loss on `batch`: by default, squared errors against `next_value`."""
        next_value = self.next_value(batch.next_obs)
        require_per_sample(self.builder, "next_value", next_value, self.config.batch_size)
        values = [critic(batch.obs, batch.action) for critic in self.critics]
        return self.squared_errors(values, batch.reward + batch.discount * next_value)

    def squared_errors(self, values: Sequence[Tensor], target: Tensor) -> Loss:
        """The mean over the critics' `values`. No gradient passes through `target`."""
        target = ops.stop_gradient(target)
        log_values(values[0], target)
        if len(values) > 1:
            for number, value in enumerate(values, 1):
                log_summary(
                    f"critic{number}_loss",
                    value,
                    target,
                    reduce=lambda x, y: mean(np.square(x - y)),
                )
        first, *others = (value - target for value in values)
        squares = sum(map(ops.square, others), ops.square(first))
        return Loss(squares / len(values), priority=abs(first))

    def values_of(self, obs: Array, mask: Array) -> Array:
        return on_any_batch(self._best_values, obs)

    @functools.cached_property
    def _best_values(self) -> Function:
        return self.compile(lambda obs: self.critic_value(obs, self.best_action(obs)))


class OfflineContinuousAgent(ContinuousAgent[C]):
    """A `ContinuousAgent` that learns from a dataset. Define `next_value`, `batch_actor_loss`."""

    presets = OFFLINE_CONTINUOUS
    offline = True

    @abstractmethod
    def batch_actor_loss(self, batch: Batch) -> dict[str, Tensor]:
        """Return the actor's scalar "loss" on `batch`, which holds the dataset's actions."""

    def actor_loss(self, obs: Tensor) -> dict[str, Tensor]:
        raise UsageError(f"the actor of {self.name} needs a whole batch: see batch_actor_loss")

    def noisy_actions(self, obs: Array) -> Array:
        raise UsageError(f"{self.name} learns from its dataset, and does not explore")
