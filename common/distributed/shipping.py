"""Takes the user's own modules to another machine, as source text, so no folder need be shared."""

import importlib.abc
import importlib.machinery
import linecache
import site
import sys
import sysconfig
import tokenize
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

#: A program's own main module is not among them: what it defines is pickled by value.
_NEVER = ("twinrl", "ray", "__main__", "__mp_main__")


class Module(NamedTuple):
    #: Where it was. A package without an __init__.py has no file.
    file: str | None
    source: str
    #: Only a package has them.
    folders: list[str] | None


def own_modules() -> dict[str, Module]:
    """Those that have been imported from outside Python's installation, with their packages."""
    found: dict[str, Module] = {}
    #: Packages with a part that is installed or compiled. Every machine must have them already.
    installed = set(_NEVER)
    places = tuple(_installation())
    for name, module in list(sys.modules.items()):
        top, spec = name.partition(".")[0], _spec_of(module)
        if top in installed or spec is None or spec.name != name:
            continue
        file = spec.origin if spec.has_location else None
        folders = spec.submodule_search_locations
        paths = [file] if file else list(folders or [])
        if not paths or (file and not file.endswith(".py")) or _any_is_in(paths, places):
            installed.add(top)
        elif not file:
            found[name] = Module(None, "", paths)
        else:
            found |= _read(name, Path(file))
    return {name: x for name, x in found.items() if name.partition(".")[0] not in installed}


def _spec_of(module: Any) -> importlib.machinery.ModuleSpec | None:
    # Not by getattr, which would wake a module that is loaded lazily.
    is_module = issubclass(type(module), ModuleType)
    return object.__getattribute__(module, "__dict__").get("__spec__") if is_module else None


def _installation() -> Iterator[Path]:
    folders = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    for folder in (*folders, *site.getsitepackages(), site.getusersitepackages()):
        yield from {Path(folder), Path(folder).resolve()}


def _any_is_in(paths: list[str], places: tuple[Path, ...]) -> bool:
    return any(Path(path).is_relative_to(place) for path in paths for place in places)


def _read(name: str, file: Path) -> dict[str, Module]:
    """A package comes whole, since it may import some of its modules only later."""
    is_package, found = file.name == "__init__.py", {}
    with suppress(OSError, SyntaxError, UnicodeError), tokenize.open(file) as text:
        found[name] = Module(str(file), text.read(), [str(file.parent)] if is_package else None)
    if is_package:
        for inner in file.parent.glob("*.py"):
            found |= _read(f"{name}.{inner.stem}", inner) if inner != file else {}
        for inner in file.parent.glob("*/__init__.py"):
            found |= _read(f"{name}.{inner.parent.name}", inner)
    return found


class Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """It goes before the files of this machine, which may be other versions, or be edited."""

    def __init__(self, modules: Mapping[str, Module]) -> None:
        self._modules = modules

    def find_spec(self, fullname: str, *_: Any, **__: Any) -> importlib.machinery.ModuleSpec | None:
        if fullname not in self._modules:
            return None
        file, _source, folders = self._modules[fullname]
        spec = importlib.machinery.ModuleSpec(fullname, self, origin=file)
        # With its own __file__, it finds its data wherever that path exists.
        spec.has_location, spec.submodule_search_locations = file is not None, folders
        return spec

    def exec_module(self, module: ModuleType) -> None:
        file, source, _ = self._modules[module.__name__]
        if file:
            # For tracebacks.
            linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
            exec(compile(source, file, "exec", dont_inherit=True), vars(module))
