"""Follows a folder that is renamed or moved while this process writes to it."""

import errno
import os
from contextlib import suppress
from pathlib import Path

import psutil


class Whereabouts:
    """`inside` names a file of the folder. Holding it open lets the system say where it is."""

    def __init__(self, folder: Path, inside: str) -> None:
        self._path = folder
        # Windows lets nobody move a folder that has an open file.
        self._can_move = os.name == "posix"
        if self._can_move:
            self._folder, self._file = (os.open(x, os.O_RDONLY) for x in (folder, folder / inside))

    def path(self) -> Path:
        if self._can_move and not self._is_at(self._path):
            self._path = self._find()
        return self._path

    def _is_at(self, path: Path) -> bool:
        with suppress(OSError):
            return os.path.samestat(os.fstat(self._folder), path.stat())
        return False

    def _find(self) -> Path:
        for file in psutil.Process().open_files():
            if file.fd == self._file and self._is_at(Path(file.path).parent):
                return Path(file.path).parent
        raise OSError(errno.ESTALE, "the run folder has been deleted", str(self._path))

    def close(self) -> None:
        if self._can_move:
            self._can_move = False
            os.close(self._folder)
            os.close(self._file)
