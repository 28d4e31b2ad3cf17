"""Finds the columns of a dataset of arrays, and checks that they line up."""

import difflib
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from twinrl.common.core.leaves import Space, leaves
from twinrl.common.core.settings import suggestion
from twinrl.common.core.values import BadValue, as_numbers, shown

#: An array, or a `StoredArray`.
Column: TypeAlias = Any

REQUIRED = ("observations", "actions", "rewards", "terminations")
OPTIONAL = ("truncations", "next_observations", "action_masks", "next_action_masks")
#: D4RL's names.
_ALIASES = {"terminals": "terminations", "timeouts": "truncations"}
_HINTS = {
    "terminations": "It marks the steps after which nothing could follow. A column of dones will "
    "not do if it also marks time limits, which belong in truncations",
    "truncations": "It marks the steps at which an episode was cut short; give zeros if none was",
}


class StepTable:
    """The parts of a Dict or a Tuple are named as in `observations/position` or `actions/0`."""

    def __init__(self, arrays: Mapping[str, Column]) -> None:
        self._columns: dict[str, Column] = {}
        self.unused: list[str] = []
        for name, array in arrays.items():
            known = _ALIASES.get(name, name)
            if known != name and known in arrays:
                raise BadValue(f"it has both {name} and {known}; keep one")
            if known.partition("/")[0] in (*REQUIRED, *OPTIONAL):
                self._columns[known] = _checked(name, array)
            else:
                self.unused.append(name)
        self._require_all(list(arrays))
        self.size = len(self._columns["rewards"])
        self._require_alignment()

    def __contains__(self, name: str) -> bool:
        return bool(self.parts(name))

    def __getitem__(self, name: str) -> Column:
        return self._columns[name]

    def parts(self, name: str) -> dict[tuple[str, ...], Column]:
        """The arrays under a name, by the keys that lead to each."""
        split = {tuple(key.split("/")): column for key, column in self._columns.items()}
        return {path[1:]: column for path, column in split.items() if path[0] == name}

    def leaves(self, name: str, space: Space) -> list[Column]:
        wanted = ["/".join(map(str, (name, *path))) for path, _ in leaves(space)]
        found = ["/".join((name, *path)) for path in self.parts(name)]
        if set(found) != set(wanted):
            raise BadValue(
                f"it has {', '.join(found)}, but {shown(space)} needs {', '.join(wanted)}"
            )
        return [self._columns[key] for key in wanted]

    def _require_all(self, names: list[str]) -> None:
        # Otherwise the cuts show where a step does not lead to the next.
        cuts = [] if "next_observations" in self else ["truncations"]
        for name in (*REQUIRED, *cuts):
            if name not in (self if name in REQUIRED[:2] else self._columns):
                close = suggestion(name, self.unused).replace("did you mean", "is that")
                hint = f". {_HINTS[name]}" if name in _HINTS else close
                raise BadValue(f"it has no column {name}, only {shown(names)}{hint}")
        for name in self.unused:
            lacking = [x for x in OPTIONAL if x not in self]
            if meant := difflib.get_close_matches(name.partition("/")[0], lacking, 1, cutoff=0.62):
                raise BadValue(f"it has a column {name}; rename it if it is {meant[0]}, or drop it")
        needs_both = "action_masks" in self._columns and "next_observations" in self
        if needs_both != ("next_action_masks" in self._columns):
            raise BadValue(
                "next_action_masks is needed with both action_masks and next_observations, and "
                "only then"
            )

    def _require_alignment(self) -> None:
        if not self.size:
            raise BadValue("it has no steps")
        for name, column in self._columns.items():
            if len(column) != self.size:
                hint = ""
                if name.startswith("observations") and len(column) > self.size:
                    hint = ". An episode's last observation belongs in next_observations"
                raise BadValue(
                    f"{name} has {len(column):,} rows, but rewards has {self.size:,}; every "
                    f"column needs one row a step{hint}"
                )


def flattened(values: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """From the nested columns that Python may give."""
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{key}/")
        else:
            array = as_numbers(value)
            yield f"{prefix}{key}", np.zeros(1, object) if array is None else array


def _checked(name: str, column: Column) -> Column:
    if column.dtype.kind not in "biuf":
        raise BadValue(
            f"{name} is not an array of numbers. Objects are never unpickled: join the episodes "
            f"with numpy.concatenate, and give each part of a dict as {name}/KEY"
        )
    if not column.shape:
        raise BadValue(f"{name} is one number, but needs one row a step")
    return column
