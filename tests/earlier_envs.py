"""Tiny environments with images, for runs that an earlier release stored. They must stay as is."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Picture(gym.Env):
    observation_space = spaces.Box(0, 255, (5, 5, 3), np.uint8)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        return (
            self.np_random.integers(256, size=(5, 5, 3), dtype=np.uint8),
            action,
            False,
            False,
            {},
        )


def in_a_dict():
    space = spaces.Dict(camera=Picture.observation_space, mode=spaces.Discrete(2))
    return gym.wrappers.TransformObservation(Picture(), lambda x: {"camera": x, "mode": 1}, space)


def in_a_stack():
    return gym.wrappers.FrameStackObservation(Picture(), 2)


for name, make in {"plain": Picture, "dict": in_a_dict, "stack": in_a_stack}.items():
    gym.register(f"{name}-v0", make, max_episode_steps=7)
