"""What agents that learn from rollouts share: the rollout, its returns, and rounds of updates."""

import functools
import logging
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from twinrl.backends import Network, Spec, Tensor, Update
from twinrl.backends.graph import Traceable
from twinrl.backends.tensor import Array
from twinrl.common.agents.augmentation import RandomShift, ShiftConfig
from twinrl.common.agents.diagnostics import Diagnostics
from twinrl.common.agents.normalizing import NormalizingAgent
from twinrl.common.agents.optimization import OptimizerConfig
from twinrl.common.core.protocols import Metrics
from twinrl.common.core.settings import setting
from twinrl.common.core.steps import Steps
from twinrl.common.memory.recurrent_rollout import RecurrentRollout
from twinrl.common.memory.returns import RewardScaler, lambda_returns
from twinrl.common.memory.rollout import Rollout, Timeline, shuffled_batches
from twinrl.common.nets.normalizer import fit_normalizer
from twinrl.common.nets.recurrent import RecurrentConfig

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class OnPolicyConfig(OptimizerConfig, RecurrentConfig, ShiftConfig):
    gamma: float = setting(0.99, "discount factor", at_least=0, at_most=1)
    rollout_steps: int = setting(
        2048, "steps in a rollout, summed over the environments", at_least=1
    )
    batch_size: int | None = setting(
        None, "steps in one update; by default the whole rollout", at_least=1
    )
    epochs: int = setting(1, "passes over each rollout", at_least=1)
    sequence_length: int = setting(16, "most steps of backpropagation through time", at_least=1)
    clip_rewards: bool = setting(False, "learn from rewards clipped to [-1, 1]")
    normalize_obs: bool = setting(
        False, "normalise observations by their running mean and variance", on_load="match"
    )
    normalize_rewards: bool = setting(
        False, "divide rewards by the running standard deviation of returns", on_load="inherit"
    )

    def quick_start(self) -> dict[str, Any]:
        return super().quick_start() | {"rollout_steps": min(self.rollout_steps, 256)}


R = TypeVar("R", bound=OnPolicyConfig)


