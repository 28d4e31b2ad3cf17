"""Plays whole episodes without learning."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from twinrl.backends.tensor import Array
from twinrl.common import seeding
from twinrl.common.envs.player import Player


@dataclass(frozen=True)
class Evaluation:
    #: The raw score of each episode.
    returns: list[float]
    #: How many of them were stopped at the step cap; they count with their score so far.
    capped: int

    @property
    def mean_return(self) -> float:
        return statistics.fmean(self.returns)


def evaluate(
    player: Player,
    policy: Callable[[Array, Array, np.random.Generator], int],
    episodes: int,
    max_steps: int,
    seed: int,
) -> Evaluation:
    """The result depends on the policy and `seed` alone, and no training generator is touched."""
    starts, rng = (seeding.generator(seed, f"evaluation {use}") for use in ("starts", "actions"))
    returns, capped = [], 0
    for _ in range(episodes):
        player.reset(seeding.draw_seed(starts))
        for _ in range(max_steps):
            if player.step(policy(player.obs, player.mask, rng)).last:
                break
        else:
            capped += 1
        returns.append(player.score)
    return Evaluation(returns, capped)
