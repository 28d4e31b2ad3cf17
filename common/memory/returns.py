"""From a rollout's rewards to what is learnt from them."""

import numpy as np

from twinrl.backends.state import State
from twinrl.backends.tensor import Array
from twinrl.common.core.moments import EPS, LIMIT, merge_moments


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

    def __call__(self, rewards: Array, decays: Array, real: Array | None = None) -> Array:
        """All are (time, environments). A decay is gamma, or 0 where an episode ends.

        What is not `real` is padding, with a reward of 0 and a decay of 1.
        """
        sums = np.empty(rewards.shape)
        for t in range(len(rewards)):
            sums[t] = self._carried + rewards[t]
            self._carried = sums[t] * decays[t]
        self._moments = merge_moments(
            self._moments, sums.reshape(-1) if real is None else sums[real]
        )
        scaled: Array = rewards / self.scale
        return scaled.clip(-LIMIT, LIMIT)

    @property
    def is_fitted(self) -> bool:
        return bool(self._moments["count"])

    @property
    def scale(self) -> np.float64:
        return np.float64(np.sqrt(self._moments["variance"] + EPS))

    def state(self) -> State:
        return {"carried": self._carried, **self._moments}

    def load_state(self, state: State) -> None:
        self._carried = state["carried"]
        self._moments = {name: state[name] for name in self._moments}
