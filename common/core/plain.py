"""Writes users' values as JSON values, so that tuples and keys come back as they were."""

import dataclasses
import json
import logging
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from twinrl.common.core.values import shown
from twinrl.errors import UsageError

log = logging.getLogger(__name__)


def to_plain(value: Any, other: Callable[[Any], Any]) -> Any:
    """Return a copy. `other` is given whatever is not exactly one of Python's own kinds."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if type(value) is list:
        return [to_plain(item, other) for item in value]
    if type(value) is tuple:
        return {"$tuple": [to_plain(item, other) for item in value]}
    if type(value) is not dict:
        return other(value)
    if all(type(key) is str and not key.startswith("$") for key in value):
        return {key: to_plain(item, other) for key, item in value.items()}
    return {"$dict": [[to_plain(x, other) for x in pair] for pair in value.items()]}


def storable(state: Any, what: str) -> Any:
    """Return a copy of a user's state that a checkpoint can hold, or refuse it."""

    def array(value: Any) -> Any:
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            return value.copy()
        if isinstance(value, np.generic) and value.dtype.kind in "biuf":
            return {"$scalar": np.array(value)}
        raise UsageError(
            f"{what} holds {shown(value)}, a {type(value).__name__}. A state holds "
            "only numbers, text, None and numeric arrays, in plain lists, tuples and dicts."
        )

    return to_plain(state, array)


def from_plain(value: Any) -> Any:
    if isinstance(value, list):
        return [from_plain(item) for item in value]
    if isinstance(value, np.ndarray):
        return value.copy()
    if not isinstance(value, Mapping):
        return value
    if value.keys() == {"$tuple"}:
        return tuple(from_plain(value["$tuple"]))
    if value.keys() == {"$dict"}:
        return dict(from_plain(value["$dict"]))
    if value.keys() == {"$scalar"}:
        return value["$scalar"][()]
    return {key: from_plain(item) for key, item in value.items()}


def stored_settings(config: Any) -> dict[str, Any]:
    """A config as config.json holds it. `from_plain` gives its dicts back."""

    def as_json(value: Any) -> Any:
        kind = next((kind for kind in (dict, tuple, list) if isinstance(value, kind)), None)
        stored = kind(value) if kind else json.loads(json.dumps(value))
        if not isinstance(value, float):
            log.warning(f"warning: the {type(value).__name__} {value!r} is stored as {stored!r}")
        return to_plain(stored, as_json)

    settings = dataclasses.asdict(config)
    return {k: to_plain(x, as_json) if isinstance(x, dict) else x for k, x in settings.items()}
