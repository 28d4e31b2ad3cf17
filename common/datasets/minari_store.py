"""Adds episodes to a Minari dataset so that no failure or kill can damage it.

HDF5 cannot change a file safely. So new episodes are saved every few seconds as small files in the
dataset's folder `recording`, and from there join a copy of the dataset, which then takes its place.
"""

import io
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
import h5py

from twinrl.common.core.writing import replacing, write_atomically
from twinrl.common.datasets.minari_folder import EPISODES, METADATA, WAITING, read_metadata, waiting
from twinrl.errors import UsageError

#: Copying a file of this size takes no time to speak of.
_SMALL = 2**26


class Store:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @contextmanager
    def locked(self) -> Iterator[None]:
        """If nothing is left waiting afterwards, no trace of the recording remains."""
        lock = self._folder / WAITING / "lock"
        lock.parent.mkdir(parents=True, exist_ok=True)
        try:
            held = filelock.FileLock(lock, blocking=False).acquire()
        except filelock.Timeout:
            raise UsageError(f"another process is recording into {self._folder}") from None
        with held:
            try:
                yield
            finally:
                for file in lock.parent.glob(".*.partial"):
                    file.unlink()
                with suppress(OSError):
                    lock.unlink()
                    lock.parent.rmdir()
                    self._folder.rmdir()

    def is_empty(self) -> bool:
        names = {path.name for path in self._folder.iterdir()}
        return names == {WAITING} and not waiting(self._folder)

    def metadata(self) -> dict[str, Any]:
        """It counts the episodes that wait, too."""
        files = waiting(self._folder)
        if not files:
            return read_metadata(self._folder)
        with h5py.File(files[-1], "r") as file:
            return dict(json.loads(file.attrs["metadata"]))

    def example(self) -> Path:
        """A file that holds episode 0."""
        is_published = (self._folder / METADATA).exists()
        return self._folder / EPISODES if is_published else waiting(self._folder)[0]

    def save(self, content: bytes, total: int) -> None:
        """`content` is an HDF5 file of the episodes up to `total`, and the metadata after them."""
        write_atomically(self._folder / WAITING / f"until-{total:012}.hdf5", content)

    def is_worth_publishing(self) -> bool:
        """A large dataset is copied only when it doubles, or the time would grow as a square."""
        size = (self._folder / EPISODES).stat().st_size if (self._folder / EPISODES).exists() else 0
        return size <= max(_SMALL, sum(file.stat().st_size for file in waiting(self._folder)))

    def publish(self) -> None:
        folder, files = self._folder, waiting(self._folder)
        if not files:
            return
        metadata = self.metadata()
        done = read_metadata(folder)["total_episodes"] if (folder / METADATA).exists() else 0
        (folder / EPISODES).parent.mkdir(exist_ok=True)
        with replacing(folder / EPISODES) as draft:
            if done:
                shutil.copyfile(folder / EPISODES, draft)
            _add_episodes(draft, files, done)
        # In this order, the metadata never counts an episode that is not there.
        metadata["dataset_size"] = round((folder / EPISODES).stat().st_size / 1e6, 1)
        write_atomically(folder / METADATA, json.dumps(metadata).encode())
        for file in files:
            file.unlink()


def _add_episodes(path: Path, files: list[Path], done: int) -> None:
    with _Draft(path, "r+" if done else "w+") as draft:
        try:
            with h5py.File(draft, "r+" if done else "w", track_order=True) as whole:
                for file in files:
                    with h5py.File(file, "r") as part:
                        total = json.loads(part.attrs["metadata"])["total_episodes"]
                        while done < total and not draft.error:
                            # A kill between the two files may have left episodes uncounted.
                            whole.pop(f"episode_{done}", None)
                            part.copy(f"episode_{done}", whole)
                            done += 1
        finally:
            if draft.error:
                raise draft.error


class _Draft(io.FileIO):
    """HDF5 crashes the process once a write has failed, so the error is kept from it."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        rest = whole = memoryview(data)
        with self._keeping_errors():
            while rest:
                rest = rest[super().write(rest) :]
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        with self._keeping_errors():
            super().truncate(size)
        return size or 0

    @contextmanager
    def _keeping_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.error = self.error or error
