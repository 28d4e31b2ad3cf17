"""An agent with a replay buffer, which a dataset may fill before training starts."""

import copy
import logging
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from twinrl.backends import Spec, Update
from twinrl.backends.state import Variables
from twinrl.backends.tensor import Array
from twinrl.common.agents import resolution
from twinrl.common.agents.agent import Agent
from twinrl.common.agents.augmentation import RandomShift
from twinrl.common.agents.off_policy import log_size, make_replay
from twinrl.common.agents.optimization import OptimizerConfig
from twinrl.common.agents.rows import is_overridden
from twinrl.common.core.steps import Steps
from twinrl.common.core.values import shown
from twinrl.common.datasets.dataset import Dataset
from twinrl.common.datasets.encoding import Reading
from twinrl.common.datasets.finding import find_dataset, name_of_dataset
from twinrl.common.datasets.fitting import read_for, require_fit, with_recorded_env
from twinrl.common.datasets.without_env import GUESSED
from twinrl.common.envs.catalog import find_env_spec
from twinrl.common.envs.spec import EnvironmentSpec
from twinrl.common.envs.traits import FROM_DATASET
from twinrl.errors import UsageError

log = logging.getLogger(__name__)

C = TypeVar("C", bound=OptimizerConfig)


class ReplayAgent(Agent[C]):
    """Its config is an `OffPolicyConfig` too."""

    takes_datasets = True
    update: Update

    @classmethod
    def resolve(
        cls, settings: Mapping[str, Any], make_env_spec: resolution.EnvSpecMaker = find_env_spec
    ) -> tuple[C, EnvironmentSpec]:
        given = settings.get("dataset")
        if given is None:
            return super().resolve(settings, make_env_spec)
        named = {**settings, "dataset": name_of_dataset(given)}
        # A stored run opens its dataset only to train.
        if "stored_environment" in settings:
            return super().resolve(named, make_env_spec)
        dataset = find_dataset(given)
        config, env_spec = super().resolve(cls.settings_for(dataset, named), make_env_spec)
        require_fit(dataset, env_spec)
        return config, env_spec

    @classmethod
    def settings_for(cls, dataset: Dataset, given: Mapping[str, Any]) -> dict[str, Any]:
        """The settings that were given, with those that follow from having this dataset."""
        settings, objection = with_recorded_env(dataset, given, for_evaluation=False)
        if objection:
            raise UsageError(objection)
        # It would wait only for the buffer to fill.
        return {"update_start": 0, **settings}

    def build_replay(self, **extra_fields: Spec) -> None:
        config: Any = self.config
        replay = make_replay(config, self.env_spec, self.generator("replay"), **extra_fields)
        self.replay = self.keep("experience", replay)
        self._shift = RandomShift(config.random_shift, self.env_spec, self.generator)
        if config.dataset:
            self._filling = self.keep("dataset", Variables(is_done=False))

    def draw_batch(self) -> tuple[Array, dict[str, Array]]:
        """Return the arrays for the next update, after their indices for `replay.reprioritise`."""
        config: Any = self.config
        indices, batch = self.replay.sample(config.batch_size, config.beta_at(self.step))
        return indices, self._shift(batch)

    def absorb(self, steps: Steps) -> None:
        self.replay.add(steps)

    def prepare(self) -> None:
        if self.config.dataset:
            self.fill()
        self.open_source()

    def open_source(self) -> None:
        super().prepare()

    def fill(self) -> None:
        """Only once: from then on the steps are part of the buffer, and so of checkpoints."""
        if self._filling.is_done:
            return
        reading = self.open_dataset()
        if reading.dataset.size > self.replay.columns.capacity:
            raise self._too_large(reading)
        before = copy.deepcopy(self.state())
        try:
            self.take_in(reading)
            if len(self.replay) < reading.steps:
                raise self._too_large(reading)
            self.require_masks(reading)
        except BaseException:
            # Or another call of `train` would add the first of them again.
            self.load_state(before)
            raise
        self._filling.is_done = True
        self.log_dataset(reading)

    def _too_large(self, reading: Reading) -> UsageError:
        room = f"--buffer-size {self.replay.columns.capacity:,}"
        return reading.dataset.refusal(f"its {reading.dataset.size:,} steps do not fit in {room}")

    def open_dataset(self) -> Reading:
        if is_overridden(self.observe, Agent.observe):
            raise UsageError(
                f"{self.name} overrides observe, which learns as it stores, so --dataset cannot "
                "fill its buffer; override absorb instead"
            )
        reading, moments = read_for(find_dataset(self._given["dataset"]), self.env_spec)
        if moments and self.env_spec.moments not in ({}, moments):
            raise reading.dataset.refusal(
                "its observations were normalised with other statistics than the loaded weights"
            )
        if moments:
            self.collector.load_moments(moments)
        return reading

    def take_in(self, pieces: Iterable[Steps]) -> None:
        """Each piece has consecutive steps, all as if from environment 0."""
        for steps in pieces:
            self.absorb(steps)

    def require_masks(self, reading: Reading) -> None:
        """Without them, targets would count the values of illegal actions."""
        env_spec, dataset = self.env_spec, reading.dataset
        lacks_masks = not (reading.has_masks or dataset.is_a_recording)
        if env_spec.needs_mask and env_spec.needs_next_masks and lacks_masks:
            raise dataset.refusal(
                f"{env_spec.id} has action masks, but the dataset has none. Add them as the column "
                "action_masks, or in Minari's infos as action_mask; ones say that all are legal"
            )
        env_spec.needs_mask |= reading.has_masks

    def log_dataset(self, reading: Reading) -> None:
        self.dataset_checksum = reading.checksum
        log.info(reading.summary)
        if reading.clipped:
            log.warning(
                f"{reading.clipped:,} of the {reading.dataset.size:,} actions were clipped to "
                f"{shown(self.env_spec.actions.space)}"
            )
        if self.env_spec.facts.get(FROM_DATASET) == GUESSED:
            observations, actions = map(shown, self.env_spec.spaces)
            log.info(f"without --env, its spaces are taken to be {observations} and {actions}")

    def log_setup(self) -> None:
        super().log_setup()
        log_size(self.replay.columns, self.env_spec)