class OnPolicyAgent(NormalizingAgent[R]):
    """Fills a rollout, learns from it for some epochs, and starts afresh."""

    update: Update

    @abstractmethod
    def training_columns(self) -> dict[str, Array]:
        """The inputs of `self.update`, for every row of the full rollout."""

    def build_learner(self) -> None:
        """Make the rollout. A subclass adds `self.update`, from `make_update`."""
        config, env_spec, envs = self.config, self.env_spec, self.config.num_envs
        length, mask = -(-config.rollout_steps // envs), Spec((env_spec.num_actions,), "bool")
        sizes = length, envs, env_spec.observations.spec, mask, env_spec.actions.spec
        rollout = RecurrentRollout(*sizes, self.recurrence) if self.recurrence else Rollout(*sizes)
        self.rollout = self.keep("rollout", rollout)
        self._sequence_length = min(config.sequence_length, length) if self.recurrence else 1
        self._wanted_batch_size = min(config.batch_size or rollout.size, rollout.size)
        self._num_sequences = -(-self._wanted_batch_size // self._sequence_length)
        self._batch_size = self._num_sequences * self._sequence_length
        self._batch_rng = self.generator("batches")
        self._shift = RandomShift(config.random_shift, env_spec, self.generator)
        self._diagnostics = Diagnostics()
        self._reward_scaler = None
        if config.normalize_rewards:
            self._reward_scaler = self.keep("reward scaler", RewardScaler(envs))

    def batch_specs(self, *stored: str, **computed: Spec) -> dict[str, Spec]:
        specs = {name: self.rollout.specs[name] for name in stored} | computed
        return {name: spec.batched(self._batch_size) for name, spec in specs.items()}

    def make_update(
        self,
        loss: Traceable,
        inputs: Mapping[str, Spec],
        networks: Sequence[Network],
        rng: np.random.Generator,
    ) -> Update:
        """`loss` takes rows, whose `obs` is the `policy_input`. Any recurrence is trained too."""
        if self.recurrence:
            loss = functools.partial(self._loss_of_sequences, loss)
            inputs = {**inputs, **self.batch_specs("state", restart=Spec((), "bool"))}
            networks = list(dict.fromkeys([self.recurrence.network, *networks]))
        step = self._diagnostics.watch(loss)
        return self.keep("update", self.config.make_update(step, inputs, networks, rng))

    def _loss_of_sequences(
        self, loss: Traceable, /, obs: Tensor, state: Tensor, restart: Tensor, **others: Tensor
    ) -> Any:
        assert self.recurrence
        shape = self._num_sequences, self._sequence_length
        obs, state, restart = (x.reshape(*shape, *x.shape[1:]) for x in (obs, state, restart))
        outputs, _ = self.recurrence.unroll(obs, state[:, 0], restart, fresh=state)
        return loss(obs=outputs.reshape(self._batch_size, -1), **others)

    def rounds_with_one_policy(self) -> int:
        return self.rollout.size // self.config.num_envs

    def steps_until_due(self) -> int:
        return self.rollout.room

    def absorb(self, steps: Steps) -> None:
        self.rollout.add(steps)

    def learn(self) -> Iterator[Metrics]:
        if self.rollout.room:
            return
        # First, so that targets, updates and the next rollout all share one set of moments.
        if self.normalizer:
            scale = self.env_spec.observations.scale
            fit_normalizer(self.normalizer, self.rollout.columns["obs"], scale)
        if isinstance(self.rollout, RecurrentRollout):
            self.rollout.refresh()
        columns, lr = self.training_columns(), self.config.lr_at(self.step)
        steps, report = [], self._diagnostics.report
        for outputs in self._make_updates(columns, lr):
            steps.append(self.update.summaries.latest)
            yield report(outputs, gradient_norm=self.update.gradient_norm)
        # All at once, since NumPy takes hardly longer for a rollout than for a batch.
        yield report(self.update.summaries.reduce(steps)) | {"lr": lr}
        self.rollout.clear()

    def _make_updates(self, columns: Mapping[str, Array], lr: float) -> Iterator[Metrics]:
        """Each update is made only when its outputs are asked for."""
        for _ in range(self.config.epochs):
            for batch in self._batches(columns):
                yield self.update(self._shift(batch, self._sequence_length), lr)

    def _batches(self, columns: Mapping[str, Array]) -> Iterator[Mapping[str, Array]]:
        if isinstance(self.rollout, RecurrentRollout):
            shape = self._num_sequences, self._sequence_length
            return self.rollout.sequence_batches(columns, *shape, self._batch_rng)
        return shuffled_batches(columns, self._batch_size, self._batch_rng)

    def returns(self, value: Callable[..., Array], lam: float) -> tuple[Array, Array]:
        """Return each row's λ-return, and the `value(obs=, mask=)` of its observation."""
        rollout, timeline = self.rollout, self.rollout.timeline()
        values, next_values, continued = rollout.values(value)
        discounts = self.config.gamma * ~rollout.columns["terminal"]
        # Where no row continues, the return rests on the next value alone.
        lambdas = np.where(continued, lam, 0.0)
        rewards = self._rewards_to_learn_from(discounts, timeline)
        returns = lambda_returns(rewards, *map(timeline.by_time, (discounts, next_values, lambdas)))
        return timeline.by_row(returns).astype(np.float32), values

    def _rewards_to_learn_from(self, discounts: Array, timeline: Timeline) -> Array:
        rewards, last = (self.rollout.columns[name] for name in ("reward", "last"))
        rewards = timeline.by_time(rewards.clip(-1, 1) if self.config.clip_rewards else rewards)
        if not self._reward_scaler:
            return rewards
        decays = timeline.by_time(discounts * ~last, padding=1)
        return self._reward_scaler(rewards, decays, timeline.by_time(np.ones_like(last)))

    def learning_scale(self) -> float | None:
        if self._reward_scaler and self._reward_scaler.is_fitted:
            return float(self._reward_scaler.scale)
        return (
            self.loaded_notes.get("reward_scale")
            if self._reward_scaler
            else super().learning_scale()
        )

    def reward_scale(self) -> float:
        is_older = self.loaded_from and "reward_scale" not in self.loaded_notes
        if self._reward_scaler and is_older and self.learning_scale() is None:
            log.warning(
                "warning: the weights lack their reward scale, so values have unknown units"
            )
        return super().reward_scale()

    def take_weights(self, file: Path, notes: Mapping[str, Any]) -> None:
        super().take_weights(file, notes)
        if self._reward_scaler and notes.get("reward_scale"):
            self._reward_scaler.set_scale(notes["reward_scale"])

    def log_setup(self) -> None:
        super().log_setup()
        size = self.rollout.size
        if size != self.config.rollout_steps:
            log.info(f"a rollout has {size:,} steps, so that it divides among the environments")
        if (self.config.batch_size or size) > size:
            log.info(f"a batch is the whole rollout of {size:,} steps")
        if self.recurrence and self._sequence_length < self.config.sequence_length:
            log.info(
                f"sequences have only {self._sequence_length} steps, since a rollout has no more "
                "from each environment; raise --rollout-steps for longer ones"
            )
        if self._batch_size != self._wanted_batch_size:
            log.info(f"a batch has {self._batch_size:,} steps, rounded up to whole sequences")
