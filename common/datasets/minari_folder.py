"""Where a Minari dataset lies, and what its metadata says."""

import importlib
import json
import re
from pathlib import Path
from typing import Any

from twinrl.common.core.extras import require_extra
from twinrl.errors import UsageError

METADATA = Path("data", "metadata.json")
EPISODES = Path("data", "main_data.hdf5")
#: Where a recording keeps its newest episodes.
WAITING = "recording"
#: The key of the metadata that holds what Minari has no place for.
OWN = "twinrl"
_ID = re.compile(r"([\w-]{2,}/)*[\w-]+-v\d+")


def require_minari() -> None:
    """Before any module that reads or writes its files is imported."""
    for module in ("minari", "h5py"):
        require_extra(module, "Minari datasets need")


def from_minari(module: str = "") -> Any:
    require_minari()
    return importlib.import_module(f"minari.{module}" if module else "minari")


def waiting(folder: Path) -> list[Path]:
    """The files of recorded episodes that have yet to join the dataset, in order."""
    return sorted((folder / WAITING).glob("until-*.hdf5"))


def is_id(name: str) -> bool:
    return bool(_ID.fullmatch(name))


def folder_of(dataset_id: str) -> Path:
    folder: Path = from_minari("storage").get_dataset_path(dataset_id)
    return folder


def read_metadata(folder: Path) -> dict[str, Any]:
    file = folder / METADATA
    if not file.is_file():
        raise UsageError(f"{folder} is not a Minari dataset: it has no {METADATA}")
    try:
        metadata = json.loads(file.read_bytes())
    except ValueError as error:
        raise UsageError(f"{file} is damaged: {error}") from error
    for key, kind in {"total_episodes": int, "total_steps": int, "data_format": str}.items():
        if not isinstance(metadata, dict) or not isinstance(metadata.get(key), kind):
            raise UsageError(f"{file} is damaged: it has no {key}")
    return dict(metadata)
