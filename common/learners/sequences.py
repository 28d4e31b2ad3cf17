"""Learning from replayed sequences, for a recurrent Q-learner."""

from dataclasses import dataclass

from twinrl.common.core.settings import flag, setting
from twinrl.common.learners.replay import OffPolicyConfig, ReplayLearner
from twinrl.common.memory.sequences import Sequences, SequenceShape
from twinrl.common.memory.trajectories import ROW_FIELDS
from twinrl.common.nets.recurrent import CELLS, RecurrentConfig
from twinrl.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class SequenceConfig(OffPolicyConfig, RecurrentConfig):
    """The settings of a `SequenceLearner`."""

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

    @property
    def window(self) -> SequenceShape:
        return SequenceShape(self.burn_in, self.sequence_length, self.n_step)

    def check(self) -> None:
        # They change single transitions, which would leave the stored states wrong.
        for name in ("hindsight", "symmetries"):
            if getattr(self, name):
                raise UsageError(f"{flag(name)} cannot be used with a replay of sequences")
        super().check()
        if self.buffer_size < (least := self.window.least_ring * self.num_envs):
            raise UsageError(
                f"--buffer-size must be at least {least:,} to hold whole sequences of "
                f"{self.window.rows} steps from {self.num_envs} environments"
            )


class SequenceLearner(ReplayLearner):
    """A `ReplayLearner` whose batches have (batch, time, ...) tensors, and no `next_` columns.

    They also have `first` and `terminal`; `is_step`, which is false for an episode's last
    observation; and for each sequence its `weight`, and the `state` that it began in.
    """

    config: SequenceConfig

    def least_rows(self) -> int:
        return self.config.window.least_ring * self.config.num_envs

    def make_memory(self, rows: int) -> Sequences:
        config, recurrence = self.config, self.builder.recurrence
        assert recurrence
        rows = config.window.ring(rows // config.num_envs) * config.num_envs
        return Sequences(
            self.make_trajectories(rows, ROW_FIELDS),
            config.window,
            recurrence.width,
            config.priority_exponent if config.prioritized else 0,
            self.builder.generator("replay"),
        )

    def has_enough(self) -> bool:
        """One sequence will do, since a batch is drawn with replacement."""
        return len(self.memory) > 0
