"""Reads the arrays of an HDF5 file with one row a step, such as D4RL's."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py

from twinrl.errors import UsageError


@contextmanager
def opened(path: Path) -> Iterator[dict[str, h5py.Dataset]]:
    """Damage may show only while the arrays are read, so that belongs in the block too."""
    try:
        with h5py.File(path, "r") as file:
            names: list[str] = []
            file.visit(names.append)
            yield {name: file[name] for name in names if isinstance(file[name], h5py.Dataset)}
    except OSError as error:
        raise UsageError(f"cannot read {path} as an HDF5 file ({error})") from error
