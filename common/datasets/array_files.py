"""Opens the arrays of an .npz or HDF5 file, to be read a piece at a time and never unpickled.

Damage may show only while the arrays are read, so that belongs in the `with` block too.
"""

import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from twinrl.backends.tensor import Array
from twinrl.common.core.extras import require_extra
from twinrl.errors import UsageError

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError, RuntimeError)


class StoredArray:
    """It gives slices of rows. That is fast as long as none starts before the one before."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        npy: Any = np.lib.format
        is_first_version = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        self.shape, self._by_columns, self.dtype = read_header(file)
        self._origin = file.tell()
        #: The last rows that were read, and the number of the first of them.
        self._held: Array = np.zeros((0, *self.shape[1:]), self.dtype)
        self._start = 0

    def __len__(self) -> int:
        return int(self.shape[0])

    def __getitem__(self, rows: slice) -> Array:
        start, stop, _ = rows.indices(len(self))
        if self._by_columns:
            # As pandas gives them. No row is whole before the last column has been read.
            if not len(self._held):
                self._held = self._read(len(self)).reshape(self.shape, order="F")
            return self._held[rows]
        if start < self._start:
            self._file.seek(self._origin)
            self._held, self._start = self._held[:0], 0
        missing = max(stop - self._start - len(self._held), 0)
        new = self._read(missing).reshape(missing, *self.shape[1:])
        held: Array = np.concatenate([self._held, new])[start - self._start :]
        self._held, self._start = held, start
        return held[: stop - start]

    def _read(self, rows: int) -> Array:
        count = rows * math.prod(self.shape[1:])
        return np.frombuffer(self._file.read(count * self.dtype.itemsize), self.dtype, count)


def opened(path: Path) -> AbstractContextManager[dict[str, Any]]:
    if not zipfile.is_zipfile(path):
        require_extra("h5py", f"{path} is not a whole .npz file, and an HDF5 file needs")
        import h5py

        if h5py.is_hdf5(path):
            return _hdf5(path)
    return _npz(path)


@contextmanager
def _hdf5(path: Path) -> Iterator[dict[str, Any]]:
    import h5py

    try:
        with h5py.File(path, "r") as file:
            names: list[str] = []
            file.visit(names.append)
            yield {name: file[name] for name in names if isinstance(file[name], h5py.Dataset)}
    except OSError as error:
        raise UsageError(f"cannot read {path} as an HDF5 file ({error})") from error


@contextmanager
def _npz(path: Path) -> Iterator[dict[str, StoredArray]]:
    try:
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if name.endswith(".npy")]
            yield {name.removesuffix(".npy"): StoredArray(archive.open(name)) for name in names}
    except UsageError:
        raise
    except _DAMAGE as error:
        raise UsageError(
            f"cannot read {path} as an .npz file ({error}). A dataset is a file from "
            "numpy.savez, an HDF5 file, or a Minari dataset's id or folder"
        ) from error
