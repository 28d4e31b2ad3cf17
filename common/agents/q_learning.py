"""What Q-learners share: a target network, replay, and the choice of the next state's value."""

import dataclasses
import functools
from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar, cast

from twinrl.backends import Network, Spec, Tensor, ops
from twinrl.backends.graph import trace
from twinrl.common.agents import measures, mistakes
from twinrl.common.agents.diagnostics import Diagnostics, log_builtin, log_values
from twinrl.common.agents.off_policy import Batch, Loss, update_outputs
from twinrl.common.agents.presets import Q_PRESETS
from twinrl.common.agents.scaling import ScalingAgent, ScalingConfig
from twinrl.common.agents.value import ValueAgent, ValueConfig
from twinrl.common.core.clock import steps_until
from twinrl.common.core.protocols import Metrics
from twinrl.common.core.settings import flag, setting
from twinrl.common.nets.losses import legal
from twinrl.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class QConfig(ValueConfig, ScalingConfig):
    """The settings of a `QAgent`. Extend it as a frozen dataclass."""

    target_update_interval: int = setting(
        10_000, "steps between updates of the target network", at_least=1
    )
    tau: float = setting(
        1.0, "soft update rate of the target network; 1 copies", above=0, at_most=1
    )
    double: bool = setting(False, "let the online network choose the next action (double DQN)")
    munchausen: bool = setting(
        False, "use Munchausen targets: a soft maximum and a log-policy bonus", on_load="inherit"
    )
    munchausen_temperature: float = setting(
        0.03, "temperature of Munchausen's softmax policy", above=0, on_load="inherit"
    )
    munchausen_scale: float = setting(
        0.9, "weight of Munchausen's log-policy bonus", at_least=0, at_most=1, on_load="inherit"
    )

    def quick_start(self) -> dict[str, Any]:
        interval = min(self.target_update_interval, 16)
        return super().quick_start() | {"target_update_interval": interval}


class Backup(NamedTuple):
    """The target of a sample is `reward + discount * select(next outputs)`."""

    reward: Tensor
    #: Removes the action axis of a (batch, actions, ...) tensor, as the next policy chooses.
    select: Callable[[Tensor], Tensor]


Q = TypeVar("Q", bound=QConfig)


