"""An environment whose outputs all follow from its observation, so that any row can be checked."""

from typing import NamedTuple

import gymnasium as gym
import numpy as np


class Moment(NamedTuple):
    reward: float
    terminated: bool
    is_last: bool
    mask: np.ndarray
    info: dict


def script(key, t):
    """What step `t` of the episode `key` returns. Step 0 is the reset."""
    rng = np.random.default_rng([key, t])
    is_last = t == 1 + key % 5
    mask = rng.permutation([True, False, rng.random() < 0.5])
    info = {"cost": rng.random(), "word": f"step {t}", "_own": t, "place": rng.random(2)}
    if is_last:
        info |= {"is_success": key % 3 == 0, "statistics": {"t": t}}
    return Moment(rng.integers(-8, 8) / 4, is_last and key % 2 == 0, is_last, mask, info)


class Scripted(gym.Env):
    """It shows a random key and the step."""

    observation_space = gym.spaces.Box(0, 1000, (2,))
    action_space = gym.spaces.Discrete(3)

    def __init__(self, masks="method"):
        self.masks = masks
        if masks == "method":
            self.action_masks = lambda: script(self.key, self.t).mask

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.key, self.t = int(self.np_random.integers(1000)), 0
        return self.show()

    def step(self, action):
        assert script(self.key, self.t).mask[action], "illegal action"
        self.t += 1
        now, (obs, info) = script(self.key, self.t), self.show()
        return obs, now.reward, now.terminated, now.is_last and not now.terminated, info

    def show(self):
        now = script(self.key, self.t)
        mask = {"action_mask": now.mask} if self.masks == "info" else {}
        return np.float32([self.key, self.t]), now.info | mask


def doubled(masks):
    return gym.wrappers.TransformReward(Scripted(masks), lambda reward: 2 * reward + 1)
