"""Two players take 1, 2 or 3 sticks by turns. Whoever takes the last one wins."""

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv


class Nim(AECEnv):
    def __init__(self, sticks=10, render_mode=None):
        self.sticks, self.render_mode = sticks, render_mode
        self.metadata = {"render_modes": ["ansi"]}
        self.possible_agents = ["anna", "ben"]
        self.seen = spaces.Dict(left=spaces.Discrete(sticks + 1), action_mask=spaces.MultiBinary(3))
        self.moves = spaces.Discrete(3, start=1)

    def observation_space(self, agent):
        return self.seen

    def action_space(self, agent):
        return self.moves

    def reset(self, seed=None, options=None):
        self.left, self.agents, self.agent_selection = self.sticks, ["anna", "ben"], "anna"
        self.rewards = {"anna": 0, "ben": 0}
        self._cumulative_rewards = {"anna": 0, "ben": 0}
        self.terminations = {"anna": False, "ben": False}
        self.truncations = {"anna": False, "ben": False}
        self.infos = {"anna": {}, "ben": {}}

    def observe(self, agent):
        return {"left": self.left, "action_mask": np.int8(np.array([1, 2, 3]) <= self.left)}

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            return self._was_dead_step(action)
        self.agent_selection = other = "ben" if mover == "anna" else "anna"
        self.left -= action
        if self.left == 0:
            self.rewards = {mover: 1, other: -1}
            self.terminations = {mover: True, other: True}
            self._accumulate_rewards()

    def render(self):
        return "| " * self.left

    def close(self):
        pass
