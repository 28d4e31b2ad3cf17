"""A recurrent Q-learner that replays sequences: its settings, its memory and its schedule."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, TypeVar

from twinrl.backends import Tensor
from twinrl.common.agents.augmentation import RandomShift
from twinrl.common.agents.diagnostics import Diagnostics
from twinrl.common.agents.off_policy import (
    Loss,
    OffPolicyConfig,
    log_size,
    make_trajectories,
    update_outputs,
)
from twinrl.common.agents.value import ValueAgent, ValueConfig
from twinrl.common.core.clock import steps_until
from twinrl.common.core.protocols import Metrics
from twinrl.common.core.settings import flag, setting
from twinrl.common.core.steps import Steps
from twinrl.common.memory.sequences import Sequences, Window
from twinrl.common.memory.trajectories import ROW_FIELDS
from twinrl.common.nets.recurrent import CELLS, RecurrentConfig
from twinrl.errors import UsageError

#: They change single transitions, which would leave the stored states wrong.
_REFUSED = ("hindsight", "symmetries")


@dataclass(frozen=True, kw_only=True)
class SequenceConfig(ValueConfig, OffPolicyConfig, RecurrentConfig):
    recurrent: str = setting(
        "lstm", "kind of recurrent layer", choices=tuple(CELLS), on_load="match"
    )
    batch_size: int = setting(32, "sequences in one update", at_least=1)
    sequence_length: int = setting(
        40, "steps of a sequence that are learnt from", at_least=1, at_most=500
    )
    burn_in: int = setting(
        20, "steps before a sequence that only warm up the recurrent state", at_least=0, at_most=500
    )
    target_update_interval: int = setting(
        10_000, "steps between updates of the target network", at_least=1
    )
    tau: float = setting(
        1.0, "soft update rate of the target network; 1 copies", above=0, at_most=1
    )

    @property
    def window(self) -> Window:
        return Window(self.burn_in, self.sequence_length, self.n_step)

    def check(self) -> None:
        for name in _REFUSED:
            if getattr(self, name):
                raise UsageError(f"{flag(name)} cannot be used with a replay of sequences")
        super().check()
        if self.buffer_size < (least := self.window.least_ring * self.num_envs):
            raise UsageError(
                f"--buffer-size must be at least {least:,} to hold whole sequences of "
                f"{self.window.rows} steps from {self.num_envs} environments"
            )

    def quick_start(self) -> dict[str, Any]:
        interval = min(self.target_update_interval, 16)
        return super().quick_start() | {"target_update_interval": interval}


class SequenceBatch(SimpleNamespace):
    """All but `state` and `weight` are (batch, time, ...)."""

    obs: Tensor
    mask: Tensor
    action: Tensor
    reward: Tensor
    #: The row begins an episode.
    first: Tensor
    terminal: Tensor
    #: False for an episode's last observation, which has a value but neither action nor reward.
    is_step: Tensor
    #: The state that the first row was seen in.
    state: Tensor
    weight: Tensor


S = TypeVar("S", bound=SequenceConfig)


class SequenceAgent(ValueAgent[S]):
    unused_settings = (*_REFUSED, "hindsight_share")

    @abstractmethod
    def loss(self, batch: SequenceBatch) -> Loss:
        """One value and one priority for each sequence."""

    def build_learner(self) -> None:
        config = self.config
        assert self.recurrence
        rows = config.window.ring(config.buffer_size // config.num_envs) * config.num_envs
        replay = Sequences(
            make_trajectories(rows, config, self.env_spec, ROW_FIELDS),
            config.window,
            self.recurrence.width,
            config.priority_exponent if config.prioritized else 0,
            self.generator("replay"),
        )
        self.replay = self.keep("experience", replay)
        self._shift = RandomShift(config.random_shift, self.env_spec, self.generator)
        self.targets = [self.make_target(network) for network in self.q_networks]
        self._diagnostics = Diagnostics()
        step = self._diagnostics.watch(self._training_step)
        inputs = replay.batch_specs(config.batch_size)
        self.update = self.keep(
            "update", config.make_update(step, inputs, self.q_networks, self.noise)
        )

    def _training_step(self, **fields: Tensor) -> dict[str, Tensor]:
        loss = self.loss(SequenceBatch(**fields))
        return update_outputs(loss, fields["weight"], self.config.prioritized)

    def steps_until_due(self) -> int:
        until_target = steps_until(self.config.target_update_interval, self.step)
        return min(self.config.steps_until_update(self.step), until_target)

    def absorb(self, steps: Steps) -> None:
        self.replay.add(steps)

    def learn(self) -> Iterator[Metrics]:
        config, step = self.config, self.step
        # One sequence is enough to begin with, since a batch is drawn with replacement.
        for _ in range(config.updates_due(step, len(self.replay) * config.batch_size)):
            lr = config.lr_at(step)
            numbers, batch = self.replay.sample(config.batch_size, config.beta_at(step))
            outputs = self.update(self._shift(batch), lr)
            self.replay.reprioritise(numbers, outputs.get("priority"))
            yield {"loss": outputs["loss"], "lr": lr, "gradient_norm": self.update.gradient_norm}
            yield self._diagnostics.report(self.update.summaries.reduce())
        if step % config.target_update_interval == 0:
            self.move_targets(config.tau)

    def log_setup(self) -> None:
        super().log_setup()
        log_size(self.replay.columns, self.env_spec)
