"""What Q-learners share: a target network, replay, and the choice of the next state's value."""

import copy
import dataclasses
import functools
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar, cast

from twinrl.backends import Network, Tensor, ops
from twinrl.backends.graph import trace
from twinrl.common.agents.agent import Agent
from twinrl.common.agents.applicability import unusual_settings
from twinrl.common.agents.presets import OFFLINE_Q, Q_PRESETS
from twinrl.common.core.settings import flag, playing, setting
from twinrl.common.learners.optimization import OptimizerConfig
from twinrl.common.learners.plan import Batch, Follow, Loss, Plan, Preparer, Train
from twinrl.common.learners.replay import TransitionConfig
from twinrl.common.learners.warmup import WARMUP_HELP, Hold
from twinrl.common.nets.heads import HeadConfig, ValueLayers
from twinrl.common.nets.losses import legal
from twinrl.common.policies.greedy import EpsilonConfig, Greedy
from twinrl.common.policies.policy import Policy
from twinrl.errors import UsageError

#: Of --critic-warmup.
_MARGIN, _MARGIN_WEIGHT = 0.8, 10.0


@dataclass(frozen=True, kw_only=True)
class ValueConfig(EpsilonConfig, OptimizerConfig, HeadConfig):
    """The settings of a network of action values, and of its `Greedy` policy."""


@dataclass(frozen=True, kw_only=True)
class TargetConfig(ValueConfig):
    """Those, and the settings of its target network."""

    target_update_interval: int = setting(
        10_000, "steps between updates of the target network", at_least=1
    )
    tau: float = setting(
        1.0, "soft update rate of the target network; 1 copies", above=0, at_most=1
    )

    def quick_start(self) -> dict[str, Any]:
        interval = min(self.target_update_interval, 16)
        return super().quick_start() | {"target_update_interval": interval}


@dataclass(frozen=True, kw_only=True)
class QConfig(TargetConfig, TransitionConfig):
    """The settings of a `QAgent`. Extend it as a frozen dataclass."""

    double: bool = setting(False, "let the online network choose the next action (double DQN)")
    critic_warmup: int = setting(0, WARMUP_HELP, at_least=0, needs=playing)
    munchausen: bool = setting(
        False, "use Munchausen targets: a soft maximum and a log-policy bonus", on_load="inherit"
    )
    munchausen_temperature: float = setting(
        0.03,
        "temperature of Munchausen's softmax policy",
        above=0,
        on_load="inherit",
        needs="munchausen",
    )
    munchausen_scale: float = setting(
        0.9,
        "weight of Munchausen's log-policy bonus",
        at_least=0,
        at_most=1,
        on_load="inherit",
        needs="munchausen",
    )


class Backup(NamedTuple):
    """The target of a sample is `reward + discount * select(next outputs)`."""

    reward: Tensor
    #: Removes the action axis of a (batch, actions, ...) tensor, as the next policy chooses.
    select: Callable[[Tensor], Tensor]


Q = TypeVar("Q", bound=QConfig)


