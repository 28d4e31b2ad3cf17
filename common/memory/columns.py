"""A ring of named arrays, in which images are packed."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from twinrl.backends import Spec
from twinrl.backends.state import State
from twinrl.backends.tensor import Array
from twinrl.common.core.limits import free_memory
from twinrl.common.memory.frames import Frames, Pieces, planes_of
from twinrl.errors import UsageError


class Columns:
    """Holds the last `capacity` records, each with one value for every named field."""

    def __init__(
        self,
        capacity: int,
        fields: Mapping[str, Spec],
        num_envs: int = 1,
        n_step: int = 1,
        pieces: Sequence[Pieces] = (),
    ) -> None:
        """`pieces` says how observations are packed, if they are not plain images."""
        self.capacity = capacity
        self.fields = fields
        self.added = 0
        self._pieces = pieces
        self._packed = _packers(fields, pieces, num_envs, n_step)
        self.arrays = {
            name: np.zeros((capacity, *shape), dtype)
            for name, (shape, dtype) in _layout(fields, self._packed).items()
        }

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def add(self, record: Mapping[str, Any]) -> int:
        """Store a record in place of the oldest, and return its index."""
        index = self.added % self.capacity
        self.put(index, record)
        self.added += 1
        return index

    def extend(self, records: Mapping[str, Array]) -> Array:
        """The same for a batch of records."""
        count = len(records["obs"])
        indices = (self.added + np.arange(count)) % self.capacity
        if self._packed or count > self.capacity:
            for row in range(count):
                self.add({name: records[name][row] for name in self.arrays})
            return indices
        for name, column in self.arrays.items():
            column[indices] = records[name]
        self.added += count
        return indices

    def put(self, index: int, record: Mapping[str, Any]) -> None:
        for name, column in self.arrays.items():
            packer = self._packed.get(name)
            column[index] = packer.pack(record[name]) if packer else record[name]

    def gather(self, indices: Array) -> dict[str, Array]:
        batch = {name: column.take(indices, 0) for name, column in self.arrays.items()}
        for packer in set(self._packed.values()):
            batch |= packer.unpack(
                {k: batch[k] for k, own in self._packed.items() if own is packer}
            )
        return batch

    def state(self) -> State:
        return {"added": self.added} | self.state_of(slice(len(self)))

    def load_state(self, state: State) -> None:
        self.added = state["added"]
        self.load_rows(slice(len(self)), state)

    def state_of(self, rows: slice | Array) -> State:
        columns = {name: column[rows] for name, column in self.arrays.items()}
        # Each distinct plane is saved once, and the columns hold its number.
        numbers: dict[bytes, int] = {}
        for name in self._packed:
            packed = columns[name]
            numbered = (numbers.setdefault(plane, len(numbers)) for plane in packed.flat)
            columns[name] = np.fromiter(numbered, np.uint32, packed.size).reshape(packed.shape)
        return {"columns": columns, "frames": list(numbers)}

    def load_rows(self, rows: slice | Array, state: State) -> None:
        planes = np.array(state["frames"], object)
        for name, column in self.arrays.items():
            saved = state["columns"][name]
            column[rows] = planes[saved] if name in self._packed else saved

    def bytes_per_record(self, example: Array) -> int:
        return bytes_per_record(self.fields, example, self._pieces)


def bytes_per_record(
    fields: Mapping[str, Spec], example: Array, pieces: Sequence[Pieces] = ()
) -> int:
    """An estimate, from one observation."""
    packers = _packers(fields, pieces)
    layout = _layout(fields, packers)
    plain = sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in layout.values())
    return plain + (packers["obs"].size_of(example) if "obs" in packers else 0)


def require_memory(flag: str, count: int, each: int) -> None:
    available = free_memory()
    if count * each > available:
        raise UsageError(
            f"{flag} {count:,} needs about {count * each / 1e9:,.1f} GB ({each:,} "
            f"bytes a transition), but {available / 1e9:,.1f} GB of memory is free. "
            f"At most about {available // each:,} transitions fit."
        )


def _packers(
    fields: Mapping[str, Spec], pieces: Sequence[Pieces], num_envs: int = 1, n_step: int = 1
) -> dict[str, Frames]:
    """For each field that is packed. Those of one kind share their pieces."""
    packers, by_spec = {}, {}
    for name, spec in fields.items():
        layout = pieces if pieces and name in ("obs", "next_obs") else planes_of(spec)
        if layout:
            if spec not in by_spec:
                by_spec[spec] = Frames(spec, layout, num_envs, n_step)
            packers[name] = by_spec[spec]
    return packers


def _layout(
    fields: Mapping[str, Spec], packers: Mapping[str, Frames]
) -> dict[str, tuple[tuple[int, ...], str]]:
    return {
        name: ((packers[name].width,), "O") if name in packers else (spec.resolve(), spec.dtype)
        for name, spec in fields.items()
    }
