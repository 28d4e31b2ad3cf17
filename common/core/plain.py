"""Writes users' values as JSON values, so that tuples and keys come back as they were."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from twinrl.common.core.secrets import hidden
from twinrl.common.core.values import shown
from twinrl.errors import UsageError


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
    """A config as config.json holds it, without secrets. `from_plain` gives its dicts back."""

    def as_json(value: Any) -> Any:
        if not isinstance(value, float):
            raise UsageError(
                f"a run stores its settings as JSON, and would get this {type(value).__name__} "
                "back as something else. Use plain dicts, lists, tuples, numbers and text"
            )
        return float(value)

    settings = {field.name: getattr(config, field.name) for field in dataclasses.fields(config)}
    return {
        name: to_plain(hidden(x), as_json) if isinstance(x, dict) else x
        for name, x in settings.items()
    }
