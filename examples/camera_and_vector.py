"""Fetch the named ball, with a PyTorch encoder for a camera and a vector, trained on nnabla."""

import argparse
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from torch import nn

import twinrl
from twinrl.algorithms.ppo import PPO

CELLS, PIXELS = 3, 6
MOVES = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])


class Fetch(gym.Env[Any, Any]):
    """The camera shows a red ball, a green one and the blue robot. The vector names one ball.

    Reaching it pays 1, and reaching the other costs 1. With either input alone, that averages 0.
    """

    observation_space = spaces.Dict(
        camera=spaces.Box(0, 255, (CELLS * PIXELS, CELLS * PIXELS, 3), np.uint8),
        wanted=spaces.Box(0, 1, (2,)),
    )
    action_space = spaces.Discrete(len(MOVES))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        cells = self.np_random.choice(CELLS**2, size=3, replace=False)
        #: The red ball, the green ball and the robot.
        self.places = np.stack(np.divmod(cells, CELLS), axis=1)
        self.wanted, self.steps = self.np_random.integers(2), 0
        return self.observe(), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.places[2] = (self.places[2] + MOVES[action]).clip(0, CELLS - 1)
        self.steps += 1
        reached = (self.places[:2] == self.places[2]).all(axis=1)
        reward = float(reached[self.wanted]) - float(reached[1 - self.wanted])
        return self.observe(), reward, reached.any(), self.steps == 20, {}

    def observe(self) -> dict[str, Any]:
        grid = np.zeros((CELLS, CELLS, 3), np.uint8)
        grid[self.places[:, 0], self.places[:, 1], range(3)] = 255
        camera = grid.repeat(PIXELS, axis=0).repeat(PIXELS, axis=1)
        return {"camera": camera, "wanted": np.eye(2, dtype=np.float32)[self.wanted]}


class Encoder(nn.Module):
    """It is given the camera as (batch, 3, height, width), from 0 to 1."""

    def __init__(self) -> None:
        super().__init__()
        self.look = nn.Sequential(nn.Conv2d(3, 16, 3, stride=3), nn.ReLU(), nn.MaxPool2d(2))
        self.attend = nn.Linear(2, 16)
        self.compare = nn.Conv2d(16, 16, 3, padding=1)
        self.decide = nn.Linear(16 * CELLS**2, 128)

    def forward(self, obs: dict[str, torch.Tensor]) -> torch.Tensor:
        x = self.look(obs["camera"]) * (1 + self.attend(obs["wanted"]).view(-1, 16, 1, 1))
        x = x + torch.relu(self.compare(x))
        return torch.relu(self.decide(x.flatten(1)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300_000)
    parser.add_argument("--backend", default="nnabla")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--logdir")
    args = parser.parse_args()

    torch.manual_seed(args.seed)
    network = twinrl.from_torch(Encoder())
    with PPO(Fetch, network=network, backend=args.backend, seed=args.seed, threads=1) as agent:
        agent.train(args.steps, logdir=args.logdir)
        print(f"mean return: {agent.evaluate(200).mean_return:.2f}")
