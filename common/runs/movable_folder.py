"""Follows a folder that is renamed or moved while this process writes to it."""

import errno
import os
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil


class MovableFolder:
    """`inside` names a file of the folder. Holding it open lets the system say where it is."""

    def __init__(self, folder: Path, inside: str) -> None:
        self._path = folder
        self._opened = ExitStack()
        # Windows lets nobody move a folder that has an open file.
        self._can_follow = os.name == "posix"
        if self._can_follow:
            self._folder, self._file = self._open(folder), self._open(folder / inside)
            # Some network file systems give a folder no lasting number to be known by.
            self._can_follow = self._is_at(folder)

    def _open(self, path: Path) -> int:
        descriptor = os.open(path, os.O_RDONLY)
        self._opened.callback(os.close, descriptor)
        return descriptor

    def path(self) -> Path:
        if self._can_follow and not self._is_at(self._path):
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
        self._can_follow = False
        self._opened.close()
