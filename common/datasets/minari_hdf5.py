"""Reads episodes in Minari's HDF5 layout, for spaces without images.

An episode is several small arrays, and opening them is most of the work. h5py's low-level calls do
that several times as fast as Minari's reader, which also opens every entry of the infos.
"""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from gymnasium import spaces

from twinrl.common.core.leaves import Space, children
from twinrl.common.envs.probe import Spaces


def name_of_part(key: str | int) -> str:
    return key if isinstance(key, str) else f"_index_{key}"


def read_episodes(
    path: Path, numbers: Iterable[int], spaces_: Spaces, info_keys: Collection[str]
) -> Iterator[dict[str, Any]]:
    """As Minari's storages give them, but with only these entries of their infos."""
    with h5py.File(path, "r") as file:
        for number in numbers:
            group = h5py.h5g.open(file.id, f"episode_{number}".encode())
            infos = h5py.h5g.open(group, b"infos") if group.links.exists(b"infos") else None
            found = [key for key in info_keys if infos and infos.links.exists(key.encode())]
            yield {
                "id": number,
                "observations": _read(group, "observations", spaces_.observation),
                "actions": _read(group, "actions", spaces_.action),
                "infos": {key: _read(infos, key) for key in found},
                **{key: _read(group, key) for key in ("rewards", "terminations", "truncations")},
            }


def _read(group: Any, name: str, space: Space | None = None) -> Any:
    if space is not None and children(space):
        parts = {
            key: _read(group, f"{name}/{name_of_part(key)}", part)
            for key, part in children(space).items()
        }
        return parts if isinstance(space, spaces.Dict) else tuple(parts.values())
    stored = h5py.h5d.open(group, name.encode())
    values = np.empty(stored.shape, stored.dtype)
    stored.read(h5py.h5s.ALL, h5py.h5s.ALL, values)
    return values