class QAgent(ScalingAgent[Q], ValueAgent[Q]):
    """The base of Q-learners with replay and a target network. Define `loss`.

    Attributes:
        q: The online network.
        target: The target network.
    """

    config_type = cast("type[Q]", QConfig)
    presets = Q_PRESETS

    @abstractmethod
    def loss(self, batch: Batch) -> Loss:
        """Return the loss of each sample in `batch`. It is traced once, on symbolic tensors."""

    def build(self, **extra_fields: Spec) -> None:
        """Make the networks, the buffer and the update. Steps are stored with `extra_fields`."""
        self.build_policy()
        self.policy_networks = self.parts(Network)
        self.build_learner(**extra_fields)

    def build_learner(self, **extra_fields: Spec) -> None:
        """`extra_fields` are stored with each step, from the `extras` of what is absorbed."""
        self.build_replay(**extra_fields)
        self.target = self.make_target(self.q)
        inputs = self.replay.batch_specs(self.config.batch_size)
        self._diagnostics = Diagnostics()
        step = self._diagnostics.watch(self._training_step)
        update = self.config.make_update(step, inputs, [self.q], self.noise)
        self.update = self.keep("update", update)
        self._refuse_if_ignored("double")
        self._refuse_if_ignored("munchausen")

    def _training_step(self, **fields: Tensor) -> dict[str, Tensor]:
        self._backups.clear()
        loss = self.loss(Batch(**fields))
        self._log_what_the_loss_used(Batch(**fields))
        return update_outputs(loss, fields["weight"], self.config.prioritized)

    @functools.cached_property
    def _backups(self) -> list[tuple[Batch, Tensor, Backup]]:
        """The arguments and result of each call of `backup` in the loss."""
        return []

    def _log_what_the_loss_used(self, batch: Batch) -> None:
        """For a loss that does not call `log_values`: `self.q` and `self.backup` saw enough."""
        outputs = self._outputs_in_loss.get(batch.obs)
        if outputs is None:
            return
        chosen = ops.take(self.values(outputs), batch.action)
        log_builtin("mean_q", measures.mean, chosen)
        for given, next_outputs, (reward, select) in self._backups:
            if given.obs is batch.obs and reward.shape == given.discount.shape == chosen.shape:
                log_values(chosen, reward + given.discount * select(self.values(next_outputs)))

    def without_bonus(self, values: Tensor, mask: Tensor | None = None) -> Tensor:
        """Munchausen's bonus is a function of the values, and leaves their order as it is."""
        if not (self.config.munchausen and self._backups):
            return values
        log_policy = self._log_policy(values if mask is None else legal(values, mask))
        # At a scale of 1, the actions near the best would all be left with its value.
        return values - min(self.config.munchausen_scale, 0.999) * self._bonus(log_policy)

    def steps_until_due(self) -> int:
        until_target = steps_until(self.config.target_update_interval, self.step)
        return min(self.config.steps_until_update(self.step), until_target)

    def learn(self) -> Iterator[Metrics]:
        config, step = self.config, self.step
        for _ in range(config.updates_due(step, len(self.replay))):
            lr = config.lr_at(step)
            indices, batch = self.draw_batch()
            outputs = self.update(batch, lr)
            self.replay.reprioritise(indices, outputs.get("priority"))
            yield {"loss": outputs["loss"], "lr": lr, "gradient_norm": self.update.gradient_norm}
            if config.is_measured(self.update.count) or self._diagnostics.own:
                yield self._diagnostics.report(self.update.summaries.reduce())
        if step % config.target_update_interval == 0:
            self.target.follow(self.q, config.tau)

    def backup(self, batch: Batch, next_outputs: Tensor) -> Backup:
        """Apply --double and --munchausen, given the target's `next_outputs` for `batch`.

        It returns the reward to use, and a function that removes the action axis of such outputs.
        """
        judged = self.q(batch.next_obs) if self.config.double else next_outputs
        next_values = legal(self.values(ops.stop_gradient(judged)), batch.next_mask)
        if self.config.munchausen:
            backup = self._munchausen_backup(batch, next_values)
        else:
            best = next_values.argmax(axis=1)
            backup = Backup(batch.reward, lambda outputs: ops.take(outputs, best))
        self._backups.append((batch, next_outputs, backup))
        return backup

    def _munchausen_backup(self, batch: Batch, next_values: Tensor) -> Backup:
        """Vieillard et al., 2020: a softmax policy, its entropy, and a bonus for likely actions."""
        temperature = self.config.munchausen_temperature
        now = self._log_policy(legal(self.values(self.target(batch.obs)), batch.mask))
        bonus = self._bonus(ops.take(now, batch.action))
        later = self._log_policy(next_values)
        policy = ops.exp(later)
        entropy = -(policy * ops.where(batch.next_mask, later, 0)).sum(axis=1)
        reward = batch.reward + self.config.munchausen_scale * bonus
        return Backup(
            reward + batch.discount * temperature * entropy,
            lambda x: (x * policy.reshape(*policy.shape, *[1] * (x.ndim - 2))).sum(axis=1),
        )

    def _log_policy(self, values: Tensor) -> Tensor:
        gaps = values - values.max(axis=1, keepdims=True)
        return ops.log_softmax(gaps / self.config.munchausen_temperature)

    def _bonus(self, log_policy: Tensor) -> Tensor:
        return ops.clip(self.config.munchausen_temperature * log_policy, -1, 0)

    def _refuse_if_ignored(self, option: str) -> None:
        """Trace the loss with and without an option that the user turned on, and compare."""
        config = self.config
        default = getattr(self.config_type, option)
        if not getattr(config, option) or self.presets[config.preset or ""].get(option, default):
            return
        specs = self.replay.batch_specs(config.batch_size)
        with_it = trace(self._training_step, specs, trained=[self.q])
        changes: dict[str, Any] = {option: False}
        self.config = dataclasses.replace(config, **changes)
        try:
            without = trace(self._training_step, specs, trained=[self.q])
        finally:
            self.config = config
        if without.outline() == with_it.outline():
            problem = f"{flag(option)} does not change the loss of {self.name}"
            mistakes.refuse(UsageError(f"{problem}; to support it, the loss must call self.backup"))
