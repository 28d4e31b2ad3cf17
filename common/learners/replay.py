"""Learning from a replay buffer: its settings, its memory, and when batches are drawn."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from twinrl.backends import Spec
from twinrl.backends.tensor import Array
from twinrl.common.builder import Builder
from twinrl.common.core.clock import linear
from twinrl.common.core.goals import Goals
from twinrl.common.core.settings import playing, setting
from twinrl.common.envs.goal_rules import GoalRules
from twinrl.common.learners.learner import Learner
from twinrl.common.learners.plan import Plan, Preparer
from twinrl.common.learners.preparers import PreparerConfig
from twinrl.common.memory.columns import Columns, bytes_per_record, require_memory
from twinrl.common.memory.frames import pieces_of
from twinrl.common.memory.hindsight import (
    HINDSIGHT_FIELDS,
    STRATEGIES,
    HindsightReplay,
    Relabelling,
)
from twinrl.common.memory.priorities import Priorities
from twinrl.common.memory.replay import Memory, NStep, Replay
from twinrl.common.memory.trajectories import Trajectories
from twinrl.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class ReplayConfig(PreparerConfig):
    """The settings of any buffer."""

    replays = True

    batch_size: int = setting(32, "transitions in one update", at_least=1)
    buffer_size: int = setting(
        100_000, "transitions that the replay buffer holds", at_least=1, needs=playing
    )
    clip_rewards: bool = setting(True, "learn from rewards clipped to [-1, 1]")
    symmetries: bool = setting(
        False, "turn and mirror replayed observations, where the rules allow"
    )

    def check(self) -> None:
        super().check()
        if self.batch_size > self.buffer_size:
            raise UsageError(
                f"--buffer-size {self.buffer_size} cannot hold one batch of {self.batch_size}; "
                "raise it, or lower --batch-size"
            )


def _played_elsewhere(config: "OffPolicyConfig", _: Any) -> str | None:
    return None if config.collectors_flag else "without --collectors or --policy-lag"


@dataclass(frozen=True, kw_only=True)
class OffPolicyConfig(ReplayConfig):
    """The settings of a `ReplayLearner`."""

    gamma: float = setting(0.99, "discount factor", at_least=0, at_most=1)
    n_step: int = setting(1, "rewards in an n-step return", at_least=1, at_most=1000)
    update_start: int = setting(50_000, "step at which learning starts", at_least=0, needs=playing)
    update_interval: int = setting(4, "steps between rounds of updates", at_least=1, needs=playing)
    gradient_steps: int = setting(
        1, "gradient steps in each round of updates", at_least=1, needs=playing
    )
    collector_steps: int = setting(
        32,
        "steps of each environment between a collector's new weights; with --policy-lag alone, "
        "by default those between rounds of updates",
        at_least=1,
        needs=[playing, _played_elsewhere],
    )
    prioritized: bool = setting(False, "use prioritised replay, which favours large errors")
    priority_exponent: float = setting(
        0.6, "alpha of prioritised replay; 0 is uniform", at_least=0, at_most=1, needs="prioritized"
    )
    importance_exponent: float = setting(
        0.4,
        "initial beta of prioritised replay; it rises linearly to 1",
        at_least=0,
        at_most=1,
        needs="prioritized",
    )
    importance_duration: int = setting(
        10_000_000, "steps until prioritised replay's beta is 1", at_least=1, needs="prioritized"
    )
    hindsight: str | None = setting(
        None,
        "replay steps with goals that their episodes reached (HER); alone it means future",
        choices=STRATEGIES,
        alone="future",
    )
    hindsight_share: float = setting(
        0.8, "fraction of samples that --hindsight relabels", above=0, at_most=1, needs="hindsight"
    )

    def check(self) -> None:
        super().check()
        if self.hindsight and self.symmetries:
            raise UsageError("--hindsight cannot be used with --symmetries; add --no-symmetries")
        if self.hindsight and self.buffer_size < (least := self.rows_for(self.batch_size)):
            raise UsageError(f"with --hindsight, --buffer-size must be at least {least}")

    def rows_for(self, steps: int) -> int:
        """With hindsight, up to half of the rows hold only an episode's last observation."""
        return 2 * steps + 4 * self.num_envs if self.hindsight else steps

    def beta_at(self, step: int) -> float:
        return linear(self.importance_exponent, 1, self.importance_duration, step)

    def quick_start(self) -> dict[str, Any]:
        return super().quick_start() | {"update_start": min(self.update_start, 256)}


@dataclass(frozen=True, kw_only=True)
class TransitionConfig(OffPolicyConfig):
    """Those of an agent that replays single transitions, and so can normalise them."""

    normalize_obs: bool = setting(
        False,
        "normalise observations by the mean and variance of those that are replayed",
        on_load="match",
    )