class QAgent(Agent[Q]):
    """The base of Q-learners with replay and a target network. Define `loss`.

    Attributes:
        q: The online network.
        target: The target network.
    """

    config_type = cast("type[Q]", QConfig)
    presets = Q_PRESETS
    takes_datasets = True

    @abstractmethod
    def loss(self, batch: Batch) -> Loss:
        """Return the loss of each sample in `batch`. It is traced once, on symbolic tensors."""

    def network(self, net: ValueLayers, obs: Tensor) -> Tensor:
        """Map float `obs` to (batch, actions, ...), with the `torso` and the `head` of `net`."""
        return net.head(net.torso(obs))

    def values(self, outputs: Tensor) -> Tensor:
        """Reduce the network's `outputs` to one value for each action: (batch, actions)."""
        return outputs

    def features(self, obs: Tensor) -> Tensor:
        """The output of the online network's torso for `obs`, for a head of your own."""
        return self.q(obs, features=True)

    def add_networks(self) -> list[Network]:
        """Make any further networks, and return those that `loss` trains."""
        return []

    def make_policy(self) -> Policy:
        self.q = self.builder.make_q_network(self.network)
        return Greedy(
            self.builder,
            lambda obs: self.values(self.q(obs, noise=False)),
            lambda obs: self.values(self.q(obs)),
            self.without_bonus,
        )

    def plan(self) -> Plan:
        config, self.target = self.config, self.make_target(self.q)
        if config.critic_warmup:
            self._first = self.builder.make_anchor(self.q)
        return [
            Train(
                "update",
                self._held_loss if config.critic_warmup else self.loss,
                [self.q, *self.add_networks()],
            ),
            Follow([self.target], [self.q], config.tau, every_steps=config.target_update_interval),
        ]

    def preparers(self) -> list[Preparer]:
        return [*super().preparers(), *([Hold(self.builder)] if self.config.critic_warmup else [])]

    def _held_loss(self, batch: Batch) -> Loss:
        """There is no actor to hold still, so the first policy's action is kept ahead by a margin.

        That is DQfD's loss (Hester et al., 2018).
        """
        value, priority = self.loss(batch)
        first = legal(self.values(self._first(batch.obs, noise=False)), batch.mask).argmax(axis=1)
        values = self.values(self.q(batch.obs))
        others = _MARGIN * (1 - ops.one_hot(first, values.shape[1]))
        behind = legal(values + others, batch.mask).max(axis=1) - ops.take(values, first)
        return Loss(value + _MARGIN_WEIGHT * batch.hold * behind, priority)

    def backup(self, batch: Batch, next_outputs: Tensor) -> Backup:
        """Apply --double and --munchausen, given the target's `next_outputs` for `batch`.

        It returns the reward to use, and a function that removes the action axis of such outputs.
        """
        judged = self.q(batch.next_obs) if self.config.double else next_outputs
        next_values = legal(self.values(ops.stop_gradient(judged)), batch.next_mask)
        if self.config.munchausen:
            return self._munchausen_backup(batch, next_values)
        best = next_values.argmax(axis=1)
        return Backup(batch.reward, lambda outputs: ops.take(outputs, best))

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

    def without_bonus(self, values: Tensor, mask: Tensor | None) -> Tensor:
        """Munchausen's bonus is a function of the values, and leaves their order as it is."""
        if not self._learns_with_bonus:
            return values
        log_policy = self._log_policy(values if mask is None else legal(values, mask))
        # At a scale of 1, the actions near the best would all be left with its value.
        return values - min(self.config.munchausen_scale, 0.999) * self._bonus(log_policy)

    @functools.cached_property
    def _learns_with_bonus(self) -> bool:
        return self.config.munchausen and self._loss_depends_on("munchausen")

    def _loss_depends_on(self, switch: str) -> bool:
        """Trace the loss with and without it, and compare."""

        def outline(is_on: bool) -> object:
            changes: dict[str, Any] = {switch: is_on}
            variant = copy.copy(self)
            variant._config = dataclasses.replace(self.config, **changes)

            def loss(**columns: Tensor) -> Tensor:
                return variant.loss(Batch(**columns))[0]

            return trace(loss, self.learner.inputs, trained=[self.q]).outline()

        return outline(True) != outline(False)

    def refuse_ignored_settings(self) -> None:
        super().refuse_ignored_settings()
        for field in unusual_settings(
            type(self), self.config, self.env_spec, self.chosen & {"double", "munchausen"}
        ):
            if getattr(self.config, field.name) and not self._loss_depends_on(field.name):
                raise UsageError(
                    f"{flag(field.name)} does not change the loss of {self.name}; to support it, "
                    "the loss must call self.backup"
                )


class OfflineQAgent(QAgent[Q]):
    """A `QAgent` whose batches come from a dataset. Define `loss`."""

    offline = True
    presets = OFFLINE_Q
