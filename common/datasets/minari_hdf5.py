"""Reads episodes in Minari's HDF5 layout.

An episode is several small arrays, and opening them is most of the work. h5py's low-level calls do
that several times as fast as Minari's reader, which also opens every entry of the infos.
Whether an array holds image files shows in the array, where Minari's versions have different rules.
"""

import io
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from gymnasium import spaces

from twinrl.common.core.leaves import Space, leaves, put_together
from twinrl.common.envs.traits import Spaces


def name_of_part(key: str | int) -> str:
    return key if isinstance(key, str) else f"_index_{key}"


def arrays_of(kind: str, space: Space) -> Iterator[tuple[str, Space]]:
    """Each leaf of the "observations" or the "actions", after its name within an episode."""
    for path, leaf in leaves(space):
        yield "/".join([kind, *map(name_of_part, path)]), leaf


def read_episodes(
    path: Path, spaces_: Spaces, info_keys: Collection[str] | None, numbers: Iterable[int]
) -> Iterator[dict[str, Any]]:
    """As Minari's storages give them, but with only these entries of their infos, if not None."""
    with h5py.File(path, "r") as file:
        for number in numbers:
            group = h5py.h5g.open(file.id, f"episode_{number}".encode())
            yield {
                "id": number,
                "observations": _nested(group, "observations", spaces_.observation),
                "actions": _nested(group, "actions", spaces_.action),
                "infos": _infos(group, info_keys),
                **{key: _read(group, key) for key in ("rewards", "terminations", "truncations")},
            }


def _infos(episode: Any, keys: Collection[str] | None) -> dict[str, Any]:
    if not episode.links.exists(b"infos"):
        return {}
    infos = h5py.h5g.open(episode, b"infos")
    if keys is None:
        return _whole(h5py.Group(infos))
    return {key: _read(infos, key) for key in keys if infos.links.exists(key.encode())}


def _whole(group: h5py.Group) -> dict[str, Any]:
    return {key: _whole(x) if isinstance(x, h5py.Group) else x[()] for key, x in group.items()}


def _nested(group: Any, kind: str, space: Space) -> Any:
    return put_together(space, (_read(group, name, leaf) for name, leaf in arrays_of(kind, space)))


def _read(group: Any, name: str, space: Space | None = None) -> Any:
    stored = h5py.h5d.open(group, name.encode())
    if space is not None and len(space.shape or ()) > 1 and _holds_files(stored, space):
        from PIL import Image

        return np.array([Image.open(io.BytesIO(file)) for file in h5py.Dataset(stored)[()]])
    values = np.empty(stored.shape, stored.dtype)
    stored.read(h5py.h5s.ALL, h5py.h5s.ALL, values)
    return values


def _holds_files(stored: Any, space: Space) -> bool:
    """Files that happen to be equally long are stored as the rows of a table."""
    is_table = stored.dtype == np.uint8 and stored.rank == 2
    return bool(stored.dtype == object or (is_table and stored.shape[1] != spaces.flatdim(space)))
