"""What DDPG, TD3 and SAC share: replay, an actor, and critics of bounded continuous actions."""

import functools
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, TypeVar, cast

import numpy as np

from twinrl.backends import Function, Layers, Network, Tensor, ops
from twinrl.backends.tensor import Array
from twinrl.common.agents import measures
from twinrl.common.agents.actors import ActorAgent, ActorConfig
from twinrl.common.agents.diagnostics import Diagnostics, log_builtin, log_values
from twinrl.common.agents.off_policy import (
    Batch,
    Loss,
    require_per_sample,
    update_outputs,
)
from twinrl.common.agents.presets import (
    CONTINUOUS,
    CONTINUOUS_GOALS,
    CONTINUOUS_IMAGE,
    MUJOCO,
    Presets,
)
from twinrl.common.agents.rows import is_overridden
from twinrl.common.core.actions import ContinuousActions
from twinrl.common.core.batches import on_any_batch
from twinrl.common.core.config import ENV_HELP
from twinrl.common.core.protocols import Metrics
from twinrl.common.core.settings import setting
from twinrl.common.envs.catalog import GAME_SETTINGS
from twinrl.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class ContinuousConfig(ActorConfig):
    """The settings of a `ContinuousAgent`. Extend it as a frozen dataclass."""

    env: str = setting("Pendulum-v1", ENV_HELP)
    tau: float = setting(0.005, "soft update rate of the target networks", above=0, at_most=1)
    policy_delay: int = setting(
        1, "critic updates for each update of the actor and the targets", at_least=1
    )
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


