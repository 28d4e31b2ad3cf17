"""The discounted returns that the latest episodes have had."""

from collections import deque
from itertools import accumulate
from statistics import fmean

import numpy as np

from twinrl.backends.state import State
from twinrl.backends.tensor import Array
from twinrl.common.core.steps import Steps

#: How many episodes are kept. A longer one counts as several of `_LONGEST` steps.
_EPISODES, _LONGEST = 100, 1000
#: A return counts once this many of those episodes have reached it, so that one outlier does not.
_WITNESSES = 3


class RecentReturns:
    def __init__(self, num_envs: int, gamma: float, clip_rewards: bool) -> None:
        self._gamma, self._clip_rewards = gamma, clip_rewards
        self._rewards: list[list[float]] = [[] for _ in range(num_envs)]
        #: For each episode, the return from each of its steps on.
        self._episodes: deque[Array] = deque(maxlen=_EPISODES)

    def __len__(self) -> int:
        return len(self._episodes)

    def add(self, steps: Steps) -> list[Array]:
        """Return the returns of the episodes that these steps end."""
        rewards = steps.reward.clip(-1, 1) if self._clip_rewards else steps.reward
        ended = []
        for row, env in enumerate(steps.env.tolist()):
            own = self._rewards[env]
            own.append(rewards.item(row))
            if steps.last[row] or steps.terminal[row] or len(own) == _LONGEST:
                ended.append(self._returns(own, steps.terminal[row]))
                own.clear()
        self._episodes.extend(ended)
        return ended

    def _returns(self, rewards: list[float], is_terminal: bool) -> Array:
        """Targets bootstrap past a time limit, as if such rewards went on for ever."""
        gamma = self._gamma
        later = 0 if is_terminal or gamma == 1 else fmean(rewards) / (1 - gamma)
        returns = accumulate(reversed(rewards), lambda g, reward: reward + gamma * g, initial=later)
        return np.array(list(returns)[1:])

    def extremes(self) -> tuple[float, float]:
        """The lowest and the highest return that several episodes have had."""
        if len(self) < _WITNESSES:
            return np.inf, -np.inf
        lows, highs = (sorted(map(f, self._episodes)) for f in (np.min, np.max))
        return float(lows[_WITNESSES - 1]), float(highs[-_WITNESSES])

    def all(self) -> Array:
        return np.concatenate(self._episodes)

    def state(self) -> State:
        return {"rewards": [np.array(x) for x in self._rewards], "episodes": list(self._episodes)}

    def load_state(self, state: State) -> None:
        self._rewards = [x.tolist() for x in state["rewards"]]
        self._episodes = deque(state["episodes"], _EPISODES)
