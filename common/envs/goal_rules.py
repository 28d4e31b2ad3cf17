"""Asks a goal environment what steps would have paid, had their goals been others."""

import functools
import logging
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from twinrl.backends.tensor import Array
from twinrl.common.core.goals import MAX_INFO_NUMBERS, Goals
from twinrl.common.core.values import require_finite
from twinrl.common.envs.task import Task
from twinrl.common.envs.vector_infos import Infos
from twinrl.errors import UsageError

log = logging.getLogger(__name__)


class GoalRules:
    """A `Judge`. It calls the methods of the probe's copy, so it works beside workers too."""

    def __init__(self, task: Task, goals: Goals) -> None:
        self._task, self._goals = task, goals
        self._has_warned = False
        if task.has_probe:
            _ = self._reward

    @functools.cached_property
    def _reward(self) -> "_Method":
        name, probe = self._task.id, self._task.probe
        if probe.normalizes:
            raise UsageError(
                "--hindsight cannot be used with NormalizeObservation, which changes the goals "
                f"of {name}"
            )
        if "compute_reward" not in probe.goal_methods:
            remedy = ". Give one environment, with --num-envs and --workers" if probe.width else ""
            raise UsageError(
                "--hindsight needs the method compute_reward(achieved_goal, desired_goal, info), "
                f"which {name} lacks{remedy}"
            )
        return _Method(probe.goal_methods["compute_reward"], f"compute_reward of {name}")

    @functools.cached_property
    def _terminated(self) -> "_Method | None":
        method = self._task.probe.goal_methods.get("compute_terminated")
        if method is None:
            log.info(
                f"{self._task.id} has no compute_terminated, so a relabelled step ends its episode "
                "only if the real one did"
            )
        return method and _Method(method, f"compute_terminated of {self._task.id}")

    def rewards(self, achieved: Array, desired: Array, info: Mapping[str, Array]) -> Array:
        rewards = self._ask(self._reward, achieved, desired, info)
        return require_finite(rewards, f"the compute_reward of {self._task.id} gave")

    def terminals(self, achieved: Array, desired: Array, info: Mapping[str, Array]) -> Array:
        if self._terminated is None:
            return np.zeros(len(achieved), bool)
        return self._ask(self._terminated, achieved, desired, info).astype(bool)

    def _ask(
        self, method: "_Method", achieved: Array, desired: Array, info: Mapping[str, Array]
    ) -> Array:
        decode = self._goals.decode
        return method(decode(achieved), decode(desired), Infos(info, range(len(achieved))))

    def check(self, achieved: Array, desired: Array, info: Mapping[str, Array], paid: Any) -> None:
        if self._has_warned:
            return
        rewards = self.rewards(achieved, desired, info)
        # The goals have been rounded to float32.
        if abs(rewards - paid).min() > 1e-4 * (1 + abs(paid)):
            self._has_warned = True
            log.warning(
                f"warning: a step of {self._task.id} paid {paid:g}, but its compute_reward gives "
                f"{rewards[0]:g}, so --hindsight mixes two kinds of reward. A wrapper that changes "
                "rewards or goals needs a compute_reward of its own"
            )


class _Method:
    """Calls a method on whole batches if it can take them, and otherwise row by row."""

    def __init__(self, method: Callable[..., Any], name: str) -> None:
        self._method, self._name = method, name
        self._takes_batches: bool | None = None

    def __call__(self, achieved: Array, desired: Array, infos: Infos) -> Array:
        # A batch as long as one of a goal's axes could be mistaken for a goal, or the reverse.
        if len(achieved) <= max((2, *achieved.shape[1:])):
            return self._by_rows(achieved, desired, infos)
        if self._takes_batches is None:
            self._takes_batches = self._agrees_in_batches(achieved, desired, infos)
        if self._takes_batches:
            return self._at_once(achieved, desired, infos)
        return self._by_rows(achieved, desired, infos)

    def _agrees_in_batches(self, achieved: Array, desired: Array, infos: Infos) -> bool:
        expected = self._by_rows(achieved, desired, infos)
        try:
            return np.allclose(self._at_once(achieved, desired, infos), expected)
        except Exception:
            # Code for one goal fails on a batch in every possible way.
            return False

    def _at_once(self, achieved: Array, desired: Array, infos: Infos) -> Array:
        return np.asarray(self._method(achieved, desired, infos), np.float32).reshape(len(infos))

    def _by_rows(self, achieved: Array, desired: Array, infos: Infos) -> Array:
        try:
            results = [self._method(*row) for row in zip(achieved, desired, infos, strict=True)]
        except KeyError as error:
            raise UsageError(
                f"the {self._name} looked for {error}, but --hindsight keeps only an info's "
                f"numbers, and its NumPy arrays of up to {MAX_INFO_NUMBERS}"
            ) from error
        try:
            return np.array(results, np.float32).reshape(len(infos))
        except (TypeError, ValueError):
            raise UsageError(f"the {self._name} must give a number, not {results[0]!r}") from None
