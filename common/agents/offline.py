"""Agents that learn from a dataset alone. A step is an update, and environments only evaluate."""

import dataclasses
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NoReturn, TypeVar

from twinrl.backends import Spec, Tensor
from twinrl.backends.state import State
from twinrl.backends.tensor import Array
from twinrl.common.agents import offline_presets, offline_settings, resolution
from twinrl.common.agents.augmentation import RandomShift
from twinrl.common.agents.continuous import ContinuousAgent, ContinuousConfig
from twinrl.common.agents.off_policy import Batch, make_replay
from twinrl.common.agents.q_learning import QAgent, QConfig
from twinrl.common.agents.scaling import ScalingAgent, ScalingConfig
from twinrl.common.datasets.dataset import Dataset
from twinrl.common.datasets.encoding import Reading
from twinrl.common.datasets.without_env import or_without_env
from twinrl.common.envs.catalog import GAME_SETTINGS, find_env_spec
from twinrl.common.envs.spec import EnvironmentSpec
from twinrl.common.memory.columns import require_memory
from twinrl.common.memory.priorities import Priorities
from twinrl.common.training.loop import UpdateLoop
from twinrl.errors import UsageError

C = TypeVar("C", bound=ScalingConfig)
K = TypeVar("K", bound=ContinuousConfig)
Q = TypeVar("Q", bound=QConfig)


class Contents:
    """What a checkpoint holds in place of the buffer: its steps' checksum, and any priorities."""

    def __init__(self) -> None:
        self.checksum: str | None = None
        self.is_in_the_buffer = False
        self._priorities: Priorities | None = None
        #: Those of a checkpoint, until the buffer is full.
        self._saved: State | None = None

    def note(self, checksum: str, priorities: Priorities | None) -> None:
        if priorities and self._saved:
            priorities.load_state(self._saved)
        self.checksum, self.is_in_the_buffer = checksum, True
        self._priorities, self._saved = priorities, None

    def state(self) -> State:
        priorities = self._priorities.state() if self._priorities else self._saved
        return {"checksum": self.checksum, "priorities": priorities}

    def load_state(self, state: State) -> None:
        self.checksum, self.is_in_the_buffer = state["checksum"], False
        self._priorities, self._saved = None, state["priorities"]


class OfflineAgent(ScalingAgent[C]):
    """Its buffer holds the whole dataset, and is filled anew when a run is resumed."""

    loop_type = UpdateLoop
    refits_moments = False
    unused_settings: ClassVar[Sequence[str]] = offline_settings.OF_PLAY

    @classmethod
    def resolve(
        cls, settings: Mapping[str, Any], make_env_spec: resolution.EnvSpecMaker = find_env_spec
    ) -> tuple[C, EnvironmentSpec]:
        if settings.get("dataset") is None:
            raise UsageError(f"{cls.name} learns from recorded steps, so it needs --dataset")
        fixed = cls.fixed_settings()
        config, env_spec = super().resolve({**fixed, **settings}, or_without_env(make_env_spec))
        usual = cls.presets[config.preset or ""] | fixed | {"num_envs": env_spec.num_envs(1)}
        offline_settings.refuse_unused(cls.name, cls.unused_settings, settings, config, usual)
        return config, env_spec

    @classmethod
    def fixed_settings(cls) -> dict[str, Any]:
        return offline_settings.fixed_for(cls.config_type)

    @classmethod
    def settings_for(cls, dataset: Dataset, given: Mapping[str, Any]) -> dict[str, Any]:
        return offline_settings.with_any_env(dataset, given, cls.action_kinds)

    def build_replay(self, **extra_fields: Spec) -> None:
        """It only gives batches their shapes, until `prepare` makes one of the dataset's size."""
        self._extra_fields, self._replay_rng = extra_fields, self.generator("replay")
        self._make_room(0)
        self._shift = RandomShift(self.config.random_shift, self.env_spec, self.generator)
        self._contents = self.keep("dataset", Contents())

    def _make_room(self, steps: int) -> None:
        config: Any = self.config
        rows = max(steps, config.batch_size)
        if config.hindsight:
            # Each episode's last observation takes a row too.
            rows = 2 * rows + 4 * config.num_envs
        sized = dataclasses.replace(config, buffer_size=rows)
        self.replay = make_replay(sized, self.env_spec, self._replay_rng, **self._extra_fields)

    def fill(self) -> None:
        if self._contents.is_in_the_buffer:
            return
        config: Any = self.config
        reading = self.open_dataset()
        each = self.replay.columns.bytes_per_record(self.env_spec.example)
        require_memory("a dataset of", reading.dataset.size, each)
        self._make_room(reading.dataset.size)
        self.take_in(reading)
        self._check(reading, config.batch_size)
        self._contents.note(
            reading.checksum, self.replay.priorities if config.prioritized else None
        )
        self.log_dataset(reading)

    def _check(self, reading: Reading, batch_size: int) -> None:
        if self._contents.checksum not in (None, reading.checksum):
            raise reading.dataset.refusal(
                "its steps are not those that this run has been learning from. Give the original "
                "with --dataset, or start a new run with --load"
            )
        if not self.step:
            self.require_masks(reading)
        if reading.steps < batch_size:
            raise reading.dataset.refusal(
                f"it has {reading.steps:,} usable steps, fewer than --batch-size {batch_size}"
            )

    def open_source(self) -> None:
        self.collector.require_open()

    def open_envs(self) -> NoReturn:
        raise UsageError(f"{self.name} learns from its dataset, and has no training environments")

    def explore(self, obs: Array, mask: Array) -> Array:
        self.open_envs()

    def steps_until_due(self) -> int:
        return 1

    def weight_notes(self) -> dict[str, Any]:
        return super().weight_notes() | {"offline_networks": [n.name for n in self.networks]}


class OfflineContinuousAgent(OfflineAgent[K], ContinuousAgent[K]):
    """A `ContinuousAgent` that learns from a dataset. Define `next_value`, `batch_actor_loss`."""

    presets = offline_presets.CONTINUOUS
    unused_settings = (*OfflineAgent.unused_settings, *GAME_SETTINGS)

    @abstractmethod
    def batch_actor_loss(self, batch: Batch) -> dict[str, Tensor]:
        """Return the actor's scalar "loss" on `batch`, which holds the dataset's actions."""

    def actor_loss(self, obs: Tensor) -> dict[str, Tensor]:
        raise UsageError(f"the actor of {self.name} needs a whole batch: see batch_actor_loss")

    def noisy_actions(self, obs: Array) -> Array:
        self.open_envs()


class OfflineQAgent(OfflineAgent[Q], QAgent[Q]):
    """A `QAgent` whose batches come from a dataset. Define `loss`."""

    presets = offline_presets.Q_LEARNING
