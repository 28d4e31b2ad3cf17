"""Environments and small settings for recurrent policies."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from twinrl.algorithms import find

ACTIONS = {
    "discrete": spaces.Discrete(3),
    "continuous": spaces.Box(-1, 2, (2,)),
    "composite": spaces.Tuple([spaces.Discrete(3), spaces.Box(-1, 2, (1,))]),
}


class Errand(gym.Env):
    """Random sights for 2 to 7 steps, which end either way. One choice at a time is illegal."""

    def __init__(self, actions="discrete", camera=False):
        self.action_space, self.kind = ACTIONS[actions], actions
        self.observation_space = spaces.Box(-1, 1, (3,))
        if camera:
            picture = spaces.Box(0, 255, (1, 6, 6), np.uint8)
            self.observation_space = spaces.Dict(camera=picture, place=self.observation_space)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = int(self.np_random.integers(2, 8))
        return self.observe()

    def step(self, action):
        choice = action[0] if self.kind == "composite" else action
        assert self.kind == "continuous" or choice != self.illegal
        self.left -= 1
        ends = [not self.left and self.illegal == 0, not self.left and self.illegal != 0]
        obs, info = self.observe()
        return obs, float(np.sum(choice) * self.np_random.random()), *ends, info

    def observe(self):
        rng = self.np_random
        obs, self.illegal = rng.uniform(-1, 1, 3).astype(np.float32), int(rng.integers(3))
        if isinstance(self.observation_space, spaces.Dict):
            obs = {"camera": rng.integers(256, size=(1, 6, 6), dtype=np.uint8), "place": obs}
        mask = (np.arange(3) != self.illegal).astype(np.int8)
        masks = {"discrete": mask, "composite": (mask, None)}
        return obs, {"action_mask": masks[self.kind]} if self.kind in masks else {}


def errands(mode, kind=Errand, actions="discrete"):
    """Three, as a vector environment with that autoreset mode."""
    return gym.vector.SyncVectorEnv([lambda: kind(actions)] * 3, autoreset_mode=mode)


#: Neither sequences nor batches divide the rollout, in which each environment has 7 steps.
SMALL = {
    "recurrent": "lstm",
    "recurrent_size": 6,
    "sequence_length": 4,
    "hidden": (8, 8),
    "num_envs": 3,
    "rollout_steps": 21,
    "batch_size": 8,
    "epochs": 1,
    "lr": 5e-3,
    "lr_duration": 1000,
    "threads": 1,
    "evaluate_interval": 0,
}


def small(name, env=Errand, **settings):
    algorithm = find(name) if isinstance(name, str) else name
    unheeded = ["hidden"] if settings.get("network") else []
    unheeded += [] if settings.get("recurrent", True) else ["recurrent_size", "sequence_length"]
    return algorithm(env, **{k: x for k, x in SMALL.items() if k not in unheeded} | settings)


def trained(name, steps, env=Errand, logdir=None, **settings):
    agent = small(name, env, **settings)
    agent.train(steps, logdir=logdir, quiet=True)
    return agent
