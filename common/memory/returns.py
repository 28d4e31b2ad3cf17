"""From rewards to what is learnt from them: their sums, and their scale."""

from collections.abc import Mapping

import numpy as np

from twinrl.backends.state import State
from twinrl.backends.tensor import Array
from twinrl.common.core.steps import Steps
from twinrl.common.nets.normalizer import EPS, LIMIT, merge_moments, usual_size

#: A reward of this many times the usual size is an outlier. That of a rare goal is seldom one.
_WILD = 1000


def lambda_returns(rewards: Array, discounts: Array, next_values: Array, lambdas: Array) -> Array:
    """G[t] = r[t] + discount[t]·((1 - λ[t])·next_value[t] + λ[t]·G[t + 1]), along the first axis.

    Less the state's value, this is GAE's advantage. With the best action's value, it is Q(λ).
    """
    returns: Array = rewards + discounts * (1 - lambdas) * next_values
    carried, later = discounts * lambdas, next_values[-1]
    for t in reversed(range(len(returns))):
        later = returns[t] = returns[t] + carried[t] * later
    return returns


class RewardScaler:
    """Divides rewards by the standard deviation of their discounted sum so far."""

    def __init__(self, num_envs: int) -> None:
        self._carried = np.zeros(num_envs)
        self._moments: State = {"count": 0, "mean": 0.0, "variance": 1.0}
        self._outliers = 0

    def __call__(self, rewards: Array, decays: Array, real: Array | None = None) -> Array:
        """All are (time, environments). A decay is gamma, or 0 where an episode ends.

        What is not `real` is padding, with a reward of 0 and a decay of 1.
        """
        self._fit(rewards, decays, real)
        scaled: Array = rewards / self.scale
        return scaled.clip(-LIMIT, LIMIT)

    def _fit(self, rewards: Array, decays: Array, real: Array | None) -> Array:
        """Return the rewards as they were counted."""
        sums, counted = np.empty(rewards.shape), self._tamed(rewards)
        for t in range(len(rewards)):
            sums[t] = self._carried + counted[t]
            self._carried = sums[t] * decays[t]
        self._moments = merge_moments(
            self._moments, sums.reshape(-1) if real is None else sums[real]
        )
        return counted

    def _tamed(self, rewards: Array) -> Array:
        """One outlier must not shrink all other rewards for good. Each further one counts more."""
        sizes = abs(rewards)
        spread = np.sqrt(self._moments["variance"]) if self.is_fitted else 0.0
        if sizes.max() <= _WILD * spread:
            return rewards
        usual = usual_size(sizes.ravel(), spread)
        is_wild = sizes > _WILD * usual
        self._outliers += int(np.count_nonzero(is_wild))
        limit = usual * LIMIT ** min(self._outliers, 30)
        return np.where(is_wild, rewards.clip(-limit, limit), rewards)

    @property
    def is_fitted(self) -> bool:
        return bool(self._moments["count"])

    @property
    def scale(self) -> np.float64:
        return np.float64(np.sqrt(self._moments["variance"] + EPS))

    def set_scale(self, scale: float) -> None:
        """For loaded weights. Until it is fitted, the first rewards still decide alone."""
        self._moments["variance"] = max(scale**2 - EPS, 0)

    def state(self) -> State:
        outliers = {"outliers": self._outliers} if self._outliers else {}
        return {"carried": self._carried, **self._moments, **outliers}

    def load_state(self, state: State) -> None:
        self._carried, self._outliers = state["carried"], state.get("outliers", 0)
        self._moments = {name: state[name] for name in self._moments}


class ReplayRewardScaler(RewardScaler):
    """Divides replayed rewards by the standard deviation of their discounted sum so far.

    Args:
        num_envs: The environments whose steps it is shown.
        gamma: The discount factor.
        limit: The divisor is raised where that keeps all the sums so far within this size.
    """

    def __init__(self, num_envs: int, gamma: float, limit: float) -> None:
        super().__init__(num_envs)
        self._gamma, self._limit = gamma, limit
        #: Sums that go on past a time limit, as values do, and the largest size that one has had.
        self._unbroken, self._largest = np.zeros(num_envs), 0.0

    def watch(self, steps: Steps) -> Steps:
        """For an `OnSteps`. It fits the scale to the `steps`, and leaves them as they are."""
        # Row by row, so that rounding does not depend on where a run was stopped.
        for row, env in enumerate(steps.env.tolist()):
            is_own = np.arange(len(self._unbroken))[None] == env
            decay = 0 if steps.last[row] or steps.terminal[row] else self._gamma
            counted = self._fit(is_own * steps.reward[row], np.where(is_own, decay, 1), is_own)
            total = self._unbroken[env] + counted[0, env]
            self._largest = max(self._largest, float(abs(total)))
            self._unbroken[env] = 0 if steps.terminal[row] else self._gamma * total
        return steps

    def prepare(self, batch: Mapping[str, Array]) -> dict[str, Array]:
        """A preparer, which scales the rewards of a `batch`."""
        return {"reward": batch["reward"] / np.float32(self.scale)}

    @property
    def scale(self) -> np.float64:
        """What rewards are divided by now."""
        return max(super().scale, np.float64(self._largest / self._limit))

    def state(self) -> State:
        return super().state() | {"unbroken": self._unbroken.copy(), "largest": self._largest}

    def load_state(self, state: State) -> None:
        super().load_state(state)
        self._unbroken, self._largest = state["unbroken"].copy(), state["largest"]
