"""Restock a shop with PPO: an environment of your own, handed over as an instance."""

import argparse
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from twinrl.algorithms.ppo import PPO

CAPACITY, LARGEST_ORDER, DAYS = 15, 7, 30
MEAN_DEMAND = np.array([1.0, 2.5, 4.0])
PRICE, COST, HOLDING, DELIVERY = 3.0, 1.0, 0.2, 1.5


class Inventory(gym.Env[Any, Any]):
    """Each day, choose how many of three products to order. They arrive the next morning."""

    observation_space = spaces.Box(0, CAPACITY, (3,))
    action_space = spaces.MultiDiscrete([LARGEST_ORDER + 1] * 3)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.day, self.stock = 0, self.np_random.integers(5, size=3)
        return self.stock.astype(np.float32), {}

    def step(self, order: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        sold = np.minimum(self.stock, self.np_random.poisson(MEAN_DEMAND))
        left = self.stock - sold
        profit = PRICE * sold - HOLDING * left - COST * order - DELIVERY * (order > 0)
        self.day, self.stock = self.day + 1, left + order
        return self.stock.astype(np.float32), profit.sum(), False, self.day == DAYS, {}

    def action_masks(self) -> Any:
        """For each product, which orders are sure to fit on its shelf."""
        return self.stock[:, None] + np.arange(LARGEST_ORDER + 1) <= CAPACITY


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--backend", default="torch")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    shop = Inventory()
    with PPO(shop, backend=args.backend, seed=args.seed) as agent:
        print(f"profit a month before training: {agent.evaluate(100).mean_return:.1f}")
        agent.train(args.steps)
        print(f"profit a month after training: {agent.evaluate(100).mean_return:.1f}")
        stock, _ = shop.reset(seed=0)
        print(f"with {stock} in stock, it orders {agent.act(stock, shop.action_masks())}")
