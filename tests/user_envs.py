"""Environments that do what users' environments do, rightly or wrongly."""

import random

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from recorded import with_its_needs

from twinrl.algorithms import find

_QUICK = {
    "hidden": (16,),
    "batch_size": 16,
    "buffer_size": 500,
    "update_start": 20,
    "rollout_steps": 32,
    "epochs": 2,
    "learn_iterations": 2,
    "burn_in": 2,
    "evaluate_interval": 0,
    "evaluate_episodes": 2,
    "threads": 1,
}


def quick(name, env, **settings):
    """An agent that learns at once and cheaply."""
    algorithm = find(name)
    own = {k: x for k, x in _QUICK.items() if k in algorithm.config_type.__dataclass_fields__}
    if "burn_in" in own:
        own |= {"sequence_length": 2, "n_step": 1}
    return algorithm(**with_its_needs(name, own | settings | {"env": env}))


def trained(name, env, steps, logdir=None, **settings):
    agent = quick(name, env, **settings)
    agent.train(steps, logdir=logdir, quiet=True)
    return agent


class Coin(gym.Env):
    """Tosses a coin for each of five steps, shows it, and pays 1 for naming it."""

    observation_space = spaces.Box(0, 1, (2,))
    action_space = spaces.Discrete(2)
    length = 5

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.side = 0, self.toss()
        return self.show(), self.info()

    def step(self, action):
        reward = self.pay(action)
        self.t, self.side = self.t + 1, self.toss()
        return self.show(), reward, False, self.t == self.length, self.info()

    def toss(self):
        return int(self.np_random.integers(2))

    def pay(self, action):
        return float(action == self.side)

    def show(self):
        return np.eye(2, dtype=np.float32)[self.side]

    def info(self):
        return {}


class Counted(Coin):
    """Keeps a list of its open copies. If `alone`, there can be only one."""

    open_copies = []  # noqa: RUF012

    def __init__(self, alone=False, fails_at=None):
        if alone and self.open_copies:
            raise RuntimeError("the licence is in use")
        self.fails_at = fails_at
        self.open_copies.append(self)

    def pay(self, action):
        assert self in self.open_copies, "stepped after close"
        if self.t == self.fails_at:
            raise ConnectionError("the simulator has gone")
        return super().pay(action)

    def close(self):
        self.open_copies.remove(self)


class Camera(Coin):
    """Shows the coin as a colour picture."""

    observation_space = spaces.Box(0, 255, (40, 40, 3), np.uint8)

    def show(self):
        picture = np.zeros((40, 40, 3), np.uint8)
        picture[:20, :, self.side] = 200
        picture[30, 30] = self.np_random.integers(256, size=3)
        return picture


class CameraAndSwitch(Camera):
    """While the switch is on, the other side pays."""

    observation_space = spaces.Dict(camera=Camera.observation_space, switch=spaces.Discrete(2))

    def __init__(self, continuous=False):
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else Coin.action_space

    def show(self):
        self.switch = self.toss()
        return {"camera": super().show(), "switch": self.switch}

    def pay(self, action):
        return float((np.sum(action) > 0) == (self.side != self.switch))


class Hardening(Coin):
    """A curriculum: episodes grow longer. It does not say so to twinrl."""

    episodes = 0

    def reset(self, **arguments):
        self.episodes += 1
        self.length = 5 + self.episodes // 4
        return super().reset(**arguments)


class Curriculum(Hardening):
    def state_dict(self):
        return {"episodes": self.episodes}

    def load_state_dict(self, state):
        self.episodes = state["episodes"]


class RisingPay(gym.Wrapper):
    """Its state changes within episodes, and has keys and tuples that JSON lacks."""

    def __init__(self, env):
        super().__init__(env)
        self.counts = {(0, "heads"): np.int64(0), (1, "tails"): np.int64(0)}

    def step(self, action):
        obs, reward, *rest = self.env.step(action)
        self.counts[action, ("heads", "tails")[action]] += 1
        return obs, reward + sum(self.counts.values()) / 100, *rest

    def state_dict(self):
        return self.counts

    def load_state_dict(self, state):
        self.counts = state


class Climb(gym.Env):
    """Shows 0, 5 ... 95. Action 0 pays in the first half, and action 1 in the second."""

    observation_space = spaces.Box(0, 100, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return np.float32([0]), {}

    def step(self, action):
        reward, self.t = float(action == (self.t >= 10)), self.t + 1
        return np.float32([5 * self.t]), reward, self.t == 20, False, {}


def normalized_climb():
    return gym.wrappers.NormalizeObservation(Climb())


class Careless(Coin):
    """Takes its chance from somewhere that the seed does not reach."""

    def __init__(self, source):
        self.source, self.action_space = source, spaces.Discrete(2)
        if source == "own":
            self.rng = np.random.default_rng()

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=None if self.source == "unseeded" else seed)

    def toss(self):
        if self.source == "own":
            return int(self.rng.integers(2))
        if self.source == "space":
            return self.action_space.sample()
        draws = {"numpy": lambda: np.random.randint(2), "python": lambda: random.randint(0, 1)}
        return draws.get(self.source, super().toss)()


class Faulty(Coin):
    """At its `at`th step in all, `fault` changes what it returns."""

    def __init__(self, fault, at, space=Coin.observation_space):
        self.fault, self.at, self.steps = fault, at, 0
        self.observation_space = space
        space.seed(0)
        self.shown = space.sample()

    def show(self):
        return self.shown

    def step(self, action):
        self.steps += 1
        result = super().step(action)
        return self.fault(*result) if self.steps == self.at else result


class Paying(Coin):
    pay_scale = 1.0

    def pay(self, action):
        return self.pay_scale

    def state_dict(self):
        return {}

    def load_state_dict(self, state):
        pass


class Priced(Coin):
    def __init__(self, prices, goal, history=()):
        assert goal == (1, 2)
        assert not history, "another copy's list"
        self.prices, self.history = prices, history

    def pay(self, action):
        self.history += type(self.history)([action])
        return self.prices.get(action, -100.0)


gym.register("CoinToss-v0", Coin)
gym.register("CountedCoin-v0", Counted)
gym.register("Priced-v0", Priced)
gym.register("NormalizedClimb-v0", normalized_climb)


def two_steps(env):
    return gym.wrappers.TimeLimit(env, 2)
