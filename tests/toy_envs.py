"""Small environments whose right answers can be worked out by hand."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Counter(gym.Env):
    """Shows 100 * episode + t. Episodes have scripted lengths, rewards and endings."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, lengths=(3,), rewards=(1,), ending="truncated", bad_obs_at=None, info=()):
        self.lengths, self.rewards, self.ending = lengths, rewards, ending
        self.bad_obs_at, self.info = bad_obs_at, dict(info)
        self.episode = -1
        self.obs = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode, self.t = self.episode + 1, 0
        return self.observe(), {}

    def step(self, action):
        reward = float(self.rewards[self.t % len(self.rewards)])
        self.t += 1
        over = self.t == self.lengths[self.episode % len(self.lengths)]
        terminated, truncated = self.ending != "truncated", self.ending != "terminated"
        return self.observe(), reward, over and terminated, over and truncated, self.info

    def observe(self):
        # The same array every time, as some environments do.
        self.obs[0] = np.nan if self.t == self.bad_obs_at else 100 * self.episode + self.t
        return self.obs


class Chain(gym.Env):
    """Two steps. Action 1 pays 1 in each; action 0 pays nothing."""

    observation_space = spaces.Discrete(3)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return 0, {}

    def step(self, action):
        self.t += 1
        return self.t, float(action), self.t == 2, False, {}


def image(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


SPACES = {
    "discrete": spaces.Discrete(3, start=-1),
    "multi-discrete": spaces.MultiDiscrete([[2, 3], [4, 2]]),
    "multi-binary": spaces.MultiBinary([2, 2]),
    "scalar": spaces.Box(-1, 1, ()),
    "float64 matrix": spaces.Box(-1, 1, (5, 5), np.float64),
    "integers": spaces.Box(-3, 3, (4,), np.int64),
    "bytes": image(16),
    "grey": image(40, 40),
    "channels last": image(84, 84, 3),
    "channels first": image(3, 84, 84),
    "small image": image(10, 10, 4),
    "boolean image": spaces.Box(0, 1, (10, 10, 4), bool),
    "float image": spaces.Box(0, 1, (2, 8, 8)),
    "tiny image": image(2, 2, 3),
    "rank 4": image(2, 6, 6, 3),
    "tuple": spaces.Tuple([spaces.Discrete(3), spaces.Box(-1, 1, (2,))]),
    "dict": spaces.Dict(view=image(4, 4), inner=spaces.Dict(flag=spaces.MultiBinary(2))),
    "text": spaces.Text(5),
    "sequence": spaces.Tuple([spaces.Sequence(spaces.Discrete(2))]),
}


class Signal(gym.Env):
    """Shows one of two observations of a space, and pays for the action that names it (5 or 6)."""

    action_space = spaces.Discrete(2, start=5)

    def __init__(self, space="discrete"):
        self.observation_space = SPACES[space]
        self.observation_space.seed(0)
        samples = [self.observation_space.sample() for _ in range(10)]
        self.signals = [samples[0], next(x for x in samples if repr(x) != repr(samples[0]))]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = int(self.np_random.integers(2))
        return self.signals[self.shown], {}

    def step(self, action):
        assert action in self.action_space
        return self.signals[self.shown], float(action == 5 + self.shown), True, False, {}


class Masked(gym.Env):
    """Action 0 pays 1 in the first step, and is illegal in the second. The end has no moves."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(3)
    masks = ([1, 1, 1], [0, 1, 1], [0, 0, 0])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe()

    def step(self, action):
        assert self.masks[self.t][action], "illegal action"
        self.t += 1
        obs, info = self.observe()
        return obs, float(action == 0), self.t == 2, False, info

    def observe(self):
        return np.ones(1, np.float32), {"action_mask": np.array(self.masks[self.t], np.int8)}


class Aim(gym.Env):
    """One step, which pays more the nearer the action is to (0.75, 0). Its bounds are lopsided."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))

    def __init__(self, high=30, seen=0):
        self.seen = seen
        self.action_space = spaces.Box(np.float32([0, -10]), np.float32([1, float(high)]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.float32([self.seen + self.np_random.uniform(-1, 1)]), {}

    def step(self, action):
        assert action in self.action_space
        miss = (action - [0.75, 0]) / [0.5, 20]
        return np.float32([self.seen]), -float(miss @ miss), True, False, {}


class Painter(gym.Env):
    """Shows random pictures for five steps, and pays the size of each action."""

    observation_space = image(1, 6, 6)

    def __init__(self, continuous=False):
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.paint(), {}

    def step(self, action):
        self.t += 1
        return self.paint(), float(np.sum(action)), self.t == 5, False, {}

    def paint(self):
        return self.np_random.integers(256, size=(1, 6, 6), dtype=np.uint8)


class Foretelling(gym.Wrapper):
    """Gives any Box afterstates, though not true ones: action n rolls the observation by n."""

    def afterstates(self, observations):
        flat, actions = observations.reshape(len(observations), -1), range(self.action_space.n)
        boards = np.stack(
            [np.roll(flat, n, axis=1).reshape(observations.shape) for n in actions], 1
        )
        return boards, np.zeros(boards.shape[:2])


for toy in (Counter, Chain, Signal, Masked, Aim, Painter):
    gym.register(f"{toy.__name__}-v0", toy, disable_env_checker=True)


def row_means(layers, frames):
    """A tiny network for frames. A stored run names it, so it must stay as it is."""
    return layers.dense("rows", frames.mean(axis=3).reshape(frames.shape[0], -1), 4)


def one_layer(layers, obs):
    return layers.dense("own", obs, 5)
