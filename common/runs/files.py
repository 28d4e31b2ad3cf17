"""The format version, and writes that a crash cannot leave half done."""

import os
from pathlib import Path

from twinrl.errors import UsageError

FORMAT_VERSION = 1


def check_version(version: object, path: Path) -> None:
    if str(version) != str(FORMAT_VERSION):
        raise UsageError(
            f"{path} has format version {version}, but this twinrl reads version "
            f"{FORMAT_VERSION}. Upgrade twinrl to open it."
        )


def write_atomically(path: Path, data: bytes) -> None:
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
