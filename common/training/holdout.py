"""Judges an offline agent without a simulator, on episodes that it does not learn from."""

import itertools
import logging
import math
from collections.abc import Iterable, Iterator

import numpy as np

from twinrl.backends.tensor import Array
from twinrl.common.builder import Builder
from twinrl.common.core.protocols import Callback, Metrics, Report
from twinrl.common.core.steps import Steps
from twinrl.common.policies.policy import BEST, Policy
from twinrl.common.training.fitted_q import Transitions, fitted_values

log = logging.getLogger(__name__)

#: Its multiples spread evenly, and keep in step with no pattern among the episodes.
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
#: Each sample has at most so many steps, and so many numbers in its observations.
_MOST_STEPS, _MOST_NUMBERS = 20_000, 2**24
_COLUMNS = ("obs", "mask", "action", "reward", "terminal", "next_obs", "next_mask")
_BATCH = 512


class _Sample:
    """One in n of the steps that it is offered, where n doubles whenever it has too many."""

    def __init__(self, limit: int) -> None:
        self._limit, self._every, self._offered = limit, 1, 0
        self.columns: dict[str, Array] = {}

    def offer(self, steps: Steps, chosen: Array) -> None:
        rows = np.flatnonzero(chosen)
        draws = (self._offered + np.arange(len(rows))) * _GOLDEN_RATIO % 1
        self._offered += len(rows)
        is_kept = draws * self._every < 1
        if not is_kept.any():
            return
        new = {name: getattr(steps, name)[rows[is_kept]] for name in _COLUMNS}
        new["draw"] = draws[is_kept]
        for name, x in new.items():
            self.columns[name] = np.concatenate([self.columns.get(name, x[:0]), x])
        while len(self.columns["draw"]) > self._limit:
            self._every *= 2
            is_kept = self.columns["draw"] * self._every < 1
            for name, x in self.columns.items():
                self.columns[name] = x[is_kept]


class Holdout(Callback):
    """The same episodes are held out under any seed, so that runs can be compared."""

    owed_as, at_last_step = "holdout", True

    def __init__(self, builder: Builder, policy: Policy) -> None:
        self._config, self._env_spec, self._policy = builder.config, builder.env_spec, policy
        self.every = self._config.holdout_interval
        self.episodes = self.steps = 0

    def split(self, pieces: Iterable[Steps]) -> Iterator[Steps]:
        """Pass on the steps to learn from, and keep samples."""
        limit = min(
            _MOST_STEPS, _MOST_NUMBERS // math.prod(self._env_spec.observations.spec.resolve())
        )
        self._all, self._held, self._starts = (_Sample(max(limit, 1)) for _ in range(3))
        self.episodes = self.steps = begun = 0
        for steps in pieces:
            numbers = begun + np.cumsum(steps.first)
            begun, is_held = numbers[-1], numbers * _GOLDEN_RATIO % 1 < self._config.holdout
            self.episodes += int(np.count_nonzero(is_held & steps.first))
            self.steps += int(np.count_nonzero(is_held))
            self._all.offer(steps, np.ones_like(is_held))
            self._held.offer(steps, is_held)
            self._starts.offer(steps, is_held & steps.first)
            cuts = [0, *(np.flatnonzero(np.diff(is_held)) + 1), len(steps)]
            for start, stop in itertools.pairwise(cuts):
                if not is_held[start]:
                    yield steps[start:stop]
        remark = "" if self.episodes else ", so nothing judges the agent"
        log.info(f"{self.episodes:,} of the {begun:,} episodes are held out{remark}")

    def __call__(self, report: Report) -> Metrics:
        if not self.episodes:
            return {}
        metrics = {"holdout_agreement": self._agreement()}
        has_rewards = self._config.reward_column or not self._config.obs_columns
        if has_rewards and self._config.gamma < 1 and not self._env_spec.observations.has_images:
            metrics["holdout_value"] = self._value()
        shown = ", ".join(f"{name} {value:.4g}" for name, value in metrics.items())
        log.info(f"step {report.step:,}: {shown}")
        return metrics

    def _agreement(self) -> float:
        held = self._held.columns
        chosen, logged = self._act(held["obs"], held["mask"]), held["action"]
        if self._env_spec.is_discrete:
            return float(np.mean(chosen == logged))
        spread = max(np.square(logged - logged.mean(axis=0)).mean(), 1e-8)
        return float(1 - np.square(chosen - logged).mean() / spread)

    def _value(self) -> float:
        steps, starts = self._all.columns, self._starts.columns
        transitions = Transitions(
            steps["obs"],
            self._as_numbers(steps["action"]),
            steps["reward"],
            self._config.gamma * ~steps["terminal"],
            steps["next_obs"],
            self._as_numbers(self._act(steps["next_obs"], steps["next_mask"])),
        )
        first = self._as_numbers(self._act(starts["obs"], starts["mask"]))
        return float(fitted_values(transitions, starts["obs"], first).mean())

    def _as_numbers(self, actions: Array) -> Array:
        if not self._env_spec.is_discrete:
            return actions
        one_hot: Array = actions[:, None] == np.arange(self._env_spec.num_actions)
        return one_hot

    def _act(self, obs: Array, mask: Array) -> Array:
        batches = [slice(start, start + _BATCH) for start in range(0, len(obs), _BATCH)]
        state = self._policy.initial_state(len(obs))
        return np.concatenate(
            [self._policy.act(obs[x], mask[x], state[x], BEST).action for x in batches]
        )
