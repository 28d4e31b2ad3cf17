"""Fitted Q evaluation (Le et al., 2019), by ridge regression on random features.

It has no state and no optimiser, so it costs little and gives one answer for one policy.
"""

from typing import NamedTuple

import numpy as np

from twinrl.backends.tensor import Array

_FEATURES, _RIDGE = 512, 1e-5
#: Values count as settled once later rewards have this much weight left, or after so many rounds.
_LEFT, _MOST_ROUNDS = 0.01, 1000


class Transitions(NamedTuple):
    obs: Array
    action: Array
    reward: Array
    discount: Array
    next_obs: Array
    #: What the policy that is judged does there.
    next_action: Array


def fitted_values(data: Transitions, obs: Array, action: Array) -> Array:
    """The discounted return of taking each `action`, and of following the policy from then on."""
    logged = np.hstack([data.obs, data.action], dtype=np.float32)
    mean, deviation = logged.mean(axis=0), logged.std(axis=0) + 1e-6
    rng, size = np.random.default_rng(0), logged.shape[1]
    count = min(_FEATURES, len(logged))
    weights = rng.standard_normal((size, count), np.float32) / size**0.5
    offsets = rng.standard_normal(count, np.float32)
    weights[:, 0], offsets[0] = 0, 1

    def features(obs: Array, action: Array) -> Array:
        inputs = (np.hstack([obs, action], dtype=np.float32) - mean) / deviation
        hidden: Array = inputs.clip(-10, 10) @ weights
        hidden += offsets
        return np.maximum(hidden, 0, out=hidden)

    regression = _as_regression(features(data.obs, data.action))
    later = features(data.next_obs, data.next_action)
    gamma = float(data.discount.max())
    # Regression can make values diverge, so they are kept to what the rewards can add up to.
    low, high = min(data.reward.min(), 0) / (1 - gamma), max(data.reward.max(), 0) / (1 - gamma)
    reward, discount = data.reward.astype(np.float32), data.discount.astype(np.float32)
    solution = np.zeros(count, np.float32)
    for done in range(_MOST_ROUNDS):
        solution = regression @ (reward + discount * (later @ solution).clip(low, high))
        if gamma**done < _LEFT:
            break
    values: Array = (features(obs, action) @ solution).clip(low, high)
    return values


def _as_regression(features: Array) -> Array:
    """The matrix from a target for each row to the weights. It takes over their memory."""
    pieces = np.array_split(features, len(features) // 1000 + 1)
    gram = sum(x.T.astype(np.float64) @ x for x in pieces)
    inverse = np.linalg.inv(gram + _RIDGE * len(features) * np.eye(features.shape[1]))
    for piece in pieces:
        piece[:] = piece @ inverse
    return features.T
