"""Stable-Baselines3 or SBX, with RL Baselines3 Zoo's settings, until a task is solved."""

import argparse
import importlib
import json
import os
from pathlib import Path

os.environ["JAX_PLATFORMS"] = "cpu"

from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecNormalize, sync_envs_normalization

EPISODES = 10
SETTINGS = {
    "CartPole-v1": {
        "n_timesteps": 100_000,
        "n_envs": 8,
        "n_steps": 32,
        "batch_size": 256,
        "n_epochs": 20,
        "gamma": 0.98,
        "gae_lambda": 0.8,
        "learning_rate": LinearSchedule(1e-3, 0, 1),
        "clip_range": LinearSchedule(0.2, 0, 1),
    },
    "Acrobot-v1": {
        "n_timesteps": 1_000_000,
        "n_envs": 16,
        "normalize": True,
        "n_steps": 256,
        "n_epochs": 4,
        "gae_lambda": 0.94,
    },
    "Pendulum-v1": {"n_timesteps": 20_000, "learning_rate": 1e-3},
    "LunarLander-v3": {
        "n_timesteps": 1_000_000,
        "n_envs": 16,
        "n_steps": 1024,
        "n_epochs": 4,
        "gamma": 0.999,
        "gae_lambda": 0.98,
        "ent_coef": 0.01,
    },
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("library", choices=["stable_baselines3", "sbx"])
parser.add_argument("algorithm")
parser.add_argument("--env", choices=SETTINGS)
parser.add_argument("--seed", type=int)
parser.add_argument("--logdir", type=Path)
parser.add_argument("--stop-at-return", type=float)
parser.add_argument("--evaluate-interval", type=int)
args = parser.parse_args()

settings = dict(SETTINGS[args.env])
final_step = settings.pop("n_timesteps")
env = make_vec_env(args.env, settings.pop("n_envs", 1), args.seed)
# Side by side, which is its fastest way to play them.
eval_env = make_vec_env(args.env, EPISODES, args.seed + 1000)
if is_normalized := settings.pop("normalize", False):
    env, eval_env = VecNormalize(env), VecNormalize(eval_env, training=False, norm_reward=False)
algorithm = getattr(importlib.import_module(args.library), args.algorithm.upper())
model = algorithm("MlpPolicy", env, seed=args.seed, device="cpu", **settings)


def goes_on(*_):
    if model.num_timesteps % args.evaluate_interval >= env.num_envs:
        return True
    if is_normalized:
        sync_envs_normalization(env, eval_env)
    score, _ = evaluate_policy(model, eval_env, EPISODES)
    with open(args.logdir / "metrics.jsonl", "a") as file:
        print(json.dumps({"step": model.num_timesteps, "eval_return": float(score)}), file=file)
    # SBX stops only for Python's own False.
    return bool(score < args.stop_at_return)


model.learn(final_step, callback=goes_on)
