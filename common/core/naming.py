"""Functions and classes by name, since a run can store nothing more of them."""

import pkgutil
from typing import Any

from twinrl.errors import UsageError


def name_of(thing: Any) -> str:
    """`module:name`, or a name in angle brackets for what cannot be imported."""
    own = getattr(thing, "__qualname__", None)
    if own is None:
        inner = getattr(thing, "func", thing)
        return f"<{getattr(inner, '__name__', type(inner).__name__)}>"
    name = f"{thing.__module__}:{own}"
    try:
        return name if pkgutil.resolve_name(name) == thing else f"<{own}>"
    except (ImportError, AttributeError, ValueError):
        return f"<{thing.__name__.strip('<>')}>"


def find(name: str, setting: str) -> Any:
    """Import what `name_of` named, or what a user wrote for `setting`."""
    remedy = f"Name it as module:name, or from Python pass the object itself as {setting}=."
    what = {"env": "environment", "eval_env": "environment"}.get(setting, setting)
    if name.startswith("<"):
        raise UsageError(f"the {what} {name} was given from Python, and is not stored. {remedy}")
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        hint = " A module's name has no .py." if ".py:" in name else ""
        raise UsageError(f"cannot import the {what} {name}: {error}.{hint} {remedy}") from error
