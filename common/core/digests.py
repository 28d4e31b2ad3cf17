"""Tells users' functions, classes and objects apart by content, where their names would not.

A digest covers their code and the values that they were given. It leaves out seeds, secrets, and
what their own code changes as it runs. Installed libraries count by name.
"""

import functools
import hashlib
import inspect
import re
import sys
from collections import deque
from collections.abc import Collection, Mapping
from contextlib import suppress
from enum import Enum
from pathlib import Path, PurePath
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from twinrl.common.core import naming, secrets
from twinrl.common.core.source_code import names_changed, names_read, text_of

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, PurePath, Enum, np.generic)
#: No score depends on these, or the runs of one experiment differ in them.
_INCIDENTAL = re.compile(r"(^|_)(seeds?|rng|np_random|log_?dir|verbose|render_mode)(_|$)", re.I)
#: Of a larger array, only evenly spaced entries are read.
_MOST_ENTRIES = 2**25
_DEEPEST = 40


def digest(thing: Any) -> str:
    return hashlib.sha256(repr(_Describer().describe(thing)).encode()).hexdigest()[:12]


def is_from_a_library(thing: Any) -> bool:
    """For a function or a class."""
    name = _module_of(thing)
    file = getattr(sys.modules.get(name), "__file__", None)
    if name.partition(".")[0] == "twinrl" or name in sys.builtin_module_names:
        return True
    return file is not None and naming.is_installed(Path(file))


def _module_of(thing: Any) -> str:
    """A class that an extension makes, as SWIG does for Box2D, may have none."""
    return getattr(thing, "__module__", None) or "builtins"


class _Describer:
    def __init__(self) -> None:
        #: Each object is held, or another could take its id.
        self._seen: dict[int, tuple[Any, Any]] = {}
        self._depth = 0

    def describe(self, thing: Any) -> Any:
        """As nested lists of plain values."""
        if isinstance(thing, np.generic):
            thing = thing.item()
        if isinstance(thing, _PLAIN):
            return secrets.hidden(thing) if isinstance(thing, str) else repr(thing)
        if id(thing) not in self._seen and self._depth < _DEEPEST:
            self._seen[id(thing)], self._depth = (thing, "a cycle"), self._depth + 1
            text = repr(self._describe(thing)).encode()
            self._seen[id(thing)] = thing, hashlib.sha256(text).hexdigest()
            self._depth -= 1
        return self._seen.get(id(thing), (None, None))[1]

    def _describe(self, thing: Any) -> Any:
        if isinstance(thing, Mapping):
            return self._named(thing)
        if isinstance(thing, list | tuple | deque):
            return [self.describe(item) for item in thing]
        if isinstance(thing, set | frozenset):
            return sorted(str(self.describe(item)) for item in thing)
        if isinstance(thing, functools.partial):
            return self.describe([thing.func, thing.args, thing.keywords])
        if isinstance(thing, MethodType):
            return self.describe([thing.__name__, thing.__self__])
        if isinstance(thing, FunctionType):
            return self._function(thing, names_changed(thing.__code__))
        if isinstance(thing, type):
            return self._class(thing)
        if isinstance(thing, ModuleType) or inspect.isbuiltin(thing):
            return thing.__name__
        # Tables and tensors, but not arrays that lie in files.
        if isinstance(thing, np.ndarray) or any(
            hasattr(type(thing), x) for x in ("to_numpy", "numpy")
        ):
            with suppress(TypeError, ValueError, RuntimeError):
                return self._array(np.asarray(thing))
        return self._object(thing)

    def _named(self, values: Mapping[Any, Any], changed: Collection[str] = ()) -> Any:
        return [
            [self.describe(name), self.describe(value)]
            for name, value in list(values.items())
            if name not in changed and not _INCIDENTAL.search(str(name))
            if not (secrets.is_secret(name) and secrets.secrets_in({name: value}))
        ]

    def _array(self, array: np.ndarray[Any, Any]) -> Any:
        sample = array.flat[:: array.size // _MOST_ENTRIES + 1]
        if array.dtype == object:
            return self.describe(sample.tolist())
        return [array.shape, str(array.dtype), hashlib.sha256(sample.tobytes()).hexdigest()]

    def _function(self, function: FunctionType, changed: Collection[str]) -> Any:
        code, values = function.__code__, {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):
                values[name] = cell.cell_contents
        if is_from_a_library(function):
            return [function.__qualname__, self._named(values)]
        used = sorted(names_read(code) & function.__globals__.keys())
        values |= {name: function.__globals__[name] for name in used}
        parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
        defaults = {x.name: x.default for x in parameters if x.default is not x.empty}
        return [text_of(code), self._named(values, changed), self._named(defaults)]

    def _class(self, kind: type) -> Any:
        changed = _changed_by(kind)
        parts: list[Any] = []
        for base in kind.__mro__:
            if is_from_a_library(base):
                return [*parts, base.__qualname__]
            functions = _functions_of(base)
            parts += [
                self._function(x, changed | names_changed(x.__code__)) for x in functions.values()
            ]
            values = {k: x for k, x in vars(base).items() if k not in functions and k[:2] != "__"}
            parts.append(self._named(values, _attributes(changed | _filled_by_init(base))))
        return parts

    def _object(self, thing: Any) -> Any:
        kind, values = type(thing), dict(getattr(thing, "__dict__", {}))
        if _module_of(kind).partition(".")[0] == "twinrl":
            return kind.__qualname__
        given = {name for x in _parameters_of(kind) for name in (x, f"_{x}")}
        if is_from_a_library(kind):
            # Gymnasium's environments keep their arguments in a spec, and vectors their members.
            kept = {k: x for k, x in values.items() if k in given | {"spec", "envs"}}
        else:
            # An argument counts even if it is only where a number starts.
            starts = {name for name in given if isinstance(values.get(name), _PLAIN)}
            changed = _attributes(_changed_by(kind)) - starts | {"step", "_cached_spec"}
            kept = {name: x for name, x in values.items() if name not in changed}
        return [self.describe(kind), self._named(dict(sorted(kept.items())))]


def _functions_of(kind: type) -> dict[str, FunctionType]:
    functions = {}
    for name, member in vars(kind).items():
        if isinstance(member, classmethod | staticmethod):
            member = member.__func__
        elif isinstance(member, property):
            member = member.fget
        if isinstance(member, FunctionType):
            functions[name] = member
    return functions


def _changed_by(kind: type) -> set[str]:
    """What the methods of a user's class change after its constructor."""
    own = [base for base in kind.__mro__ if not is_from_a_library(base)]
    methods = [x for base in own for k, x in _functions_of(base).items() if k != "__init__"]
    return set().union(*(names_changed(method.__code__) for method in methods))


def _filled_by_init(kind: type) -> set[str]:
    """As with a class's list of its instances."""
    init = _functions_of(kind).get("__init__")
    return names_changed(init.__code__) if init else set()


def _attributes(changed: Collection[str]) -> set[str]:
    return {name[1:] for name in changed if name.startswith(".")}


def _parameters_of(kind: type) -> Collection[str]:
    with suppress(TypeError, ValueError):
        return inspect.signature(kind.__init__).parameters.keys()  # type: ignore[misc]
    return ()
