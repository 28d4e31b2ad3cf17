"""Where a user's own algorithm is defined: `file.py:Class` or `module:Class`."""

import hashlib
import importlib.util
import inspect
import pkgutil
import sys
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from twinrl.common.core import naming
from twinrl.errors import UsageError

T = TypeVar("T")


def is_source(text: str) -> bool:
    return text.endswith(".py") or ":" in text


def files_to_run(source: str) -> list[Path]:
    """What `find_class` would execute."""
    place, _ = _split(source)
    return [Path(place).expanduser()] if place.endswith(".py") else naming.files_to_run(place)


def _split(source: str) -> tuple[str, str]:
    place, _, name = (source, "", "") if source.endswith(".py") else source.rpartition(":")
    return place, name


def find_class(source: str, base: type[T]) -> type[T]:
    """`file.py` alone will do if it defines just one algorithm."""
    place, name = _split(source)
    try:
        module = _run_file(Path(place)) if place.endswith(".py") else _import(place)
    except (ImportError, OSError, ValueError) as error:
        raise UsageError(f"cannot import the algorithm {source}: {error}") from error
    found = {
        key: value
        for key, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, base)
        if key == name or (not name and value.__module__ == module.__name__)
    }
    whole = [key for key, value in found.items() if not inspect.isabstract(value)]
    if len(whole) > 1:
        raise UsageError(f"{place} defines {' and '.join(whole)}; name one, as {place}:{whole[0]}")
    if whole:
        return found[whole[0]]
    for key, value in found.items():
        missing = ", ".join(sorted(getattr(value, "__abstractmethods__", ())))
        raise UsageError(f"{key} in {place} must define {missing}")
    raise UsageError(f"{place} defines no algorithm {name}".rstrip())


def _import(name: str) -> Any:
    naming.search_working_folder_for(name)
    try:
        return pkgutil.resolve_name(name)
    except AttributeError:
        # That hides why a submodule could not be imported. This raises the reason.
        return importlib.import_module(name)


def _run_file(path: Path) -> ModuleType:
    path = path.expanduser().resolve(strict=True)
    # Its own name might be that of another module, such as `random`.
    name = f"algorithm_{hashlib.sha256(bytes(path)).hexdigest()[:16]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None
        assert spec.loader is not None
        # As under `python file.py`, it can import its neighbours. So it can the project around it.
        sys.path.append(str(path.parent))
        if path.is_relative_to(Path.cwd()):
            sys.path.append(str(Path.cwd()))
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
