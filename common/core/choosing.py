"""Chooses among legal actions: the best, or any."""

import itertools
from collections.abc import Sequence

import numpy as np

from twinrl.backends.tensor import Array
from twinrl.common.core.actions import Actions


def greedy_choices(values: Array, mask: Array, choices: Sequence[int]) -> Array:
    """The best legal option of each of several choices, whose options lie side by side."""
    legal, best = np.where(mask, values, -np.inf), []
    for size, equal in itertools.groupby(choices):
        width = size * len(list(equal))
        own, legal = legal[:, :width], legal[:, width:]
        best.append(own.reshape(len(own), -1, size).argmax(axis=2))
    return np.concatenate(best, axis=1)


def random_legal(masks: Array, rng: np.random.Generator) -> Array:
    legal_so_far = masks.cumsum(axis=1)
    passed_over = rng.integers(legal_so_far[:, -1])
    actions: Array = (legal_so_far > passed_over[:, None]).argmax(axis=1)
    return actions


def random_actions(actions: Actions, mask: Array, rng: np.random.Generator) -> Array:
    """Uniform among the legal ones. Without bounds, numbers are standard normal."""
    if actions.kind == "discrete":
        return random_legal(mask, rng)
    shape = len(mask), actions.num_continuous
    numbers = (
        rng.standard_normal(shape) if actions.kind == "unbounded" else rng.uniform(-1, 1, shape)
    )
    if not actions.choices:
        return numbers.astype(np.float32)
    chosen = greedy_choices(rng.random(mask.shape), mask, actions.choices)
    return np.concatenate([chosen, numbers], axis=1, dtype=np.float32)
