"""Writes episodes in Minari's HDF5 layout.

Minari's own writer turns every array of bytes into JPEG. Its reader opens any picture that Pillow
does, so images are stored as PNG here.
"""

import io
import json
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from gymnasium import spaces
from PIL import Image

from twinrl.backends.tensor import Array
from twinrl.common.core.leaves import Space, children
from twinrl.common.datasets.minari_folder import (
    EPISODES,
    METADATA,
    OWN,
    folder_of,
    from_minari,
    is_id,
    is_picture,
    read_metadata,
)
from twinrl.common.datasets.minari_hdf5 import name_of_part
from twinrl.common.datasets.tape import Taped
from twinrl.common.envs.probe import Spaces
from twinrl.errors import UsageError

#: The newest layout that this file is known to write.
_VERSION = "0.5.3"
#: Smaller arrays are not worth the time that compressing them takes.
_LEAST_COMPRESSED = 2**12


class Writer:
    """Nothing shows at the dataset's place until `writing` ends."""

    def __init__(self, name: str, spaces_: Spaces, env: Mapping[str, Any], append: bool) -> None:
        """`env` has the settings that make the environment."""
        self.folder, dataset_id = _place(name)
        self._spaces = Spaces(*map(_as_minari_can_hold, spaces_))
        own = json.loads(json.dumps({"environment": env, "spaces": spaces_.record()["spaces"]}))
        self._earlier = self._existing(name, own, append)
        serialize = from_minari("serialization").serialize_space
        self.metadata: dict[str, Any] = dict(self._earlier or {}) or {
            "dataset_id": dataset_id,
            "minari_version": _VERSION,
            "data_format": "hdf5",
            "total_episodes": 0,
            "total_steps": 0,
            "observation_space": serialize(self._spaces.observation),
            "action_space": serialize(self._spaces.action),
            OWN: own,
        }
        #: How many episodes it has written, and how many of them show at the dataset's place.
        self._added = self.published = 0

    def _existing(self, name: str, own: dict[str, Any], append: bool) -> dict[str, Any] | None:
        if not self.folder.exists():
            return None
        if not append:
            raise UsageError(
                f"{name} exists already, in {self.folder}. Choose another name or version, add "
                "to it with --append, or delete it"
            )
        metadata = read_metadata(self.folder)
        if OWN not in metadata:
            raise UsageError(f"--append adds only to what twinrl has recorded, not to {name}")
        if metadata[OWN] != own:
            was, now = (json.dumps(x.get("environment")) for x in (metadata[OWN], own))
            differs = "other spaces" if was == now else f"{was}, not {now}"
            raise UsageError(f"cannot add to {name}, which was recorded with {differs}")
        return metadata

    @contextmanager
    def writing(self) -> Iterator[None]:
        """If the block is interrupted or fails, the episodes that are whole are kept."""
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".recording-", dir=self.folder.parent) as hidden:
            draft = Path(hidden, "dataset")
            (draft / "data").mkdir(parents=True)
            if self._earlier:
                shutil.copyfile(self.folder / EPISODES, draft / EPISODES)
            self._file = h5py.File(draft / EPISODES, "a", track_order=True)
            try:
                yield
            finally:
                with self._file:
                    self._file.pop(self._next_name, None)
                # It is not reached if the file could not be finished, as on a full disk.
                self._publish(draft)

    @property
    def _next_name(self) -> str:
        return f"episode_{self.metadata['total_episodes']}"

    def add(self, episode: Taped) -> None:
        # A recording that was killed as it ended may have left episodes that nothing counts.
        self._file.pop(self._next_name, None)
        group, steps = self._file.create_group(self._next_name), len(episode.rewards)
        number = self.metadata["total_episodes"]
        group.attrs.update(id=number, seed=episode.seed, total_steps=steps)
        _write(group, "observations", episode.observations, self._spaces.observation)
        _write(group, "actions", episode.actions, self._spaces.action)
        for name in ("rewards", "terminations", "truncations", "infos"):
            _write(group, name, getattr(episode, name), None)
        total = self.metadata["total_steps"] + steps
        self.metadata.update(total_episodes=number + 1, total_steps=total)
        self._added += 1

    def _publish(self, draft: Path) -> None:
        if not self._added:
            return
        self.metadata["dataset_size"] = round((draft / EPISODES).stat().st_size / 1e6, 1)
        (draft / METADATA).write_text(json.dumps(self.metadata), "utf-8")
        if (read_metadata(self.folder) if self.folder.exists() else None) != self._earlier:
            raise UsageError(f"something else has written to {self.folder} meanwhile")
        if self._earlier is None:
            draft.rename(self.folder)
        else:
            # In this order, the metadata never counts an episode that is not there.
            for file in (EPISODES, METADATA):
                (draft / file).replace(self.folder / file)
        self.published = self._added


def _place(name: str) -> tuple[Path, str]:
    """The folder and the id of a dataset that is named by either."""
    path = Path(name).expanduser()
    if is_id(name) and not (path / METADATA).exists():
        return folder_of(name), name
    if not (is_id(path.name) and (path.is_absolute() or name[0] == "." or path.exists())):
        raise UsageError(
            f"{name!r} cannot name a Minari dataset. Give an id with a version, such as "
            "hopper/mixed-v0, or a folder that ends in one, such as ./data/mixed-v0"
        )
    return path.absolute(), path.name


def _as_minari_can_hold(space: Space) -> Space:
    if children(space):
        if not all(isinstance(key, str) and "/" not in key for key in _keys_in(space)):
            raise UsageError(f"Minari needs the keys of {space} to be text without slashes")
        parts = {key: _as_minari_can_hold(part) for key, part in children(space).items()}
        is_dict = isinstance(space, spaces.Dict)
        return spaces.Dict(list(parts.items())) if is_dict else spaces.Tuple(parts.values())
    # No picture has these numbers of channels, so Minari must not take the space for an image.
    if is_picture(space) and (space.shape or ())[2:] not in ((), (2,), (3,), (4,)):
        return spaces.Box(0, 255, space.shape, np.uint16)
    return space


def _keys_in(space: Space) -> list[Any]:
    return list(space.keys()) if isinstance(space, spaces.Dict) else []


def _write(group: Any, name: str, value: Any, space: Space | None) -> None:
    if isinstance(value, dict | tuple):
        inner, parts = group.create_group(name), children(space) if space is not None else {}
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            _write(inner, name_of_part(key), part, parts.get(key))
    elif is_picture(space):
        stored = group.create_dataset(name, (len(value),), h5py.vlen_dtype(np.uint8))
        for row, frame in enumerate(value):
            stored[row] = _as_png(frame)
    elif value.dtype.itemsize == 1 and value.size > _LEAST_COMPRESSED:
        group.create_dataset(name, data=value, compression="gzip", compression_opts=1)
    else:
        group.create_dataset(name, data=value)


def _as_png(frame: Array) -> Array:
    file = io.BytesIO()
    Image.fromarray(frame).save(file, format="PNG", compress_level=1)
    return np.frombuffer(file.getvalue(), np.uint8)
