"""What agents with a replay buffer share: its settings, its batches, and the form of a loss."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from twinrl.backends import Spec, Tensor
from twinrl.common.agents import mistakes
from twinrl.common.agents.augmentation import ShiftConfig
from twinrl.common.core import schedules
from twinrl.common.core.clock import steps_until
from twinrl.common.core.goals import Goals
from twinrl.common.core.settings import setting
from twinrl.common.envs.goal_rules import GoalRules
from twinrl.common.envs.spec import EnvironmentSpec
from twinrl.common.memory.columns import Columns, check_size
from twinrl.common.memory.frames import pieces_of
from twinrl.common.memory.hindsight import (
    HINDSIGHT_FIELDS,
    STRATEGIES,
    HindsightReplay,
    Relabelling,
    Returns,
)
from twinrl.common.memory.n_step import NStep
from twinrl.common.memory.priorities import Priorities
from twinrl.common.memory.replay import Replay
from twinrl.common.memory.sequences import Window
from twinrl.common.memory.trajectories import Trajectories
from twinrl.common.memory.transforms import Symmetry
from twinrl.errors import ShapeError, UsageError

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class ReplayConfig(ShiftConfig):
    batch_size: int = setting(32, "transitions in one update", at_least=1)
    buffer_size: int = setting(100_000, "transitions that the replay buffer holds", at_least=1)
    clip_rewards: bool = setting(True, "learn from rewards clipped to [-1, 1]")
    symmetries: bool = setting(
        False, "turn and mirror replayed observations, where the rules allow"
    )

    def symmetries_of(self, env_spec: EnvironmentSpec) -> list[Symmetry]:
        if not self.symmetries:
            return []
        if self.frame_stack > 1 or self.wrapper:
            raise UsageError(
                "--symmetries cannot be used with --frame-stack or --wrapper; add --no-symmetries"
            )
        if not env_spec.traits.symmetries:
            raise UsageError(
                f"--symmetries needs an environment that has them, and {env_spec.id} has none"
            )
        return env_spec.traits.symmetries

    def check(self) -> None:
        super().check()
        if self.batch_size > self.buffer_size:
            raise UsageError(
                f"--buffer-size {self.buffer_size} cannot hold one batch of {self.batch_size}; "
                "raise it, or lower --batch-size"
            )


@dataclass(frozen=True, kw_only=True)
class OffPolicyConfig(ReplayConfig):
    gamma: float = setting(0.99, "discount factor", at_least=0, at_most=1)
    n_step: int = setting(1, "rewards in an n-step return", at_least=1, at_most=1000)
    update_start: int = setting(50_000, "step at which learning starts", at_least=0)
    update_interval: int = setting(4, "steps between rounds of updates", at_least=1)
    gradient_steps: int = setting(1, "gradient steps in each round of updates", at_least=1)
    collector_steps: int = setting(
        32, "steps of each environment before --collectors get new weights", at_least=1
    )
    prioritized: bool = setting(False, "use prioritised replay, which favours large errors")
    priority_exponent: float = setting(
        0.6, "alpha of prioritised replay; 0 is uniform", at_least=0, at_most=1
    )
    importance_exponent: float = setting(
        0.4, "initial beta of prioritised replay; it rises linearly to 1", at_least=0, at_most=1
    )
    importance_duration: int = setting(
        10_000_000, "steps until prioritised replay's beta is 1", at_least=1
    )
    hindsight: str | None = setting(
        None,
        "replay steps with goals that their episodes reached (HER); alone it means future",
        choices=STRATEGIES,
        alone="future",
    )
    hindsight_share: float = setting(
        0.8, "fraction of samples that --hindsight relabels", above=0, at_most=1
    )

    def check(self) -> None:
        super().check()
        if self.hindsight and self.symmetries:
            raise UsageError("--hindsight cannot be used with --symmetries; add --no-symmetries")
        least = _least_rows(self.batch_size, self.num_envs)
        if self.hindsight and self.buffer_size < least:
            raise UsageError(f"with --hindsight, --buffer-size must be at least {least}")

    def steps_until_update(self, step: int) -> int:
        waiting = max(self.update_start - 1 - step, 0)
        return waiting + steps_until(self.update_interval, step + waiting)

    def updates_due(self, step: int, stored: int) -> int:
        ready = step >= self.update_start and stored >= self.batch_size
        return self.gradient_steps if ready and step % self.update_interval == 0 else 0

    def is_measured(self, update: int) -> bool:
        """Whether to reduce this update's diagnostics, which takes 5% as long as a small update."""
        few = self.log_interval * self.gradient_steps < 200 * self.update_interval
        return few or update % 10 == 1

    def beta_at(self, step: int) -> float:
        return schedules.linear(self.importance_exponent, 1, self.importance_duration)(step)

    def quick_start(self) -> dict[str, Any]:
        return super().quick_start() | {"update_start": min(self.update_start, 256)}