class ContinuousAgent(ActorAgent[C]):
    """The base of actor-critics with replay. Define `next_value`, `actor_loss`, `noisy_actions`.

    Actions are in [-1, 1]. Until `update_start` they are uniformly random.

    Attributes:
        actor: The actor's network.
        critics: The critics' networks, of which a class sets the number in `num_critics`.
        target_critics: Their targets, unless a class turns `has_target_critics` off.
        actor_outputs: How many numbers the actor gives for each dimension of the action.
        exploration: The random generator for `noisy_actions`.
        update: The critics' `Update`, whose `count` is the number made so far.
    """

    config_type = cast("type[C]", ContinuousConfig)
    presets: ClassVar[Presets] = {
        "continuous": CONTINUOUS,
        "mujoco": MUJOCO,
        "image": CONTINUOUS_IMAGE,
        "goals": CONTINUOUS_GOALS,
    }
    action_kinds = ("bounded",)
    unused_settings: ClassVar[Sequence[str]] = GAME_SETTINGS
    num_critics = 1
    has_target_critics: ClassVar[bool] = True
    actor_outputs: ClassVar[int] = 1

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

    def build_policy(self) -> None:
        self.build_actor(self.actor_outputs * self.env_spec.num_actions)
        self.exploration = self.generator("exploration")

    @functools.cached_property
    def best_actions(self) -> Function:
        """`best_action` compiled for NumPy: call it as `self.best_actions(obs=obs)`."""
        return self.compile(self.best_action)

    def build_learner(self) -> None:
        config, env_spec = self.config, self.env_spec
        self.build_replay()
        inputs = env_spec.observations.spec, env_spec.actions.spec
        names = [f"critic{k + 1}" for k in range(self.num_critics)]
        self.critics = [self.make_network(name, self.critic_network, *inputs) for name in names]
        if self.has_target_critics:
            self.target_critics = [self.make_target(critic) for critic in self.critics]
        with_actor = [self.actor, *self.add_networks()]
        with_critics = [*self.critics, *self.add_critic_networks()]
        self.noise = self.generator("noise")
        specs = self.replay.batch_specs(config.batch_size)
        takes_all = is_overridden(self.batch_actor_loss, ContinuousAgent.batch_actor_loss)
        self._actor_fields = list(specs) if takes_all else ["obs"]
        self._diagnostics = Diagnostics()
        watch = self._diagnostics.watch
        # The actor's first, so that the critics' metrics give way to any names that it returns.
        actor_step = watch(lambda **fields: self.batch_actor_loss(Batch(**fields)))
        actor_inputs = {name: specs[name] for name in self._actor_fields}
        self._update_moves_targets = self.backend.compiles and self._learns_as_usual()
        targets = self._targets if self._update_moves_targets else ()
        actor_update = config.make_update(
            actor_step, actor_inputs, with_actor, self.noise, targets=targets, tau=config.tau
        )
        update = config.make_update(watch(self._critic_step), specs, with_critics, self.noise)
        self.update = self.keep("critic update", update)
        self.actor_update = self.keep("actor update", actor_update)

    def _learns_as_usual(self) -> bool:
        """A subclass that overrides one of these may have targets of its own to move."""
        methods = ("build", "build_learner", "learn", "observe", "move_targets", "update_targets")
        return not any(
            is_overridden(getattr(self, x), getattr(ContinuousAgent, x)) for x in methods
        )

    def add_networks(self) -> list[Network]:
        """Make any further networks, and return those that the actor's loss trains."""
        return []

    def add_critic_networks(self) -> list[Network]:
        """Make and return any networks that `critic_loss` trains besides the critics."""
        return []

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
        require_per_sample("next_value", next_value, self.config.batch_size)
        values = [critic(batch.obs, batch.action) for critic in self.critics]
        return self.squared_errors(values, batch.reward + batch.discount * next_value)

    def squared_errors(self, values: Sequence[Tensor], target: Tensor) -> Loss:
        """The mean over the critics' `values`. No gradient passes through `target`."""
        target = ops.stop_gradient(target)
        log_values(values[0], target)
        if len(values) > 1:
            for number, value in enumerate(values, 1):
                log_builtin(f"critic{number}_loss", measures.mean_squared_distance, value, target)
        first, *others = (value - target for value in values)
        squares = sum(map(ops.square, others), ops.square(first))
        return Loss(squares / len(values), priority=abs(first))

    def _critic_step(self, **fields: Tensor) -> dict[str, Tensor]:
        loss = self.critic_loss(Batch(**fields))
        return update_outputs(loss, fields["weight"], self.config.prioritized)

    def steps_until_due(self) -> int:
        return self.config.steps_until_update(self.step)

    def learn(self) -> Iterator[Metrics]:
        config, step, report = self.config, self.step, self._diagnostics.report
        for _ in range(config.updates_due(step, len(self.replay))):
            lr = config.lr_at(step)
            indices, batch = self.draw_batch()
            outputs = self.update(batch, lr)
            self.replay.reprioritise(indices, outputs.get("priority"))
            yield report({"loss": outputs["loss"]}, lr=lr, gradient_norm=self.update.gradient_norm)
            if config.is_measured(self.update.count) or self._diagnostics.own:
                yield report(self.update.summaries.reduce())
            if self.update.count % config.policy_delay == 0:
                outputs = self.actor_update({name: batch[name] for name in self._actor_fields}, lr)
                outputs = {"actor_loss": outputs.pop("loss"), **outputs}
                yield report(outputs, actor_gradient_norm=self.actor_update.gradient_norm)
                if self._diagnostics.own:
                    yield report(self.actor_update.summaries.reduce())
            if not self._update_moves_targets:
                self.update_targets()

    def update_targets(self) -> None:
        """Called after each update of the critics, and after any of the actor that follows it."""
        if self.update.count % self.config.policy_delay == 0:
            self.move_targets(self.config.tau)

    def explore(self, obs: Array, mask: Array) -> Array:
        if self.step < self.config.update_start and not self.config.fine_tune:
            return self.random_actions(len(obs))
        return self.noisy_actions(obs)

    def random_actions(self, count: int) -> Array:
        shape = count, self.env_spec.num_actions
        return self.exploration.uniform(-1, 1, shape).astype(np.float32)

    def exploit(self, obs: Array, mask: Array, rngs: Sequence[np.random.Generator]) -> Array:
        return on_any_batch(self.best_actions, obs)

    def values_of(self, obs: Array, mask: Array) -> Array:
        return on_any_batch(self._best_values, obs)

    @functools.cached_property
    def _best_values(self) -> Function:
        return self.compile(lambda obs: self.critic_value(obs, self.best_action(obs)))

    def exported(self, obs: Tensor) -> dict[str, Tensor]:
        actions = cast(ContinuousActions, self.env_spec.actions)
        return {"action": actions.decode_in_graph(self.best_action(obs))}
