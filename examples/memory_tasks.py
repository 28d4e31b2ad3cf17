"""Two tasks that cannot be solved without memory.

twinrl ppo --env examples.memory_tasks:cartpole_without_velocities --recurrent lstm
twinrl ppo --env examples.memory_tasks:Cue --recurrent lstm
"""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation

#: Where CartPole's observation has the cart's position and the pole's angle.
POSITIONS = [0, 2]


def cartpole_without_velocities(render_mode: str | None = None) -> gym.Env[Any, Any]:
    env = gym.make("CartPole-v1", render_mode=render_mode)
    whole = env.observation_space
    assert isinstance(whole, spaces.Box)
    shown = spaces.Box(whole.low[POSITIONS], whole.high[POSITIONS])
    return TransformObservation(env, lambda obs: obs[POSITIONS], shown)


class Cue(gym.Env[Any, Any]):
    """The first observation shows one of two cues. `delay` steps later, the action must name it.

    That pays 1 if it is right and 0 if not, so guessing scores 0.5. No other action matters.
    """

    #: The cue as -1 or 1 while it is shown, and a 1 when it is time to choose.
    observation_space = spaces.Box(-1, 1, (2,))
    action_space = spaces.Discrete(2)

    def __init__(self, delay: int = 10) -> None:
        self.delay = delay

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.time, self.cue = 0, int(self.np_random.integers(2))
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        is_choice = self.time == self.delay
        self.time += 1
        return self._observe(), float(is_choice and action == self.cue), is_choice, False, {}

    def _observe(self) -> Any:
        cue = 2 * self.cue - 1 if self.time == 0 else 0
        return np.array([cue, self.time == self.delay], np.float32)
