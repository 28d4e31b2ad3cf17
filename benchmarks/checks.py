"""What checking an environment's outputs costs, as a share of a step of training."""

import time
from contextlib import ExitStack
from statistics import median
from unittest.mock import patch

import gymnasium as gym
import numpy as np

from twinrl.algorithms.dqn import DQN
from twinrl.algorithms.ppo import PPO
from twinrl.common.core import observation_parts, observations
from twinrl.common.envs.simulators import local, simulator
from twinrl.common.envs.vectors import vector

ROUNDS = 40
#: The last of each is the steps in a round of timing: a whole number of updates.
WORK = {
    "dqn, CartPole": (DQN, lambda: "CartPole-v1", {"update_start": 0}, 1000),
    "ppo, 16 CartPoles": (PPO, lambda: "CartPole-v1", {}, 2048),
    "ppo, 16 Taxis": (PPO, lambda: "Taxi-v4", {}, 2048),
    "ppo, 256 vector CartPoles": (PPO, lambda: gym.make_vec("CartPole-v1", 256), {}, 8192),
}


def unchecked_step(self, action):
    obs, reward, terminated, truncated, info = self._step(action)
    frame, mask = self._encode(obs), self._mask(obs, info, self._get_mask)
    return frame, mask, info, reward, terminated, terminated or truncated, reward


def without_checks():
    stack = ExitStack()
    for module in (local, vector, observations):
        stack.enter_context(patch.object(module, "require_finite", lambda batch, _: batch))
    stack.enter_context(
        patch.object(observation_parts.Part, "read", lambda _, x, rows: np.array(x))
    )
    stack.enter_context(patch.object(simulator.Simulator, "step", unchecked_step))
    stack.enter_context(patch.object(vector, "read_rewards", lambda x, _: x))
    stack.enter_context(patch.object(vector, "read_ends", lambda _, x, shape: x.copy()))
    return stack


def seconds(agent, steps):
    started = time.perf_counter()
    agent.train(agent.step + steps, quiet=True)
    return time.perf_counter() - started


for name, (algorithm, make_env, settings, steps) in WORK.items():
    # Twins take the same steps, so each pair of rounds is the same work.
    checked, unchecked = (algorithm(make_env(), evaluate_interval=0, **settings) for _ in range(2))
    shares = []
    for _ in range(ROUNDS):
        whole = seconds(checked, steps)
        with without_checks():
            shares.append(1 - seconds(unchecked, steps) / whole)
    print(f"{name}: {median(shares):.1%} of {whole / steps * 1e6:.0f} µs")
