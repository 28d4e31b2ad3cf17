import itertools
import math

import gymnasium as gym
from stopwatch import ON_ATARI, WORK, Stopwatch

from twinrl.algorithms import find

# Stable-Baselines3's defaults, where they are not those of twinrl's presets.
PPO = {
    "lr": 3e-4,
    "gamma": 0.99,
    "clip_ratio": 0.2,
    "entropy_weight": 0,
    "normalize_obs": False,
    "normalize_rewards": False,
}


def sac():
    shared = {name: getattr(WORK, name) for name in ("batch_size", "update_start")}
    return shared | {"preset": "mujoco", "hidden": tuple(WORK.hidden)}


def ppo():
    shared = {name: getattr(WORK, name) for name in ("num_envs", "batch_size", "epochs")}
    return PPO | shared | {"rollout_steps": WORK.update_interval}


def dqn():
    shared = ("batch_size", "buffer_size", "update_start", "update_interval", "optimizer", "lr")
    plain = {"normalize_obs": False, "munchausen": False, "bound_values": False, "gamma": 0.99}
    plain |= {"epsilon_streak": 1} | ({} if ON_ATARI else {"hidden": (64, 64)})
    return {name: getattr(WORK, name) for name in (*shared, "target_update_interval")} | {
        **plain,
        "optimizer_eps": WORK.eps,
        "epsilon": WORK.epsilon,
        "epsilon_schedule": "constant",
        "n_step": 1,
        "huber_delta": 1,
        "clip_norm": 10,
        "clip_mode": "global",
    }


settings = {"dqn": dqn, "ppo": ppo, "sac": sac}[WORK.algorithm]()
settings |= {"final_step": 10**9, "final_lr_scale": 1, "evaluate_interval": 0}
env = WORK.env
if getattr(WORK, "vector", False):
    env = gym.make_vec(env, WORK.num_envs, vectorization_mode="vector_entry_point")
way = ("backend", "precision", "compile", "threads", "gpu")
settings |= {name: getattr(WORK, name) for name in way if hasattr(WORK, name)}
agent = find(WORK.algorithm)(env, **settings)
label = f"twinrl {agent.backend.name} {agent.backend.precision}"
tick = Stopwatch(f"{label} compiled" if "compile" in settings else label)
stride = WORK.update_interval * math.ceil((40 if ON_ATARI else 200) / WORK.update_interval)
for step in itertools.count(WORK.warm_up, stride):
    agent.train(step, quiet=True)
    tick(step)
