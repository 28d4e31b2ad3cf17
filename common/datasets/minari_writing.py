"""Writes episodes in Minari's HDF5 layout.

Minari's own writer turns every array of bytes into JPEG. Its reader opens any picture that Pillow
does, so images are stored as PNG here.
"""

import io
import json
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from gymnasium import spaces
from PIL import Image

from twinrl.backends.tensor import Array
from twinrl.common.core.leaves import Space, children, with_children
from twinrl.common.core.secrets import hidden
from twinrl.common.datasets.minari_folder import (
    METADATA,
    OWN,
    folder_of,
    from_minari,
    is_id,
    waiting,
)
from twinrl.common.datasets.minari_hdf5 import arrays_of, name_of_part
from twinrl.common.datasets.minari_store import Store
from twinrl.common.datasets.tape import Taped
from twinrl.common.envs.traits import Spaces
from twinrl.errors import UsageError

#: The newest layout that this file is known to write.
_VERSION = "0.5.3"
#: Smaller arrays are not worth the time that compressing them takes.
_LEAST_COMPRESSED = 2**12
#: Minari takes nothing smaller for an image.
_LEAST_SIDE = 32


class Writer:
    """It can be used only inside `writing`."""

    def __init__(self, name: str, spaces_: Spaces, own: Mapping[str, Any], append: bool) -> None:
        """`own` says what the episodes are played in. Those of one dataset must agree in it."""
        self.folder, dataset_id = _place(name)
        self._name, self._append, self._store = name, append, Store(self.folder)
        observation, action = map(_as_minari_can_hold, spaces_)
        self._arrays = dict(
            [*arrays_of("observations", observation), *arrays_of("actions", action)]
        )
        self._pictures = {name for name, leaf in self._arrays.items() if _is_picture(leaf)}
        serialize = from_minari("serialization").serialize_space
        self.metadata: dict[str, Any] = {
            "dataset_id": dataset_id,
            "minari_version": _VERSION,
            "data_format": "hdf5",
            "total_episodes": 0,
            "total_steps": 0,
            "observation_space": serialize(observation),
            "action_space": serialize(action),
            OWN: json.loads(json.dumps({**own, "spaces": spaces_.record()["spaces"]})),
        }
        #: How many of its episodes are safe on disk, and how many are only in `_file`.
        self.saved = self._unsaved = 0

    @contextmanager
    def writing(self) -> Iterator[None]:
        """If the block is interrupted or fails, the episodes that are whole are kept."""
        with self._store.locked():
            if not self._store.is_empty():
                self._follow_existing()
            self._start_file()
            try:
                yield
            finally:
                try:
                    self.save(is_last=True)
                finally:
                    self._file.close()

    def _follow_existing(self) -> None:
        name, own = self._name, self.metadata[OWN]
        if not self._append:
            raise UsageError(
                f"{name} exists already, in {self.folder}. Choose another name or version, add "
                "to it with --append, or delete it"
            )
        metadata = self._store.metadata()
        if OWN not in metadata:
            raise UsageError(f"--append adds only to what twinrl has recorded, not to {name}")
        if (earlier := hidden(metadata[OWN])) != own:
            was, now = (json.dumps(x.get("environment")) for x in (earlier, own))
            differs = "other spaces, or other statistics in its normalising wrappers"
            differs = differs if was == now else f"{was}, not {now}"
            raise UsageError(f"cannot add to {name}, which was recorded with {differs}")
        self.metadata = metadata | {OWN: own}
        # Which arrays are pictures once depended on Minari's version, and a dataset keeps its way.
        with h5py.File(self._store.example(), "r") as file:
            first = file["episode_0"]
            self._pictures = {name for name in self._arrays if first[name].dtype == object}

    def _start_file(self) -> None:
        self._memory = io.BytesIO()
        self._file = h5py.File(self._memory, "w")

    def add(self, episode: Taped) -> None:
        number, steps = self.metadata["total_episodes"], len(episode.rewards)
        group = self._file.create_group(f"episode_{number}")
        group.attrs.update(id=number, seed=episode.seed, total_steps=steps)
        for name in ("observations", "actions", "rewards", "terminations", "truncations", "infos"):
            self._write(group, name, getattr(episode, name))
        total = self.metadata["total_steps"] + steps
        self.metadata.update(total_episodes=number + 1, total_steps=total)
        self._unsaved += 1

    def _write(self, group: Any, name: str, value: Any) -> None:
        if isinstance(value, dict | tuple):
            group.create_group(name)
            for key, part in value.items() if isinstance(value, dict) else enumerate(value):
                self._write(group, f"{name}/{name_of_part(key)}", part)
        elif name in self._pictures:
            stored = group.create_dataset(name, (len(value),), h5py.vlen_dtype(np.uint8))
            for row, frame in enumerate(value):
                stored[row] = _as_png(frame)
        elif value.dtype.itemsize == 1 and value.size > _LEAST_COMPRESSED:
            group.create_dataset(name, data=value, compression="gzip", compression_opts=1)
        else:
            group.create_dataset(name, data=value)

    def save(self, is_last: bool = False) -> None:
        """In a thread, since a signal's handler must not raise in the middle of it."""
        with ThreadPoolExecutor(1) as thread:
            thread.submit(self._save, is_last).result()

    def _save(self, is_last: bool) -> None:
        if self._unsaved:
            self._file.attrs["metadata"] = json.dumps(self.metadata)
            self._file.flush()
            self._store.save(self._memory.getvalue(), self.metadata["total_episodes"])
            self.saved, self._unsaved = self.saved + self._unsaved, 0
            self._file.close()
            self._start_file()
        if is_last or self._store.is_worth_publishing():
            self._store.publish()


def _place(name: str) -> tuple[Path, str]:
    """The folder and the id of a dataset that is named by either."""
    path = Path(name).expanduser()
    if is_id(name) and not ((path / METADATA).exists() or waiting(path)):
        return folder_of(name), name
    if not (is_id(path.name) and (path.is_absolute() or name[0] == "." or path.exists())):
        raise UsageError(
            f"{name!r} cannot name a Minari dataset. Give an id with a version, such as "
            "hopper/mixed-v0, or a folder that ends in one, such as ./data/mixed-v0"
        )
    return path.absolute(), path.name


def _as_minari_can_hold(space: Space) -> Space:
    if parts := children(space):
        is_dict = isinstance(space, spaces.Dict)
        if is_dict and not all(isinstance(key, str) and "/" not in key for key in parts):
            raise UsageError(f"Minari needs the keys of {space} to be text without slashes")
        return with_children(space, map(_as_minari_can_hold, parts.values()))
    # Some versions of Minari would take it for an image, and others would not.
    if _could_be_a_picture(space) and not _is_picture(space):
        return spaces.Box(0, 255, space.shape, np.uint16)
    return space


def _could_be_a_picture(space: Space) -> bool:
    if not (isinstance(space, spaces.Box) and space.dtype == np.uint8):
        return False
    is_large = len(space.shape) in (2, 3) and min(space.shape[:2]) >= _LEAST_SIDE
    return is_large and not space.low.any() and bool((space.high == 255).all())


def _is_picture(space: Space) -> bool:
    """Grey or RGB, which every version of Minari reads as image files."""
    return _could_be_a_picture(space) and (space.shape or ())[2:] in ((), (3,))


def _as_png(frame: Array) -> Array:
    file = io.BytesIO()
    Image.fromarray(frame).save(file, format="PNG", compress_level=1)
    return np.frombuffer(file.getvalue(), np.uint8)
