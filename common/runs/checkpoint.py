"""A state on disk, as JSON and safetensors. docs/runs.md describes the format.

New data files are written beside the old ones, and replacing `manifest.json` switches from one
set to the other. At every moment the manifest therefore names a complete checkpoint. A data file
that has not changed belongs to both sets, and is not written again.
"""

import functools
import itertools
import json
import uuid
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from twinrl.backends.state import State
from twinrl.backends.tensor import Array
from twinrl.common.core.writing import write_atomically
from twinrl.common.runs.files import FORMAT_VERSION, read_versioned_json
from twinrl.errors import UsageError

MANIFEST = "manifest.json"
#: Data is written in files of about this size, so that saving needs little extra memory.
SHARD_BYTES = 2**24


def save_checkpoint(folder: Path, state: State) -> None:
    folder.mkdir(exist_ok=True)
    writer = _Writer(folder)
    try:
        tree = writer.encode(state)
        writer.flush()
        writer.write("json", json.dumps(tree).encode())
        manifest = {"format_version": FORMAT_VERSION, "files": writer.files}
        write_atomically(folder / MANIFEST, json.dumps(manifest, indent=2).encode())
    finally:
        # Whether or not the switch happened, only what the manifest now names is needed.
        in_use = _listed_files(folder) if (folder / MANIFEST).exists() else {}
        for path in [*folder.glob("state-*"), *folder.glob(".*.partial")]:
            if path.name not in in_use:
                path.unlink()


def load_checkpoint(folder: Path) -> State:
    files = _listed_files(folder)
    names = list(files)

    def read(name: str) -> bytes:
        path = folder / name
        if not path.is_file():
            raise UsageError(f"the checkpoint is damaged: {path} is missing")
        data = path.read_bytes()
        if zlib.crc32(data) != files[name]:
            raise UsageError(f"{path} is damaged: its checksum is not the one in {MANIFEST}")
        return data

    @functools.lru_cache(maxsize=1)
    def shard(number: int) -> dict[str, Array]:
        return safetensors.numpy.load(read(names[number]))

    def decode(node: Any) -> Any:
        if isinstance(node, list):
            return [decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        if "$array" in node:
            pieces = [shard(number)[key] for number, key in node["$array"]]
            return np.concatenate(pieces).reshape(node["shape"])
        if "$bytes" in node:
            pairs = ((decode(data).tobytes(), decode(ends)) for data, ends in node["$bytes"])
            return [data[a:b] for data, ends in pairs for a, b in itertools.pairwise([0, *ends])]
        return {key: decode(value) for key, value in node.items()}

    state: State = decode(json.loads(read(names[-1])))
    return state


def _listed_files(folder: Path) -> dict[str, int]:
    files = read_versioned_json(folder / MANIFEST, "files")["files"]
    if not (isinstance(files, dict) and files and list(files)[-1].endswith(".json")):
        raise UsageError(f"{folder / MANIFEST} is damaged: it names no state")
    return files


class _Writer:
    def __init__(self, folder: Path) -> None:
        #: Each file's CRC-32, in the order written.
        self.files: dict[str, int] = {}
        self._folder = folder
        self._earlier: list[tuple[str, int]] = []
        with suppress(OSError, UsageError):
            # Not the JSON, whose new name is what gives every checkpoint a manifest of its own.
            self._earlier = list(_listed_files(folder).items())[:-1]
        self._prefix = f"state-{uuid.uuid4().hex[:8]}"
        self._arrays: dict[str, Array] = {}
        self._size = 0

    def encode(self, node: Any) -> Any:
        """Return `node` as JSON values, with references in place of its arrays."""
        if isinstance(node, np.ndarray):
            flat = np.ascontiguousarray(node).reshape(-1)
            length = SHARD_BYTES // flat.itemsize
            starts = range(0, max(len(flat), 1), length)
            return {
                "$array": [self._add(flat[i : i + length]) for i in starts],
                "shape": node.shape,
            }
        if isinstance(node, list) and node and isinstance(node[0], bytes):
            return {"$bytes": [self._encode_bytes(group) for group in _groups(node)]}
        if isinstance(node, dict):
            return {key: self.encode(value) for key, value in node.items()}
        if isinstance(node, list | tuple):
            return [self.encode(item) for item in node]
        return node.item() if isinstance(node, np.generic) else node

    def _encode_bytes(self, group: list[bytes]) -> list[Any]:
        ends = np.cumsum([len(item) for item in group], dtype=np.int64)
        return [self.encode(np.frombuffer(b"".join(group), np.uint8)), self.encode(ends)]

    def _add(self, array: Array) -> tuple[int, str]:
        if self._size >= SHARD_BYTES:
            self.flush()
        key = str(len(self._arrays))
        self._arrays[key] = array
        self._size += array.nbytes
        return len(self.files), key

    def flush(self) -> None:
        self.write("safetensors", safetensors.numpy.save(self._arrays))
        self._arrays, self._size = {}, 0

    def write(self, extension: str, data: bytes) -> None:
        checksum = zlib.crc32(data)
        if not (name := self._earlier_copy(data, checksum)):
            name = f"{self._prefix}-{len(self.files)}.{extension}"
            write_atomically(self._folder / name, data)
        self.files[name] = checksum

    def _earlier_copy(self, data: bytes, checksum: int) -> str | None:
        """The last checkpoint's file in the next place, if it holds exactly this data."""
        with suppress(IndexError, OSError):
            name, earlier_checksum = self._earlier[len(self.files)]
            if checksum == earlier_checksum and (self._folder / name).read_bytes() == data:
                return name
        return None


def _groups(items: Iterable[bytes]) -> Iterator[list[bytes]]:
    group: list[bytes] = []
    size = 0
    for item in items:
        if size + len(item) > SHARD_BYTES and group:
            yield group
            group, size = [], 0
        group.append(item)
        size += len(item)
    yield group
