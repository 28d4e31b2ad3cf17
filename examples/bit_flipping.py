"""Bit flipping, which pays only at the goal: a task for `--hindsight`. See docs/goals.md."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class BitFlipping(gym.Env[Any, Any]):
    """Flip one bit a step until all match the goal (Andrychowicz et al., 2017)."""

    def __init__(self, bits: int = 15) -> None:
        self.bits = bits
        row = spaces.MultiBinary(bits)
        self.observation_space = spaces.Dict({"achieved_goal": row, "desired_goal": row})
        self.action_space = spaces.Discrete(bits)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.state, self.goal = self.np_random.integers(2, size=(2, self.bits), dtype=np.int8)
        self.steps = 0
        return self.observe(), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.state[action] ^= 1
        self.steps += 1
        solved = self.compute_terminated(self.state, self.goal, {})
        reward = self.compute_reward(self.state, self.goal, {})
        return self.observe(), reward, solved, self.steps >= self.bits, {"is_success": solved}

    def observe(self) -> dict[str, Any]:
        return {"achieved_goal": self.state.copy(), "desired_goal": self.goal.copy()}

    # These two take one goal, or a batch of goals.

    def compute_terminated(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        return (achieved_goal == desired_goal).all(axis=-1)

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        return self.compute_terminated(achieved_goal, desired_goal, info) - 1.0
