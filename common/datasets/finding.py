"""From what a user gave as a dataset to a `Dataset`."""

import os
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from twinrl.common.core.config import COLUMN_SETTINGS, Config
from twinrl.common.core.settings import checked, flag
from twinrl.common.core.values import shown
from twinrl.common.datasets import array_files
from twinrl.common.datasets.arrays import ArrayDataset
from twinrl.common.datasets.dataset import Dataset
from twinrl.common.datasets.logs import SUFFIXES, read_log
from twinrl.common.datasets.minari_folder import METADATA, folder_of, is_id, require_minari
from twinrl.common.datasets.table import flattened
from twinrl.errors import UsageError


def name_of_dataset(given: Any, folder: Path = Path()) -> str:
    """What a run stores: an id, a whole path, or a name in angle brackets. It opens nothing."""
    if isinstance(given, Mapping):
        return "<arrays>"
    if hasattr(given, "episode_indices"):
        return f"<{given.id}>"
    if hasattr(given, "columns"):
        return "<table>"
    if not isinstance(given, str | os.PathLike) or not str(given):
        raise UsageError(
            f"a dataset is a path, a Minari dataset or its id, a DataFrame or a dict of arrays, "
            f"not {shown(given)}"
        )
    path = folder / Path(given).expanduser()
    is_here = path.is_file() or (path / METADATA).exists()
    if isinstance(given, str) and (given.startswith("<") or (is_id(given) and not is_here)):
        return given
    return os.path.abspath(path)


def find_dataset(given: Any, settings: Mapping[str, Any] | None = None) -> Dataset:
    """Of the `settings`, it reads those that name a table's columns."""
    name, columns = name_of_dataset(given), {}
    for setting in COLUMN_SETTINGS:
        if named := checked(Config, setting, (settings or {}).get(setting)):
            columns[setting] = (named,) if isinstance(named, str) else named
    if hasattr(given, "columns") or (name.lower().endswith(SUFFIXES) and os.path.isfile(name)):
        return read_log(given, name, columns)
    if columns and not name.lower().endswith(SUFFIXES) and not name.startswith("<table"):
        raise UsageError(f"{flag(min(columns))} is for a table, which {name} is not")
    if isinstance(given, Mapping):
        arrays = dict(flattened(given))
        return ArrayDataset(name, lambda: nullcontext(arrays))
    if hasattr(given, "episode_indices"):
        return _minari(name, Path(given.storage.data_path).parent, given)
    if name.startswith("<"):
        raise UsageError(
            f"the dataset {name} was given from Python, and is not stored; pass it as dataset="
        )
    path = folder_of(name) if is_id(name) else Path(name)
    if path.is_file():
        return ArrayDataset(name, lambda: array_files.opened(path))
    if path.is_dir():
        # Minari's own `data_path` is the inner folder.
        return _minari(name, path.parent if (path / METADATA.name).exists() else path)
    remedy = f". Record it, or fetch it with: minari download {name}" if is_id(name) else ""
    raise UsageError(f"there is no dataset at {path}{remedy}")


def _minari(name: str, folder: Path, opened: Any = None) -> Dataset:
    require_minari()
    from twinrl.common.datasets.minari_reading import MinariDataset

    return MinariDataset(name, folder, opened)
