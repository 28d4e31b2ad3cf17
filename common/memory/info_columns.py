"""The numbers in steps' `info` dicts, as a column for each key."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from twinrl.backends.state import State
from twinrl.backends.tensor import Array
from twinrl.common.core.goals import numbers_in


class InfoColumns:
    """As in a vector environment's `info`, the column `_key` says which rows have `key`."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._columns: dict[str, Array] = {}
        self._present: dict[str, Array] = {}

    def put(self, index: int, info: Mapping[str, Any]) -> None:
        for present in self._present.values():
            present[index] = False
        for key, value in numbers_in(info).items():
            if key not in self._columns:
                self._add_column(key, value.shape, value.dtype)
            column = self._columns[key]
            if value.shape != column.shape[1:]:
                continue
            if not np.can_cast(value.dtype, column.dtype):
                # As when a cost is 0 at first, and 0.5 later.
                column = self._columns[key] = column.astype(np.result_type(value.dtype, column))
            column[index], self._present[key][index] = value, True

    def _add_column(self, key: str, shape: tuple[int, ...], dtype: Any) -> None:
        self._columns[key] = np.zeros((self._capacity, *shape), dtype)
        self._present[key] = np.zeros(self._capacity, bool)

    def gather(self, rows: slice | Array) -> dict[str, Array]:
        columns = {key: column[rows] for key, column in self._columns.items()}
        return columns | {f"_{key}": present[rows] for key, present in self._present.items()}

    def state_of(self, rows: slice | Array) -> State:
        # In lists, since a key of the user's could be one that the checkpoint reserves.
        return {
            "keys": list(self._columns),
            "values": [column[rows] for column in self._columns.values()],
            "present": [present[rows] for present in self._present.values()],
        }

    def load_rows(self, rows: slice | Array, state: State) -> None:
        self._columns, self._present = {}, {}
        for key, values, present in zip(
            state["keys"], state["values"], state["present"], strict=True
        ):
            self._add_column(key, values.shape[1:], values.dtype)
            self._columns[key][rows], self._present[key][rows] = values, present
