"""The formulas of the built-in metrics. They run on the host."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from twinrl.backends.tensor import Array

#: From a batch of distributions to their means.
Value: TypeAlias = Callable[[Array], Array]

_FLOAT32 = np.finfo(np.float32)


def mean(x: Array) -> float:
    # NumPy's own mean takes several times as long on an array this small.
    return float(np.add.reduce(x, None)) / x.size


def mean_distance(x: Array, y: Array) -> float:
    return mean(abs(x - y))


def mean_squared_distance(x: Array, y: Array) -> float:
    return mean(np.square(x - y))


def row_means(x: Array) -> Array:
    means: Array = np.add.reduce(x, 1) / x.shape[1]
    return means


def approx_kl(ratio: Array) -> float:
    """The mean of ρ − 1 − log ρ, which estimates KL(old ‖ new) and is never negative."""
    # A ratio that float32 rounded to 0 or infinity still counts as a large step.
    ratio = ratio.clip(_FLOAT32.tiny, _FLOAT32.max).astype(np.float64)
    return mean(ratio - 1 - np.log(ratio))


def clip_fraction(ratio: Array, width: float) -> float:
    return np.count_nonzero(abs(ratio - 1) > width) / ratio.size


def explained_variance(values: Array, returns: Array) -> float | None:
    """None if the returns are all alike, since there is then nothing to explain."""
    variance = _variance(returns)
    return 1 - _variance(returns - values) / variance if variance else None


def _variance(x: Array) -> float:
    x = x.astype(np.float64)
    return mean(np.square(x - mean(x)))
