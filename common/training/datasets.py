"""Fills a replay buffer from --dataset: before an online agent plays, or for an offline one."""

import copy
import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

from twinrl.backends.state import State
from twinrl.common.core.steps import Steps
from twinrl.common.core.values import shown
from twinrl.common.datasets.encoding import Reading
from twinrl.common.datasets.finding import find_dataset
from twinrl.common.datasets.fitting import read_for
from twinrl.common.datasets.logs import forget_log
from twinrl.common.datasets.without_env import GUESSED
from twinrl.common.envs.traits import FROM_DATASET
from twinrl.common.learners.replay import ReplayLearner
from twinrl.common.memory.columns import require_memory
from twinrl.common.nets.normalizer import fitting
from twinrl.common.policies.policy import Policy
from twinrl.common.training.holdout import Holdout
from twinrl.common.training.trainer import Trainer
from twinrl.errors import UsageError

log = logging.getLogger(__name__)


class DatasetLoader(ABC):
    """`given` is the dataset as the user gave it."""

    def __init__(self, trainer: Trainer, policy: Policy, given: Any) -> None:
        assert isinstance(trainer.learner, ReplayLearner)
        self._trainer, self._learner, self._given = trainer, trainer.learner, given
        self._builder, self._env_spec = trainer.builder, trainer.builder.env_spec
        self._is_done = False
        #: Of its steps, once they have been read.
        self.checksum: str | None = None
        holds_out = self._builder.config.holdout
        self.holdout = Holdout(self._builder, policy) if holds_out else None

    def fill(self) -> None:
        if self._is_done:
            return
        dataset = find_dataset(self._given, vars(self._builder.config))
        forget_log()
        reading, moments = read_for(dataset, self._env_spec)
        if moments and self._env_spec.moments not in ({}, moments):
            raise reading.dataset.refusal(
                "its observations were normalised with other statistics than the loaded weights"
            )
        if moments:
            self._trainer.source.load_moments(moments)
        self._fill(reading)
        self._is_done, self.checksum = True, reading.checksum
        self._describe(reading)

    @abstractmethod
    def _fill(self, reading: Reading) -> None: ...

    @abstractmethod
    def state(self) -> State: ...

    @abstractmethod
    def load_state(self, state: State) -> None: ...

    def _add(self, pieces: Iterable[Steps]) -> None:
        """Each piece has consecutive steps, all as if from environment 0."""
        normalizer = self._builder.normalizer
        # Loaded weights keep the moments that they were trained with.
        if normalizer and not normalizer.state()["count"].any():
            pieces = fitting(normalizer, self._env_spec.observations.scale, pieces)
        for steps in pieces:
            self._learner.add(self._trainer.policy.observe(steps))

    def _require_masks(self, reading: Reading) -> None:
        """Without them, targets would count the values of illegal actions."""
        env_spec, dataset = self._env_spec, reading.dataset
        lacks_masks = not (reading.has_masks or dataset.is_a_recording)
        if env_spec.needs_mask and env_spec.needs_next_masks and lacks_masks:
            raise dataset.refusal(
                f"{env_spec.id} has action masks, but the dataset has none. Add them as the column "
                "action_masks, or in Minari's infos as action_mask; ones say that all are legal"
            )
        env_spec.needs_mask |= reading.has_masks

    def _describe(self, reading: Reading) -> None:
        log.info(reading.summary)
        if reading.clipped:
            log.warning(
                f"{reading.clipped:,} of the {reading.dataset.size:,} actions were clipped to "
                f"{shown(self._env_spec.actions.space)}"
            )
        if self._env_spec.facts.get(FROM_DATASET) == GUESSED:
            observations, actions = map(shown, self._env_spec.spaces)
            log.info(f"without --env, its spaces are taken to be {observations} and {actions}")


class Prefill(DatasetLoader):
    """It fills only once: from then on the steps are part of the buffer, and so of checkpoints."""

    def _fill(self, reading: Reading) -> None:
        if reading.dataset.size > self._learner.memory.columns.capacity:
            raise self._too_large(reading)
        before = copy.deepcopy(self._builder.parts.state())
        try:
            self._add(reading)
            if len(self._learner.memory) < reading.steps:
                raise self._too_large(reading)
            self._require_masks(reading)
        except BaseException:
            # Or another call of `train` would add the first of them again.
            self._builder.parts.load_state(before)
            raise

    def _too_large(self, reading: Reading) -> UsageError:
        room = f"--buffer-size {self._learner.memory.columns.capacity:,}"
        return reading.dataset.refusal(f"its {reading.dataset.size:,} steps do not fit in {room}")

    def state(self) -> State:
        return {"is_done": self._is_done}

    def load_state(self, state: State) -> None:
        self._is_done = state["is_done"]


class WholeDataset(DatasetLoader):
    """In the place of the buffer, a checkpoint holds its steps' checksum and any priorities."""

    #: Those of a checkpoint, until the buffer is full again.
    _priorities: State | None = None

    def _fill(self, reading: Reading) -> None:
        learner, config, dataset = self._learner, self._builder.config, reading.dataset
        each = learner.memory.columns.bytes_per_record(self._env_spec.example)
        require_memory("a dataset of", dataset.size, each)
        learner.memory = learner.make_memory(config.rows_for(max(dataset.size, config.batch_size)))
        self._add(self.holdout.split(reading) if self.holdout else reading)
        if self.checksum not in (None, reading.checksum):
            raise dataset.refusal(
                "its steps are not those that this run has been learning from. Give the original "
                "with --dataset, or start a new run with --load"
            )
        if not self._builder.clock.step:
            self._require_masks(reading)
        if (
            usable := reading.steps - (self.holdout.steps if self.holdout else 0)
        ) < config.batch_size:
            raise dataset.refusal(
                f"it has {usable:,} usable steps, fewer than --batch-size {config.batch_size}"
            )
        if self._priorities and learner.memory.priorities:
            learner.memory.priorities.load_state(self._priorities)

    def state(self) -> State:
        current = self._learner.memory.priorities
        is_current = self._is_done and self._builder.config.prioritized
        priorities = current.state() if current and is_current else self._priorities
        return {"checksum": self.checksum, "priorities": priorities}

    def load_state(self, state: State) -> None:
        self.checksum, self._priorities = state["checksum"], state["priorities"]
        self._is_done = False
