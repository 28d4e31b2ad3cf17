"""Asks a goal environment what steps would have paid, had their goals been others."""

import functools
import logging
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from twinrl.backends.tensor import Array
from twinrl.common.core.goals import MAX_INFO_NUMBERS, Goals
from twinrl.common.core.values import as_numbers, require_finite
from twinrl.common.envs.spec import EnvironmentSpec
from twinrl.common.envs.vectors.infos import Infos
from twinrl.errors import UsageError

log = logging.getLogger(__name__)

#: Rounding may put a goal or two on the other side of a threshold.
_MOST_DISAGREEMENTS = 2


class GoalRules:
    """A `Judge`. It calls the methods of the examined copy, so it works beside workers too."""

    def __init__(
        self, env_spec: EnvironmentSpec, goals: Goals, refuse: Callable[[Exception], None]
    ) -> None:
        """`refuse` is given the error if rewards disagree with the rules."""
        self._env_spec, self._goals, self._refuse = env_spec, goals, refuse
        self._disagreements = 0
        if env_spec.has_traits:
            _ = self._reward

    @functools.cached_property
    def _reward(self) -> "_Method":
        name, traits = self._env_spec.id, self._env_spec.traits
        if traits.normalizes:
            raise UsageError(
                "--hindsight cannot be used with NormalizeObservation, which changes the goals "
                f"of {name}"
            )
        if "compute_reward" not in traits.goal_methods:
            remedy = ". Give one environment, with --num-envs and --workers" if traits.width else ""
            raise UsageError(
                "--hindsight needs the method compute_reward(achieved_goal, desired_goal, info), "
                f"which {name} lacks{remedy}"
            )
        return _Method(traits.goal_methods["compute_reward"], f"compute_reward of {name}")

    @functools.cached_property
    def _terminated(self) -> "_Method | None":
        method = self._env_spec.traits.goal_methods.get("compute_terminated")
        if method is None:
            log.info(
                f"{self._env_spec.id} has no compute_terminated, so a relabelled step ends its "
                "episode only if the real one did"
            )
        return method and _Method(method, f"compute_terminated of {self._env_spec.id}")

    def rewards(self, achieved: Array, desired: Array, info: Mapping[str, Array]) -> Array:
        rewards = self._ask(self._reward, achieved, desired, info)
        return require_finite(rewards, f"the compute_reward of {self._env_spec.id} gave")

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
        if self._disagreements > _MOST_DISAGREEMENTS:
            return
        rewards = self.rewards(achieved, desired, info)
        # The goals have been rounded to float32.
        self._disagreements += bool(abs(rewards - paid).min() > 1e-4 * (1 + abs(paid)))
        if self._disagreements > _MOST_DISAGREEMENTS:
            problem = (
                f"a step of {self._env_spec.id} paid {paid:g}, but its compute_reward gives "
                f"{rewards[0]:g}, so --hindsight would mix two kinds of reward. A wrapper that "
                "changes rewards or goals needs a compute_reward of its own"
            )
            self._refuse(UsageError(problem))


class _Method:
    """Gymnasium-Robotics calls such a method on one goal, and Stable-Baselines3 only on batches."""

    def __init__(self, method: Callable[..., Any], name: str) -> None:
        self._method, self._name = method, name
        self._takes_rows: bool | None = None
        self._takes_batches: bool | None = None

    def __call__(self, achieved: Array, desired: Array, infos: Infos) -> Array:
        try:
            return self._call(achieved, desired, infos)
        except KeyError as error:
            raise UsageError(
                f"the {self._name} looked for {error}, but --hindsight keeps only an info's "
                f"numbers, and its NumPy arrays of up to {MAX_INFO_NUMBERS}"
            ) from error

    def _call(self, achieved: Array, desired: Array, infos: Infos) -> Array:
        if self._takes_rows is None:
            self._takes_rows = self._works_by_rows(achieved, desired, infos)
        if not self._takes_rows:
            return self._at_once(achieved, desired, _as_array(infos))
        # A batch as long as one of a goal's axes could be mistaken for a goal, or the reverse.
        if len(achieved) <= max((2, *achieved.shape[1:])):
            return self._by_rows(achieved, desired, infos)
        if self._takes_batches is None:
            self._takes_batches = self._agrees_in_batches(achieved, desired, infos)
        if self._takes_batches:
            return self._at_once(achieved, desired, infos)
        return self._by_rows(achieved, desired, infos)

    def _works_by_rows(self, achieved: Array, desired: Array, infos: Infos) -> bool:
        """Code for one form fails on the other in every possible way."""
        try:
            self._by_rows(achieved, desired, infos)
        except Exception as error:
            try:
                self._at_once(achieved, desired, _as_array(infos))
            except KeyError:
                raise
            except Exception:
                raise error from None
            return False
        return True

    def _agrees_in_batches(self, achieved: Array, desired: Array, infos: Infos) -> bool:
        expected = self._by_rows(achieved, desired, infos)
        try:
            return np.allclose(self._at_once(achieved, desired, infos), expected)
        except Exception:
            return False

    def _at_once(self, achieved: Array, desired: Array, infos: Infos | Array) -> Array:
        numbers = as_numbers(self._method(achieved, desired, infos))
        if numbers is None or numbers.size != len(infos):
            raise UsageError(f"the {self._name} must give a number for each goal of a batch")
        return numbers.astype(np.float32).reshape(len(infos))

    def _by_rows(self, achieved: Array, desired: Array, infos: Infos) -> Array:
        results = [self._method(*row) for row in zip(achieved, desired, infos, strict=True)]
        numbers = as_numbers(results)
        if numbers is None or numbers.size != len(infos):
            raise UsageError(f"the {self._name} must give a number, not {results[0]!r}")
        return numbers.astype(np.float32).reshape(len(infos))


def _as_array(infos: Infos) -> Array:
    """As Stable-Baselines3 passes them."""
    return np.fromiter(infos, object, len(infos))
