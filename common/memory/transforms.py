"""Shows replayed transitions as equivalent ones: turned, mirrored or shifted."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from twinrl.backends.tensor import Array
from twinrl.common.core.observations import Observations

Symmetry: TypeAlias = tuple[Array, Array]


def apply_symmetries(
    batch: dict[str, Array], symmetries: Sequence[Symmetry], rng: np.random.Generator
) -> None:
    """Change `batch` in place, dealing its rows out to the symmetries in a random order.

    Under `(cells, actions)`, the new flat observation is `old[cells]`, and the new action `a`
    does what `actions[a]` did.
    """
    if not symmetries:
        return
    for start, number in enumerate(rng.permutation(len(symmetries))):
        cells, actions = symmetries[number]
        rows = slice(start, None, len(symmetries))
        orders = {"obs": cells, "next_obs": cells, "mask": actions, "next_mask": actions}
        for name in orders.keys() & batch.keys():
            flat = batch[name].reshape(len(batch[name]), -1)
            flat[rows] = flat[rows].take(orders[name], axis=1)
        batch["action"][rows] = np.argsort(actions)[batch["action"][rows]]


def shifted(obs: Array, observations: Observations, pixels: int, rng: np.random.Generator) -> Array:
    """Move each sample's images by up to `pixels` each way, and repeat their edges (DrQ).

    All the frames of a sample move together, those of a whole sequence too.
    """
    if observations.is_image:
        planes = obs.reshape(len(obs), -1, *obs.shape[-2:], 1)
        return _shift(planes, pixels, rng).reshape(obs.shape)
    result = obs.copy()
    for part in observations.parts:
        if image := part.image:
            own = result[..., observations.columns_of(part)]
            channels = image.channels if image.channels_last else 1
            planes = own.reshape(len(obs), -1, image.height, image.width, channels)
            own[:] = _shift(planes, pixels, rng).reshape(own.shape)
    return result


def _shift(planes: Array, pixels: int, rng: np.random.Generator) -> Array:
    """`planes` is (batch, planes, height, width, channels)."""
    height, width = planes.shape[2:4]
    margin, none = (pixels, pixels), (0, 0)
    padded = np.pad(planes, (none, none, margin, margin, none), mode="edge")
    corners = rng.integers(2 * pixels + 1, size=(len(planes), 2))
    return np.stack(
        [
            sample[:, top : top + height, left : left + width]
            for sample, (top, left) in zip(padded, corners, strict=True)
        ]
    )
