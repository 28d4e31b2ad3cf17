"""Learning from rollouts: fill one, compute its returns, make some passes over it, and empty it."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from twinrl.backends import Spec
from twinrl.backends.tensor import Array
from twinrl.common.builder import Builder
from twinrl.common.core.protocols import Metrics
from twinrl.common.core.settings import setting
from twinrl.common.learners.learner import Learner
from twinrl.common.learners.plan import Batch, Plan, Preparer, Train
from twinrl.common.learners.preparers import PreparerConfig
from twinrl.common.memory.recurrent_rollout import RecurrentRollout
from twinrl.common.memory.returns import RewardScaler, lambda_returns
from twinrl.common.memory.rollout import Rollout, shuffled_batches
from twinrl.common.nets.recurrent import RecurrentConfig


@dataclass(frozen=True, kw_only=True)
class OnPolicyConfig(PreparerConfig, RecurrentConfig):
    """The settings of a `RolloutLearner`."""

    replays = False

    gamma: float = setting(0.99, "discount factor", at_least=0, at_most=1)
    rollout_steps: int = setting(
        2048, "steps in a rollout, summed over the environments", at_least=1
    )
    batch_size: int | None = setting(
        None, "steps in one update; by default the whole rollout", at_least=1
    )
    epochs: int = setting(1, "passes over each rollout", at_least=1)
    sequence_length: int = setting(
        16, "most steps of backpropagation through time", at_least=1, needs="recurrent"
    )
    clip_rewards: bool = setting(False, "learn from rewards clipped to [-1, 1]")
    normalize_obs: bool = setting(
        False, "normalise observations by their running mean and variance", on_load="match"
    )
    normalize_rewards: bool = setting(
        False, "divide rewards by the running standard deviation of returns", on_load="inherit"
    )

    @property
    def rollout_rounds(self) -> int:
        """The steps of each environment in a rollout."""
        return -(-self.rollout_steps // self.num_envs)

    @property
    def sequence_rows(self) -> int:
        return min(self.sequence_length, self.rollout_rounds) if self.recurrent else 1

    def quick_start(self) -> dict[str, Any]:
        return super().quick_start() | {"rollout_steps": min(self.rollout_steps, 256)}


class RolloutLearner(Learner):
    """Runs the plan on the batches of each rollout, for some epochs.

    Args:
        builder: The agent's, with the settings of `OnPolicyConfig`.
        plan: What `Agent.plan` gave.
        preparers: What `Agent.preparers` gave.
        extras: Those of the policy.
        targets: From the prepared arrays of a whole rollout to further ones, such as its returns.
        target_names: Those of them that are new. Each has a number for each row.
        noise: The purpose of the generator that draws the losses' noise.
    """

    memory: Rollout
    #: Given the scalars of each batch, it says whether to skip the rest of the rollout.
    stops_early: Callable[[Metrics], bool] | None = None

    def __init__(
        self,
        builder: Builder,
        plan: Plan,
        preparers: Sequence[Preparer],
        extras: Mapping[str, Spec],
        targets: Preparer,
        target_names: Sequence[str],
        noise: str = "noise",
    ) -> None:
        super().__init__(builder, plan, preparers, extras)
        config, env_spec, recurrence = self.config, builder.env_spec, builder.recurrence
        obs, mask = env_spec.observations.spec, Spec((env_spec.num_actions,), "bool")
        stored = {"obs": obs, "mask": mask, "action": env_spec.actions.spec, **self.extras}
        sizes = config.rollout_rounds, config.num_envs
        rollout = (
            RecurrentRollout(*sizes, stored, recurrence) if recurrence else Rollout(*sizes, stored)
        )
        self.memory = builder.keep("rollout", rollout)
        self._wanted_size = min(config.batch_size or rollout.size, rollout.size)
        #: A batch has so many sequences of so many rows.
        self._shape = -(-self._wanted_size // config.sequence_rows), config.sequence_rows
        self._shuffling = builder.generator("batches")
        self._per_update = [x for x in preparers if getattr(x, "per_update", False)]
        self._per_rollout = [x for x in preparers if x not in self._per_update]
        self._targets = targets
        if config.normalize_rewards:
            self.reward_scaler = builder.keep("reward scaler", RewardScaler(config.num_envs))
        specs = rollout.specs | {"next_obs": obs, "next_mask": mask}
        specs |= dict.fromkeys(["discount", *target_names], Spec(()))
        if recurrence:
            specs["restart"] = Spec((), "bool")
            plan = [self._on_sequences(x) if isinstance(x, Train) else x for x in plan]
        self.compile_plan(plan, specs, self._shape[0] * self._shape[1], builder.generator(noise))

    def _on_sequences(self, train: Train) -> Train:
        """Its loss gets the recurrence's output as `obs`, and trains the recurrence too."""
        recurrence = self.builder.recurrence
        assert recurrence

        def loss(batch: Batch) -> Any:
            rows = batch.obs, batch.state, batch.restart
            obs, state, restart = (x.reshape(*self._shape, *x.shape[1:]) for x in rows)
            outputs, _ = recurrence.unroll(obs, state[:, 0], restart, fresh=state)
            return train.loss(Batch(**vars(batch) | {"obs": outputs.reshape(-1, recurrence.size)}))

        networks = list(dict.fromkeys([recurrence.network, *train.networks]))
        return replace(train, loss=loss, networks=networks)

    def steps_until_update(self) -> int:
        return self.memory.room

    def make_updates(self) -> None:
        if self.memory.room:
            return
        lr, first = self.builder.lr.at(self.clock.step), self.update.count
        for batch in self._batches(self.prepared_rollout()):
            self.prepare(batch, self._per_update)
            metrics = self.run_plan(batch, lr)
            if self.stops_early and self.stops_early(metrics):
                break
        if self.stops_early:
            self._log({"rollout_updates": self.update.count - first})
        self.log_summaries()
        self._log({"lr": lr})
        self.memory.clear()

    def prepared_rollout(self) -> dict[str, Array]:
        whole = self.memory.batch()
        whole["discount"] = self.config.gamma * ~whole["terminal"]
        if self.config.clip_rewards:
            whole["reward"] = whole["reward"].clip(-1, 1)
        # First, so that targets, updates and the next rollout all share one normaliser's moments.
        self.prepare(whole, self._per_rollout)
        self.memory.refresh()
        self.prepare(whole, [self._targets])
        return whole

    @functools.cached_property
    def _read(self) -> set[str]:
        return {"obs", *(name for update in self.updates.values() for name in update.reads)}

    def _batches(self, whole: dict[str, Array]) -> Iterator[dict[str, Array]]:
        names = self._read | whole.keys() if self._per_update else self._read
        made_later = {"restart", *(k for x in self._per_update for k in getattr(x, "extras", ()))}
        columns = {name: whole[name] for name in names - made_later}
        for _ in range(self.config.epochs):
            if isinstance(self.memory, RecurrentRollout):
                yield from self.memory.sequence_batches(columns, *self._shape, self._shuffling)
            else:
                yield from shuffled_batches(columns, self._shape[0], self._shuffling)

    def returns(
        self, whole: Mapping[str, Array], value: Callable[..., Array], lam: float
    ) -> tuple[Array, Array]:
        """Return the λ-return of each row of `whole`, with `lam` for λ, and the row's own value.

        `value` takes the keywords obs and mask, and gives the value of each row.
        """
        timeline = self.memory.timeline()
        values, next_values, continued = self.memory.values(value)
        rewards, discounts, last = (
            timeline.by_time(whole["reward"]),
            whole["discount"],
            whole["last"],
        )
        if self.reward_scaler:
            decays = timeline.by_time(discounts * ~last, padding=1)
            rewards = self.reward_scaler(rewards, decays, timeline.by_time(np.ones_like(last)))
        # Where no row continues, the return rests on the next value alone.
        lambdas = np.where(continued, lam, 0.0)
        returns = lambda_returns(rewards, *map(timeline.by_time, (discounts, next_values, lambdas)))
        return timeline.by_row(returns).astype(np.float32), values

    def describe(self) -> list[str]:
        config, size, lines = self.config, self.memory.size, []
        if size != config.rollout_steps:
            lines.append(f"a rollout has {size:,} steps, so that it divides among the environments")
        if (config.batch_size or size) > size:
            lines.append(f"a batch is the whole rollout of {size:,} steps")
        if config.recurrent and config.sequence_rows < config.sequence_length:
            lines.append(
                f"sequences have only {config.sequence_rows} steps, since a rollout has no more "
                "from each environment; raise --rollout-steps for longer ones"
            )
        if self._batch_size != self._wanted_size:
            lines.append(f"a batch has {self._batch_size:,} steps, rounded up to whole sequences")
        return lines