class ReplayLearner(Learner):
    """Stores steps in a buffer, and runs the plan on batches that it draws from there.

    Args:
        builder: The agent's, with the settings of `OffPolicyConfig`.
        plan: What `Agent.plan` gave.
        preparers: What `Agent.preparers` gave.
        extras: Those of the policy.
    """

    memory: Memory
    #: The memory's name in checkpoints.
    kept_as = "experience"

    def __init__(
        self,
        builder: Builder,
        plan: Plan,
        preparers: Sequence[Preparer],
        extras: Mapping[str, Spec],
    ) -> None:
        super().__init__(builder, plan, preparers, extras)
        # An offline agent's is made again at its dataset's size, and is left out of checkpoints.
        is_small = builder.offline or builder.only_plays
        self.memory = self.make_memory(self.least_rows() if is_small else self.config.buffer_size)
        if not builder.offline:
            builder.keep(self.kept_as, self.memory)
        self.compile_plan(
            plan, self.memory.specs, self.config.batch_size, builder.generator("noise")
        )

    def least_rows(self) -> int:
        """The size of the smallest memory that works."""
        rows: int = self.config.rows_for(self.config.batch_size)
        return rows

    def make_memory(self, rows: int) -> Memory:
        """A memory of so many `rows`, which also holds `self.extras`."""
        config, env_spec, rng = self.config, self.builder.env_spec, self.builder.generator("replay")
        n_step = NStep(config.n_step, config.gamma, config.clip_rewards)
        if config.hindsight:
            goals = Goals(env_spec.observations, env_spec.id)
            rules = GoalRules(env_spec, goals, self.builder.refuse)
            return HindsightReplay(
                self.make_trajectories(rows, HINDSIGHT_FIELDS),
                Relabelling(goals, rules, config.hindsight, config.hindsight_share),
                n_step,
                Priorities(rows, config.priority_exponent if config.prioritized else 0),
                rng,
            )
        fields = self._step_fields() | {"reward": Spec(()), "discount": Spec(())}
        fields |= {f"next_{name}": fields[name] for name in ("obs", "mask") if name in fields}
        priorities = Priorities(rows, config.priority_exponent) if config.prioritized else None
        return Replay(self.make_columns(rows, fields, config.n_step), n_step, priorities, rng)

    def _step_fields(self) -> dict[str, Spec]:
        env_spec = self.builder.env_spec
        masks = {"mask": Spec((env_spec.num_actions,), "bool")} if env_spec.is_discrete else {}
        return {"obs": env_spec.observations.spec, "action": env_spec.actions.spec, **masks}

    def make_columns(self, rows: int, fields: Mapping[str, Spec], n_step: int = 1) -> Columns:
        """A ring of `rows` with these `fields` and the extras, for returns of `n_step` steps."""
        env_spec, fields = self.builder.env_spec, {**fields, **self.extras}
        pieces = pieces_of(env_spec.observations)
        require_memory("--buffer-size", rows, bytes_per_record(fields, env_spec.example, pieces))
        return Columns(rows, fields, self.config.num_envs, n_step, pieces)

    def make_trajectories(self, rows: int, fields: Mapping[str, Spec]) -> Trajectories:
        return Trajectories(
            self.make_columns(rows, {**self._step_fields(), **fields}), self.config.num_envs
        )

    def steps_until_update(self) -> int:
        step, interval = self.clock.step, self.config.update_interval
        waiting = max(self.config.update_start - 1 - step, 0)
        steps: int = waiting + interval - (step + waiting) % interval
        return steps

    def updates_due(self) -> int:
        """How many batches to draw at this step."""
        config, step = self.config, self.clock.step
        is_due = step % config.update_interval == 0 and step >= config.update_start
        return config.gradient_steps if is_due and self.has_enough() else 0

    def has_enough(self) -> bool:
        return bool(len(self.memory) >= self.config.batch_size)

    def make_updates(self) -> None:
        for _ in range(self.updates_due()):
            lr = self.learning_rate()
            self.run_plan(self.draw_batch(), lr, self.is_measured())
            self._log({"lr": lr})
            self.log_summaries()

    def draw_batch(self) -> dict[str, Array]:
        self.indices, batch = self.memory.sample(self.config.batch_size, self.beta())
        self.prepare(batch, self._preparers)
        return batch

    def learning_rate(self) -> float:
        return self.builder.lr.at(self.clock.step)

    def beta(self) -> float:
        beta: float = self.config.beta_at(self.clock.step)
        return beta

    def is_measured(self) -> bool:
        """Whether to reduce the next update's summaries, which takes 5% as long as a small one."""
        config = self.config
        are_few = config.log_interval * config.gradient_steps < 200 * config.update_interval
        return bool(are_few or self.update.count % 10 == 0)

    def reprioritise(self, errors: Array) -> None:
        self.memory.reprioritise(self.indices, errors)

    def describe(self) -> list[str]:
        columns = self.memory.columns
        size = columns.capacity * columns.bytes_per_record(self.builder.env_spec.example)
        return [f"a full replay buffer takes about {size / 1e6:,.1f} MB"]
