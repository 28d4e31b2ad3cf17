"""Agents that learn from a dataset alone. A step is one update, and an environment only evaluates."""

import dataclasses
import functools
import logging
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NoReturn, TypeVar

from twinrl.backends import Spec, Tensor
from twinrl.backends.state import State
from twinrl.backends.tensor import Array
from twinrl.common.agents import offline_presets, resolution
from twinrl.common.agents.continuous import ContinuousAgent, ContinuousConfig
from twinrl.common.agents.off_policy import Batch, make_replay
from twinrl.common.agents.optimization import OptimizerConfig
from twinrl.common.agents.q_learning import QAgent, QConfig
from twinrl.common.agents.replaying import ReplayAgent
from twinrl.common.core.settings import flag, setting_types
from twinrl.common.datasets.dataset import Dataset
from twinrl.common.datasets.fitting import with_recorded_env
from twinrl.common.datasets.task import NO_ENV, TaskWithoutEnv, record_of
from twinrl.common.envs.catalog import GAME_SETTINGS, Objects, TaskConfig, find_task
from twinrl.common.envs.task import Task
from twinrl.common.memory.columns import require_memory
from twinrl.common.memory.priorities import Priorities
from twinrl.common.training.loop import UpdateLoop
from twinrl.errors import UsageError

log = logging.getLogger(__name__)

#: These make one update of each step, without exploring.
_FIXED = {"update_start": 0, "update_interval": 1, "gradient_steps": 1, "epsilon": 0}
#: The settings of playing.
ONLINE_SETTINGS = (
    *_FIXED,
    *("num_envs", "workers", "episodes", "fine_tune", "buffer_size", "vector_atari"),
    *("final_epsilon", "epsilon_schedule", "schedule_duration", "epsilon_decay"),
    *("noisy", "noisy_sigma"),
)
_NEED_AN_ENV = ("evaluate_interval", "stop_at_return", "patience", "render")

C = TypeVar("C", bound=OptimizerConfig)


class Bookmark:
    """What a checkpoint holds in place of the steps: their checksum, and any priorities."""

    def __init__(self) -> None:
        self.checksum: str | None = None
        #: Those of the buffer, once it is full.
        self.priorities: Priorities | None = None
        #: Those of a checkpoint, until then.
        self.waiting: State | None = None

    @property
    def is_full(self) -> bool:
        return self._is_full

    def state(self) -> State:
        priorities = self.priorities.state() if self.priorities else self.waiting
        return {"checksum": self.checksum, "priorities": priorities}

    def load_state(self, state: State) -> None:
        self.checksum, self.waiting, self.priorities = state["checksum"], state["priorities"], None


class OfflineAgent(ReplayAgent[C]):
    """Its buffer holds the whole dataset, and is filled anew when a run is resumed."""

    loop_type = UpdateLoop
    unused_settings: ClassVar[Any] = ONLINE_SETTINGS

    @classmethod
    def resolve(
        cls, settings: Mapping[str, Any], make_task: resolution.TaskMaker = find_task
    ) -> tuple[C, Task]:
        if settings.get("dataset") is None:
            raise UsageError(f"{cls.name} learns from recorded steps, so it needs --dataset")
        fixed = {name: x for name, x in _FIXED.items() if name in setting_types(cls.config_type)}
        make_any_task = functools.partial(_task, make_task)
        config, task = super().resolve({**fixed, **settings}, make_any_task)
        usual = cls.presets[config.preset or ""] | fixed
        # A stored run has the settings of an older preset, perhaps, and these alone can change.
        changed = ("workers", "episodes") if "stored_environment" in settings else settings
        for name in (x for x in cls.unused_settings if x in changed and hasattr(config, x)):
            expected = task.num_envs(1) if name == "num_envs" else getattr(type(config), name)
            if getattr(config, name) != usual.get(name, expected):
                raise UsageError(
                    f"{flag(name)} means nothing to {cls.name}, which learns from its dataset alone"
                )
        return config, task

    @classmethod
    def settings_for(cls, dataset: Dataset, given: Mapping[str, Any]) -> dict[str, Any]:
        if given.get("env") is None and given.get("eval_env") is not None:
            raise UsageError(f"{cls.name} uses --env only to evaluate, so give that, not --eval-env")
        settings, objection = with_recorded_env(dataset, given, for_evaluation=True)
        if not objection and not _is_none(settings["env"]):
            return settings
        for name in _NEED_AN_ENV:
            if given.get(name) not in (None, False) or (name == "stop_at_return" and given.get(name) == 0):
                raise UsageError(f"{flag(name)} needs an environment, but {objection or '--env is none'}")
        if objection and dataset.environment(for_evaluation=True):
            log.warning(f"warning: {objection}")
        spaces = dataset.spaces or dataset.guess_spaces(cls.action_kinds)
        without = {"env": NO_ENV, "evaluate_interval": 0, "stored_environment": record_of(spaces)}
        return settings | without

    def build_replay(self, **extra_fields: Spec) -> None:
        """Only for the shapes of its batches, until `prepare` makes one of the dataset's size."""
        rng = self.generator("replay")

        def holding(steps: int) -> Any:
            config: Any = self.config
            # With hindsight, an episode's last observation takes a row too.
            rows = max(steps, config.batch_size) * (2 if config.hindsight else 1) + 4 * config.num_envs
            return make_replay(dataclasses.replace(config, buffer_size=rows), self.task, rng, **extra_fields)

        self._replay_holding = holding
        self.replay = holding(0)
        self._bookmark = self.keep("dataset", Bookmark())

    def prepare(self) -> None:
        pass

    def explore(self, obs: Array, mask: Array) -> Array:
        self.open_envs()

    def open_envs(self) -> NoReturn:
        raise UsageError(f"{self.name} learns from its dataset, and has no training environments")
