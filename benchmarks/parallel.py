"""What more cores gain: for a sweep on Ray, and for stepping Atari games or a slow simulator."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import gymnasium as gym

from twinrl.algorithms.dqn import DQN
from twinrl.algorithms.ppo import PPO

SEEDS = 8
ATARI = {"one core": {"threads": 1}, "all cores": {}, "--vector-atari": {"vector_atari": True}}


def seconds(*commands):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "runs.toml").write_text(
            f'algorithms = ["dqn"]\nenvs = ["CartPole-v1"]\nseeds = {SEEDS}'
        )
        started = time.perf_counter()
        for command in commands:
            program = [sys.executable, "-m", "twinrl", *command.split()]
            subprocess.run(program, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - started


def sweep():
    in_turn = seconds(*(f"dqn --env CartPole-v1 --seed {seed}" for seed in range(SEEDS)))
    swept = seconds("sweep runs.toml")
    print(f"{SEEDS} runs: {in_turn:.1f} s in turn, {swept:.1f} s swept: {in_turn / swept:.2f}x")


def rate(agent, steps=8000):
    started = time.perf_counter()
    agent.train(agent.step + steps, quiet=True)
    return steps / (time.perf_counter() - started)


class Slow(gym.Wrapper):
    """Spends 5 ms of processor time on each step."""

    def step(self, action):
        until = time.process_time() + 0.005
        while time.process_time() < until:
            pass
        return self.env.step(action)


def workers():
    settings = {"wrapper": Slow, "evaluate_interval": 0}
    for algorithm, count in ((PPO, 16), (DQN, 2)):
        agents = [algorithm("CartPole-v1", num_envs=count, workers=n, **settings) for n in (0, 2)]
        rounds = [[rate(agent, 2048) for agent in agents] for _ in range(4)][1:]
        alone, shared = map(median, zip(*rounds, strict=True))
        print(
            f"{algorithm.name}, {count} environments of 5 ms: {alone:.0f} steps/s, and "
            f"{shared:.0f} with --workers 2: {shared / alone:.2f}x"
        )


def atari():
    playing = {"num_envs": 16, "epsilon_schedule": "constant", "evaluate_interval": 0}
    agents = [DQN("PongNoFrameskip-v4", **playing, **settings) for settings in ATARI.values()]
    rounds = [[rate(agent) for agent in agents] for _ in range(4)][1:]
    for name, rates in zip(ATARI, zip(*rounds, strict=True), strict=True):
        print(f"random play in 16 games of Pong, {name}: {median(rates):.0f} steps/s")


WORK = {"sweep": sweep, "atari": atari, "workers": workers}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=WORK)
    WORK[parser.parse_args().work]()
