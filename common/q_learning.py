"""What Q-learners share: an online and a target network, replay, and epsilon-greedy acting."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from twinrl.backends import Function, Layers, Tensor, Update, ops
from twinrl.backends.tensor import Array
from twinrl.common.agent import Agent
from twinrl.common.config import setting
from twinrl.common.envs.player import Transition
from twinrl.common.exploration import EpsilonConfig, epsilon_greedy, greedy
from twinrl.common.optimization import OptimizerConfig
from twinrl.common.replay.experience import Experience, ExperienceConfig


@dataclass(frozen=True, kw_only=True)
class QConfig(EpsilonConfig, OptimizerConfig, ExperienceConfig):
    hidden: tuple[int, ...] = setting((512,), "widths of the dense hidden layers", at_least=1)
    target_update_interval: int = setting(10_000, "steps between target updates", at_least=1)
    tau: float = setting(1.0, "how far each moves the target; 1 copies", above=0, at_most=1)

    def quick_start(self) -> dict[str, Any]:
        interval = min(self.target_update_interval, 16)
        return super().quick_start() | {"target_update_interval": interval, "epsilon": 0.5}


#: Settings for small environments with vector observations, such as CartPole.
VECTOR: dict[str, Any] = {
    "hidden": (64, 64),
    "optimizer": "adam",
    "lr": 2e-3,
    "final_lr_scale": 0.02,
    "lr_duration": 50_000,
    "clip_norm": 0,
    "clip_rewards": False,
    "n_step": 3,
    "batch_size": 64,
    "update_start": 1_000,
    "update_interval": 2,
    "target_update_interval": 250,
    "final_epsilon": 0.05,
    "schedule_duration": 10_000,
    "evaluate_epsilon": 0,
    "evaluate_interval": 10_000,
    "final_step": 50_000,
}


class Batch(NamedTuple):
    obs: Tensor
    mask: Tensor
    action: Tensor
    reward: Tensor
    #: gamma**n, or 0 where the episode terminated.
    discount: Tensor
    next_obs: Tensor
    next_mask: Tensor


class Loss(NamedTuple):
    """Both have one value for each sample."""

    value: Tensor
    priority: Tensor


def legal(values: Tensor, mask: Tensor) -> Tensor:
    return ops.where(mask, values, -np.inf)


Q = TypeVar("Q", bound=QConfig)


class QAgent(Agent[Q]):
    @abstractmethod
    def network(self, layers: Layers, obs: Tensor) -> Tensor: ...

    @abstractmethod
    def loss(self, batch: Batch) -> Loss: ...

    def build(self) -> None:
        config, observations = self.config, self.task.observations
        self.experience = self.keep(
            "experience", Experience(config, self.task, self.generator("replay"))
        )
        self.notes.append(
            f"full replay buffer: about {self.experience.expected_bytes / 1e6:,.0f} MB"
        )
        self.q = self.make_network(
            "q_func",
            lambda layers, obs: self.network(layers, observations.to_float(obs)),
            observations.spec,
        )
        self.target = self.make_target(self.q)
        self._values = Function(
            self.backend, lambda obs: self.q(obs), {"obs": observations.spec.batched()}
        )
        self.update = self.keep(
            "update",
            Update(
                lambda **batch: {"loss": self.loss(Batch(**batch)).value.mean()},
                self.experience.batch_specs,
                [self.q],
                config.make_optimizer(),
                config.make_clip(),
            ),
        )
        self._exploration = self.generator("exploration")

    def q_values(self, obs: Any) -> Array:
        batch, single = self.task.observations.encode_batch(obs)
        values: Array = self._values(obs=batch)
        return values[0] if single else values

    def explore(self, obs: Array, mask: Array) -> int:
        epsilon = self.config.epsilon_at(self.step - 1, self.update.count)
        self.loop.record({"epsilon": epsilon})
        return epsilon_greedy(
            lambda: self._values(obs=obs[None])[0], mask, epsilon, self._exploration
        )

    def policy(self, obs: Array, mask: Array, rng: np.random.Generator | None) -> int:
        values = self._values(obs=obs[None])[0]
        if rng is None:
            return int(greedy(values, mask))
        return epsilon_greedy(lambda: values, mask, self.config.evaluate_epsilon, rng)

    def observe(self, transition: Transition) -> None:
        config, step = self.config, self.step
        self.experience.add(transition)
        for _ in range(self.experience.updates_due(step)):
            lr = config.lr_at(step)
            outputs = self.update(self.experience.sample(step), lr)
            self.loop.record({"loss": outputs["loss"], "lr": lr})
        if step % config.target_update_interval == 0:
            self.target.follow(self.q, config.tau)