def least_memory(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Changes that leave an agent next to no replay buffer, for when it is not going to train."""
    if "buffer_size" not in settings:
        return {}
    if settings.get("hindsight"):
        return {"buffer_size": _least_rows(settings["batch_size"], settings["num_envs"])}
    if "burn_in" in settings and "sequence_length" in settings:
        window = Window(settings["burn_in"], settings["sequence_length"], settings["n_step"])
        return {"buffer_size": settings["batch_size"] + window.least_ring * settings["num_envs"]}
    return {"buffer_size": settings.get("batch_size")}


def _least_rows(batch_size: int, num_envs: int) -> int:
    """Up to half of the rows of `Trajectories` hold only an episode's last observation."""
    return 2 * batch_size + 4 * num_envs


class Batch(SimpleNamespace):
    """Replayed transitions, as tensors with a row for each.

    Attributes:
        obs: The encoded observations.
        mask: Which actions were legal. Continuous actions have no masks.
        action: The actions that were taken.
        reward: The discounted sum of up to n rewards.
        discount: The n-th power of gamma, or 0 where the episode terminated.
        next_obs: The observations n steps later.
        next_mask: Which actions were legal there.
        weight: The importance weight, by which twinrl multiplies the sample's loss.
    """

    obs: Tensor
    mask: Tensor
    action: Tensor
    reward: Tensor
    discount: Tensor
    next_obs: Tensor
    next_mask: Tensor
    weight: Tensor


class Loss(NamedTuple):
    """The `value` to minimise and the replay `priority`, each with one number for each sample."""

    value: Tensor
    priority: Tensor


def make_replay(
    config: OffPolicyConfig,
    env_spec: EnvironmentSpec,
    rng: np.random.Generator,
    **extra_fields: Spec,
) -> Replay | HindsightReplay:
    if config.hindsight:
        return _make_hindsight_replay(config, env_spec, rng, extra_fields)
    obs, number = env_spec.observations.spec, Spec(())
    fields = {"obs": obs, "action": env_spec.actions.spec, "reward": number, "discount": number}
    fields["next_obs"] = obs
    if env_spec.is_discrete:
        fields["mask"] = fields["next_mask"] = Spec((env_spec.num_actions,), "bool")
    fields |= extra_fields
    pieces = pieces_of(env_spec.observations)
    check_size(config.buffer_size, fields, env_spec.example, pieces)
    return Replay(
        Columns(config.buffer_size, fields, config.num_envs, config.n_step, pieces),
        NStep(config.n_step, config.gamma, config.clip_rewards),
        Priorities(config.buffer_size, config.priority_exponent) if config.prioritized else None,
        config.symmetries_of(env_spec),
        rng,
    )


def _make_hindsight_replay(
    config: OffPolicyConfig,
    env_spec: EnvironmentSpec,
    rng: np.random.Generator,
    extra_fields: Mapping[str, Spec],
) -> HindsightReplay:
    assert config.hindsight
    goals = Goals(env_spec.observations, env_spec.id)
    relabelling = Relabelling(
        goals,
        GoalRules(env_spec, goals, mistakes.refuser()),
        config.hindsight,
        config.hindsight_share,
    )
    return HindsightReplay(
        make_trajectories(
            config.buffer_size, config, env_spec, {**HINDSIGHT_FIELDS, **extra_fields}
        ),
        relabelling,
        Returns(config.n_step, config.gamma, config.clip_rewards),
        Priorities(config.buffer_size, config.priority_exponent if config.prioritized else 0),
        rng,
    )


def make_trajectories(
    rows: int, config: ReplayConfig, env_spec: EnvironmentSpec, row_fields: Mapping[str, Spec]
) -> Trajectories:
    fields = {"obs": env_spec.observations.spec, "action": env_spec.actions.spec, **row_fields}
    if env_spec.is_discrete:
        fields["mask"] = Spec((env_spec.num_actions,), "bool")
    pieces = pieces_of(env_spec.observations)
    check_size(rows, fields, env_spec.example, pieces)
    return Trajectories(Columns(rows, fields, config.num_envs, 1, pieces), config.num_envs)


def log_size(columns: Columns, env_spec: EnvironmentSpec) -> None:
    size = columns.capacity * columns.bytes_per_record(env_spec.example)
    log.info(f"a full replay buffer takes about {size / 1e6:,.1f} MB")


def update_outputs(loss: Loss, weight: Tensor, prioritized: bool) -> dict[str, Tensor]:
    """What an update returns: the scalar that it minimises, and the new priorities if needed."""
    value, priority = loss
    require_per_sample("Loss.value", value, weight.size, exactly=prioritized)
    if prioritized or priority is not None:
        require_per_sample("Loss.priority", priority, weight.size, exactly=prioritized)
    if not prioritized:
        return {"loss": value.mean()}
    return {"loss": (value * weight).mean(), "priority": priority}


def require_per_sample(what: str, found: Any, batch_size: int, exactly: bool = True) -> None:
    """A scalar would broadcast, and give the whole batch one weight, priority or target.

    Unless `exactly`, a sample may have several values.
    """
    shape = getattr(found, "shape", ())
    if (shape if exactly else shape[:1]) != (batch_size,):
        wanted = f"one value for each sample, of shape ({batch_size},)"
        mistakes.refuse(ShapeError(f"{what} must have {wanted}, not {found!r}"))
