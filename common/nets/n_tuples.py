"""An n-tuple network: a board's value is a sum of table entries, one for each group of cells."""

from collections.abc import Sequence

import numpy as np
from gymnasium import spaces

from twinrl.backends import Layers, Tensor, ops
from twinrl.backends.layers import filled
from twinrl.backends.tensor import Array
from twinrl.common.core.observations import Observations
from twinrl.common.core.values import shown
from twinrl.errors import UsageError

#: Cells in each group.
SIZE = 4
#: An index passes through float32, which counts exactly up to here.
MAX_ENTRIES = 2**24


class NTuples:
    """The groups are all straight lines of four cells and all 2x2 squares.

    Each of the `symmetries` reorders the flat observation. Groups that they map onto each other
    share a table, so equivalent boards have one value.
    """

    def __init__(self, observations: Observations, symmetries: Sequence[Array]) -> None:
        height, width, kinds, is_one_hot = _board_of(observations.space)
        cells, step = height * width, kinds if is_one_hot else 1
        orders = [order[::step] // step for order in symmetries] or [np.arange(cells)]
        tables = _distinct(_groups(height, width), orders)
        self._entries = len(tables) * kinds**SIZE
        if not 0 < self._entries <= MAX_ENTRIES:
            raise UsageError(
                f"--n-tuples takes from 1 to {MAX_ENTRIES:,} table entries, but a {height}x{width} "
                f"board with {kinds} kinds of cell needs {self._entries:,}"
            )
        # A group's cells are the digits of its index, so all indices are one matrix product.
        groups = [order[group] for group in tables for order in orders]
        places = np.zeros((cells, len(groups)))
        for column, group in enumerate(groups):
            places[group, column] = kinds ** np.arange(SIZE)
        if is_one_hot:
            places = places[:, None, :] * np.arange(kinds)[None, :, None]
        self._places = places.reshape(-1, len(groups))
        self._starts = np.repeat(np.arange(len(tables)) * kinds**SIZE, len(orders))
        image = observations.parts[0].image
        self._was_transposed = bool(image and image.channels_last)

    def __call__(self, layers: Layers, boards: Tensor) -> Tensor:
        """From encoded boards, which have not been scaled, to (batch,)."""
        x = boards.to_float()
        if self._was_transposed:
            x = x.transpose(0, 2, 3, 1)
        index = x.reshape(x.shape[0], -1) @ ops.constant(self._places) + self._starts[None]
        table = layers.parameter("table", (self._entries,), filled(0))
        return ops.lookup(table, ops.floor(index)).sum(axis=1)


def _board_of(space: spaces.Space[Array]) -> tuple[int, int, int, bool]:
    """The height, the width, the kinds of cell, and whether cells are one-hot."""
    if isinstance(space, spaces.Box) and not space.low.any() and space.is_bounded():
        highest = int(space.high.max())
        if len(space.shape) == 2:
            return space.shape[0], space.shape[1], highest + 1, False
        if len(space.shape) == 3 and highest == 1:
            return space.shape[0], space.shape[1], space.shape[2], True
    raise UsageError(
        "--n-tuples needs a Box of (height, width) whole numbers from 0 up, or of (height, width, "
        f"kinds) with one-hot cells, and not {shown(space)}"
    )


def _groups(height: int, width: int) -> list[Array]:
    grid = np.arange(height * width).reshape(height, width)
    return [
        grid[top : top + rows, left : left + columns].ravel()
        for rows, columns in ((1, SIZE), (SIZE, 1), (2, 2))
        for top in range(height - rows + 1)
        for left in range(width - columns + 1)
    ]


def _distinct(groups: Sequence[Array], orders: Sequence[Array]) -> list[Array]:
    """One of each set of groups that the orders map onto each other."""
    distinct, covered = [], set[frozenset[int]]()
    for group in groups:
        if frozenset(group) not in covered:
            distinct.append(group)
            covered.update(frozenset(order[group]) for order in orders)
    return distinct
