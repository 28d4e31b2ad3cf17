"""Goal environments whose relabelled rewards can be worked out by hand."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Line(gym.Env):
    """The position is `100 * episode + t` whatever is done, and the goal is never reached.

    A step pays 1 at its goal and -1 elsewhere, less the `toll` in its info.
    """

    def __init__(self, lengths=(5, 1, 3), falls=(), toll=0.0, continuous=False):
        self.lengths, self.falls, self.toll = lengths, falls, toll
        box = spaces.Box(-np.inf, np.inf, (1,))
        parts = ("achieved_goal", "desired_goal", "observation")
        self.observation_space = spaces.Dict(dict.fromkeys(parts, box))
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)
        self.episode = -1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode, self.t = self.episode + 1, 0
        return self.observe(), {}

    def step(self, action):
        self.t += 1
        obs, info = self.observe(), {"toll": self.toll * self.t, "words": "left out"}
        last = self.t == self.lengths[self.episode % len(self.lengths)]
        fell = last and self.episode in self.falls
        reward = self.compute_reward(obs["achieved_goal"], obs["desired_goal"], info)
        return obs, reward, fell, last and not fell, info

    def observe(self):
        place = np.float32([100 * self.episode + self.t])
        return {"achieved_goal": place, "desired_goal": np.float32([-7]), "observation": place}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (1.0 if achieved_goal[0] == desired_goal[0] else -1.0) - info["toll"]

    def state_dict(self):
        return {"episode": self.episode}

    def load_state_dict(self, state):
        self.episode = state["episode"]


class EndingLine(Line):
    def compute_terminated(self, achieved_goal, desired_goal, info):
        return bool(np.linalg.norm(achieved_goal - desired_goal) < 0.5)
