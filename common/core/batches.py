"""Feeds batches of rows to compiled functions."""

from collections.abc import Callable, Mapping

import numpy as np

from twinrl.backends.tensor import Array

#: Outside of updates, a network is given at most this many rows at a time.
MAX_BATCH = 256


def in_batches(function: Callable[..., Array], arrays: Mapping[str, Array], size: int) -> Array:
    """Call `function` on exactly `size` rows at a time, since each size is compiled anew.

    A short batch is filled up from the first rows.
    """
    count = len(arrays["obs"])
    if count == size:
        return function(**arrays)
    batches = np.resize(np.arange(count), (-(-count // size), size))
    results = [function(**{name: x[rows] for name, x in arrays.items()}) for rows in batches]
    return np.concatenate(results)[:count]


def rounded_size(count: int) -> int:
    """For callers whose batches vary: sizes are rounded up to a power of two."""
    return min(1 << (count - 1).bit_length(), MAX_BATCH)


def on_any_batch(function: Callable[..., Array], obs: Array) -> Array:
    """Call a compiled `function` on any number of `obs`, without compiling it for each number."""
    return in_batches(function, {"obs": obs}, rounded_size(len(obs)))
