"""Joins short episodes into pieces that are worth a call of NumPy."""

import bisect
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, groupby
from typing import Any

import numpy as np

from twinrl.common.datasets.dataset import Rows


def joined(pieces: Iterable[Rows], count: int) -> Iterator[Rows]:
    """The same rows, in pieces of up to `count`."""
    for _, alike in groupby(pieces, _layout):
        held: list[Rows] = []
        size = 0
        for rows in alike:
            if held and size + len(rows.rewards) > count:
                yield _join(held)
                held, size = [], 0
            held.append(rows)
            size += len(rows.rewards)
        yield _join(held)


def _layout(rows: Rows) -> object:
    arrays = [*rows.observations, *rows.actions, *([] if rows.masks is None else [rows.masks])]
    return [(x.shape[1:], x.dtype) for x in arrays]


def _join(pieces: Sequence[Rows]) -> Rows:
    starts = [0, *accumulate(len(rows.rewards) for rows in pieces)]

    def place(row: int) -> str:
        number = bisect.bisect_right(starts, row) - 1
        return pieces[number].place(row - starts[number])

    fields: dict[str, Any] = {"place": place}
    for name, parts in zip(Rows._fields, zip(*pieces, strict=True), strict=True):
        if name in ("infos", "next_infos"):
            fields[name] = [info for part in parts for info in part]
        elif isinstance(parts[0], list):
            fields[name] = [np.concatenate(leaf) for leaf in zip(*parts, strict=True)]
        elif isinstance(parts[0], np.ndarray):
            fields[name] = np.concatenate(parts)
    return Rows(**fields)
