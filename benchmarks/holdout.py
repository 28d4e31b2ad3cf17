"""How well the metrics of --holdout rank offline agents, on tasks whose simulator can tell.

Each dataset has 60 episodes. A hand-written rule plays them, and takes a random action with a
probability that differs from one episode to the next. The agents are compared at several stages.
"""

import gymnasium as gym
import numpy as np
from scipy.stats import spearmanr

from twinrl.algorithms import find

COLUMNS = ("observations", "actions", "rewards", "terminations", "truncations", "next_observations")
#: The probabilities of a random action, which the episodes take in turn.
MIXTURES = {"good": [0.1], "mostly random": [0.1, 1, 1, 1, 1]}
STAGES = (20, 100, 500, 3000)


def balance(obs):
    return int(obs[2] + 0.5 * obs[3] + 0.01 * obs[0] + 0.05 * obs[1] > 0)


def pump(obs):
    return 2 if obs[5] > 0 else 0


def swing_up(obs):
    cos, sin, speed = obs
    if cos > 0.8:
        return np.clip([-8 * np.arctan2(sin, cos) - 1.5 * speed], -2, 2)
    energy = speed**2 / 6 + 5 * (cos - 1)
    return np.clip([-3 * energy * speed if abs(speed) > 0.01 else 2], -2, 2)


TASKS = {
    "CartPole-v1": (balance, ["bc", "cql"]),
    "Acrobot-v1": (pump, ["bc", "cql"]),
    "Pendulum-v1": (swing_up, ["bc", "td3_bc", "iql"]),
}


def play(env_id, rule, mixture, episodes=60):
    env, rng, rows = gym.make(env_id), np.random.default_rng(0), []
    env.action_space.seed(0)
    for episode in range(episodes):
        (obs, _), ended = env.reset(seed=episode), False
        while not ended:
            is_random = rng.random() < mixture[episode % len(mixture)]
            action = env.action_space.sample() if is_random else rule(obs)
            next_obs, reward, terminated, truncated, _ = env.step(action)
            rows.append((obs, action, reward, terminated, truncated, next_obs))
            obs, ended = next_obs, terminated or truncated
    return dict(zip(COLUMNS, map(np.array, zip(*rows, strict=True)), strict=True))


def measurements(env_id, names, dataset):
    for name in names:
        agent = find(name)(env_id, dataset=dataset, holdout=0.1, evaluate_episodes=16)
        for stage in STAGES:
            agent.train(stage, quiet=True)
            yield [
                agent.trainer.latest[x]
                for x in ("eval_return", "holdout_agreement", "holdout_value")
            ]


def main():
    print("task, data, range of returns; then by agreement and by value: rank correlation, return")
    for env_id, (rule, names) in TASKS.items():
        for title, mixture in MIXTURES.items():
            returns, *metrics = np.transpose(
                [*measurements(env_id, names, play(env_id, rule, mixture))]
            )
            judged = [
                f"{spearmanr(x, returns)[0]:5.2f} {returns[x.argmax()]:6.0f}" for x in metrics
            ]
            print(f"{env_id:12} {title:14} {min(returns):6.0f} to {max(returns):5.0f} ", *judged)


if __name__ == "__main__":
    main()
