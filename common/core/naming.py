"""Functions and classes by name, since a run can store nothing more of them."""

import functools
import importlib.machinery
import importlib.util
import os
import pkgutil
import site
import sys
import sysconfig
from pathlib import Path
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
        search_working_folder_for(name)
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        hint = " A module's name has no .py." if ".py:" in name else ""
        raise UsageError(f"cannot import the {what} {name}: {error}.{hint} {remedy}") from error
    # With stored keywords, a function such as os.system would run whatever a run folder asks.
    if _is_part_of_python(found):
        raise UsageError(f"{name} is part of Python itself, and cannot be used as the {what}")
    return found


def search_working_folder_for(name: str) -> None:
    """Put the working folder on the path if the named module is there, and only there.

    Otherwise any file in it could stand in for a package that some library tries to import.
    """
    top = _module_parts(name)[0]
    if top.isidentifier() and top not in sys.modules and not importlib.util.find_spec(top):
        here = os.getcwd()
        if importlib.machinery.PathFinder.find_spec(top, [here]):
            sys.path.append(here)


def files_to_run(name: str) -> list[Path]:
    """What importing `module:name` would execute. Finding that out executes nothing."""
    files, parts, search = [], _module_parts(name), [*sys.path, os.getcwd()]
    for depth, part in enumerate(parts, 1):
        module = ".".join(parts[:depth])
        if module in sys.modules:
            search = list(getattr(sys.modules[module], "__path__", []))
            continue
        # By its last part alone, since the finder would look for its parents among the imported.
        spec = importlib.machinery.PathFinder.find_spec(part, search) if part else None
        if spec is None:
            break
        if spec.origin:
            files.append(Path(spec.origin))
        search = list(spec.submodule_search_locations or [])
    return files


def is_installed(file: Path) -> bool:
    return any(file.is_relative_to(library) for library in _libraries())


@functools.cache
def _libraries() -> list[str]:
    return [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]


def _module_parts(name: str) -> list[str]:
    """Without a colon, any number of the first parts may be the module's."""
    return name.partition(":")[0].split(".")


def _is_part_of_python(thing: Any) -> bool:
    module = getattr(thing, "__module__", None) if hasattr(thing, "__qualname__") else None
    if not module or module.partition(".")[0] not in sys.stdlib_module_names:
        return False
    # A user's own module may have the same name.
    file = getattr(sys.modules.get(module), "__file__", None)
    return file is None or Path(file).is_relative_to(sysconfig.get_path("stdlib"))
