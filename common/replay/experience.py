"""What an off-policy agent remembers, and when it learns from it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from twinrl.backends import Spec
from twinrl.backends.state import State
from twinrl.backends.tensor import Array
from twinrl.common.config import Config, setting
from twinrl.common.envs.player import Transition
from twinrl.common.envs.task import Task
from twinrl.common.replay.buffer import Replay, expected_bytes
from twinrl.common.replay.n_step import NStep
from twinrl.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class ReplayConfig(Config):
    batch_size: int = setting(32, "transitions in one update", at_least=1)
    buffer_size: int = setting(100_000, "transitions that the replay buffer holds", at_least=1)

    def check(self) -> None:
        super().check()
        if self.batch_size > self.buffer_size:
            raise UsageError(
                f"--buffer-size {self.buffer_size} cannot hold one batch of {self.batch_size}; "
                "raise it, or lower --batch-size"
            )


@dataclass(frozen=True, kw_only=True)
class ExperienceConfig(ReplayConfig):
    gamma: float = setting(0.99, "discount factor", at_least=0, at_most=1)
    n_step: int = setting(1, "rewards summed before bootstrapping", at_least=1, at_most=1000)
    clip_rewards: bool = setting(True, "learn from rewards clipped to [-1, 1]")
    update_start: int = setting(50_000, "step at which learning starts", at_least=0)
    update_interval: int = setting(4, "steps between rounds of updates", at_least=1)
    gradient_steps: int = setting(1, "updates in each round", at_least=1)

    def quick_start(self) -> dict[str, Any]:
        return super().quick_start() | {"update_start": min(self.update_start, 256)}


class Experience:
    def __init__(
        self, config: ExperienceConfig, task: Task, rng: np.random.Generator, **extras: Spec
    ) -> None:
        obs, mask = task.observations.spec, Spec((task.num_actions,), "bool")
        fields = {
            "obs": obs,
            "mask": mask,
            "action": Spec((), "int64"),
            "reward": Spec(()),
            "discount": Spec(()),
            "next_obs": obs,
            "next_mask": mask,
            **extras,
        }
        self.expected_bytes = expected_bytes(config.buffer_size, fields, task.example)
        self.replay = Replay(config.buffer_size, fields)
        self.batch_specs = {name: spec.batched(config.batch_size) for name, spec in fields.items()}
        self._config = config
        self._rng = rng
        self._window = NStep(config.n_step, config.gamma)

    def add(self, transition: Transition, **extras: Any) -> None:
        if self._config.clip_rewards:
            transition = transition._replace(reward=max(-1.0, min(1.0, transition.reward)))
        for record in self._window.push(transition, **extras):
            self.replay.add(record)

    def updates_due(self, step: int) -> int:
        config = self._config
        ready = step >= config.update_start and len(self.replay) >= config.batch_size
        return config.gradient_steps if ready and step % config.update_interval == 0 else 0

    def sample(self, step: int) -> dict[str, Array]:
        indices = self._rng.integers(len(self.replay), size=self._config.batch_size)
        return self.replay.gather(indices)

    def state(self) -> State:
        return {"replay": self.replay.state(), "window": self._window.state()}

    def load_state(self, state: State) -> None:
        self.replay.load_state(state["replay"])
        self._window.load_state(state["window"])
