"""A task whose rewards depend on something that only a simulator knows.

twinrl ppo --env examples.wind:Wind --critic-only wind
twinrl ppo --env examples.wind:Wind --wrapper examples.wind:without_wind
"""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Wind(gym.Env[Any, Any]):
    """A boat is rowed to its mooring. The wind of each trip adds to its costs, or lowers them.

    No rowing changes that part, so a critic that knows the wind can take it out of the advantages.
    The best policy has no use for it. The statistic `distance` shows how well it rows.
    """

    observation_space = spaces.Dict(place=spaces.Box(-10, 10, (2,)), wind=spaces.Box(-10, 10, (1,)))
    action_space = spaces.Box(-1, 1, (2,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.time, self.distances = 0, 0.0
        self.place, self.wind = self.np_random.uniform(-1, 1, 2), self.np_random.uniform(-10, 10, 1)
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.time, self.place = self.time + 1, self.place + 0.1 * action
        distance = float(np.linalg.norm(self.place))
        self.distances += distance
        info = {"statistics": {"distance": self.distances / self.time}}
        return self._observe(), self.wind.item() - distance, False, self.time == 30, info

    def _observe(self) -> Any:
        return {"place": self.place.astype(np.float32), "wind": self.wind.astype(np.float32)}


def without_wind(env: gym.Env[Any, Any]) -> gym.Env[Any, Any]:
    """The task as the finished agent meets it."""
    return gym.wrappers.FilterObservation(env, ["place"])
