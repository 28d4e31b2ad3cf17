"""The environment's own score, from beneath any wrappers that change rewards for training."""

from typing import Any

import gymnasium as gym
import numpy as np

from twinrl.common.core.values import as_numbers
from twinrl.common.envs.simulators.layers import StepListener, is_in_members, layers_of, members_of
from twinrl.errors import UsageError

REWARD_WRAPPERS = (
    *(gym.RewardWrapper, gym.wrappers.NormalizeReward),
    *(gym.vector.VectorRewardWrapper, gym.wrappers.vector.NormalizeReward),
)
#: The score is what goes into the innermost of these. The last two are how users mark that place.
_BOUNDARIES = (
    *REWARD_WRAPPERS,
    *(gym.wrappers.RecordEpisodeStatistics, gym.wrappers.vector.RecordEpisodeStatistics),
)


class _Meter(StepListener):
    """Adds up the rewards that come out of a layer."""

    _total: Any = 0.0

    def hear(self, result: Any) -> None:
        reward = as_numbers(result[1])
        if reward is None or self._total is None:
            self._total = None
        else:
            self._total = self._total + reward.astype(np.float64)

    def take(self) -> Any:
        total, self._total = self._total, 0.0
        return total


class Scoring:
    """It is false for an environment whose rewards are its score."""

    def __init__(self, env: Any) -> None:
        *_, bare = layers = layers_of(env)
        self._meters = [_Meter.on(x.env) for x in reversed(layers) if isinstance(x, _BOUNDARIES)]
        members = [Scoring(member) for member in members_of(bare)]
        self._members = members if any(members) else []
        if not members and (is_in_members(bare, "return_rms") or _has_reward_wrappers(bare)):
            raise UsageError(
                "the score cannot be read from beneath a reward wrapper in another process. Wrap "
                "the vector environment instead, or give one environment, with --workers"
            )

    def __bool__(self) -> bool:
        return bool(self._meters or self._members)

    def take(self, paid: Any) -> Any:
        """The score since the last call, in the shape of the reward that was `paid` for it."""
        totals = [meter.take() for meter in self._meters]
        # A wrapper that weighs several objectives into one is what defines the score.
        numbers = (x for x in totals if x is not None and np.size(x) == np.size(paid))
        score = np.reshape(next(numbers, paid), np.shape(paid))
        if self._members:
            return np.array([x.take(own) for x, own in zip(self._members, score, strict=True)])
        return score


def _has_reward_wrappers(bare: Any) -> bool:
    """Members that cannot be reached still show their wrappers in their names."""
    if not is_in_members(bare, "reward"):
        return False
    names = str(bare.call("__str__"))
    return any(f"<{kind.__name__}<" in names for kind in _subclasses(gym.RewardWrapper))


def _subclasses(kind: type) -> list[type]:
    children: list[type] = kind.__subclasses__()
    return [x for child in children for x in (child, *_subclasses(child))]
