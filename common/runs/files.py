"""The format version, and the files that have one."""

import json
import os
from pathlib import Path
from typing import Any

from twinrl.common.core.writing import write_atomically
from twinrl.errors import UsageError

FORMAT_VERSION = 1
#: In a weights file, the JSON object of what it takes to use them besides the networks.
NOTES = "twinrl_notes"


def check_version(version: object, path: Path) -> None:
    """Accept this format and every earlier one."""
    text = str(version)
    if not text.isdecimal() or int(text) < 1:
        raise UsageError(f"{path} is damaged: {version!r} is not a format version")
    if int(text) > FORMAT_VERSION:
        raise UsageError(
            f"{path} has format version {version}, but this twinrl reads up to version "
            f"{FORMAT_VERSION}. Upgrade twinrl to open it."
        )


def require_utf8(path: Path) -> None:
    """safetensors and most terminals take no other path."""
    try:
        str(path).encode()
    except UnicodeEncodeError:
        raise UsageError(f"the path {os.fsencode(path)!r} is not UTF-8; use one that is") from None


def read_versioned_json(path: Path, *keys: str) -> dict[str, Any]:
    """Read a JSON object that has this format's version, and the given keys."""
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise UsageError(f"{path} is damaged: {error}") from error
    if not isinstance(content, dict) or "format_version" not in content:
        raise UsageError(f"{path} is damaged, or not from twinrl: it has no format_version")
    check_version(content["format_version"], path)
    if missing := [key for key in keys if key not in content]:
        raise UsageError(f"{path} is damaged: it has no {missing[0]}")
    return content


def write_versioned_json(path: Path, content: dict[str, Any], indent: int | None = 1) -> None:
    text = json.dumps({"format_version": FORMAT_VERSION, **content}, indent=indent)
    write_atomically(path, text.encode())
