"""Checks the values that environments and users give."""

import reprlib
from typing import Any

import numpy as np

from twinrl.backends.tensor import Array
from twinrl.errors import NonFiniteError, UsageError


class AtRow(Exception):
    """An error that knows its row of a batch, so that the loop can name the very step."""

    row = 0

    def at(self, row: int) -> "AtRow":
        self.row = row
        return self

    def about(self, message: str) -> Exception:
        """The same kind of error with a fuller message, and no row left to explain."""
        return NonFiniteError(message) if isinstance(self, NonFiniteError) else UsageError(message)


class BadValue(AtRow, UsageError):
    """Something that a space, or Gymnasium's API, rules out."""


class NonFiniteRow(AtRow, NonFiniteError):
    pass


def shown(value: Any) -> str:
    """A value or a space, short enough for a message of one line."""
    if isinstance(value, np.ndarray) and value.size > 12:
        return f"an array of {value.dtype} with shape {value.shape}"
    short = reprlib.Repr()
    short.maxlist = short.maxtuple = 12
    short.maxother = short.maxstring = 120
    plain = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    return " ".join(short.repr(plain).split())


def figure(score: float, thousands: str = "") -> str:
    """A score, to three significant figures at least."""
    return f"{score:{thousands}.1f}" if abs(score) >= 10 else str(float(f"{score:.3g}"))


def as_numbers(value: Any) -> Array | None:
    """Return None for text, None, ragged lists and whatever else is not an array of numbers."""
    try:
        array = np.asarray(value)
        if array.dtype == object:
            array = np.array(array.tolist())
    except (TypeError, ValueError, RuntimeError):
        return None
    return array if array.dtype.kind in "biuf" else None


def all_set(flags: Array) -> bool:
    """`flags.all()` for booleans. On the few flags of a step, it takes a tenth as long."""
    return 0 not in flags.tobytes()


def any_set(flags: Array) -> bool:
    """`flags.any()`, in the same way."""
    return 1 in flags.tobytes()


def first_row(wrong: Array) -> int:
    """The first row of a batch of flags in which one is set."""
    return int(np.argwhere(wrong)[0][0])


def require_finite(batch: Array, saying: str) -> Array:
    """Return `batch`, or raise an error of `saying` and the first value that is not finite."""
    if batch.dtype.kind == "f" and not all_set(np.isfinite(batch)):
        wrong = ~np.isfinite(batch)
        raise NonFiniteRow(f"{saying} {batch[wrong][0]}").at(first_row(wrong))
    return batch
