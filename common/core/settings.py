"""Declares a setting, and checks a value that is given for it."""

import copy
import dataclasses
import difflib
import functools
import json
import math
import numbers
import operator
import types
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np

from twinrl.errors import UsageError

T = TypeVar("T")
#: Given a config and an environment spec, says why a setting "has no effect ...", if it has none.
Need: TypeAlias = Callable[[Any, Any], str | None]

_BOUNDS = {"at_least": operator.ge, "above": operator.gt, "at_most": operator.le}
_WANTED: dict[type, str] = {
    int: "a whole number below 2**63",
    float: "a finite number",
    dict: "a JSON object",
    str: "text",
    bool: "true or false",
}
_PLURALS: dict[type, str] = {int: "whole numbers", float: "numbers", str: "words"}


def setting(
    default: T,
    help: str,
    *,
    at_least: float | None = None,
    above: float | None = None,
    at_most: float | None = None,
    choices: Sequence[str] | None = None,
    alone: str | None = None,
    on_load: Literal["match", "inherit"] | None = None,
    needs: str | Need | Sequence[str | Need] = (),
) -> T:
    """Declare a field of a config. It becomes a flag and a keyword, whose values are checked.

    Args:
        default: Its value, unless a preset or the user gives another.
        help: Its line in --help.
        at_least: The lowest value allowed.
        above: A limit that values must exceed.
        at_most: The highest value allowed.
        choices: The words allowed.
        alone: The choice that the flag means without a value, and the keyword as True.
        on_load: For a setting that decides what weights compute, and so is saved with them.
            Loading them brings its value along. If the user chose another, "match" refuses the
            weights, and "inherit" keeps the user's.
        needs: What it means nothing without, and is refused without: the name of a setting that
            must be on, a function of the config and the environment spec that returns why it has
            no effect or else None, or a list of those.
    """
    rules = {"at_least": at_least, "above": above, "at_most": at_most, "choices": choices}
    notes: dict[str, Any] = {"help": help, "alone": alone, "on_load": on_load}
    listed = [needs] if isinstance(needs, str) or callable(needs) else needs
    notes["needs"] = [switch_on(need) if isinstance(need, str) else need for need in listed]
    return dataclasses.field(default=default, metadata=notes | rules)


def switch_on(name: str) -> Need:
    return lambda config, _: None if getattr(config, name) else f"without {flag(name)}"


def one_of(name: str, *values: str) -> Need:
    """For a setting's `needs`: the setting `name` must have one of the `values`."""

    def why_not(config: Any, _: Any) -> str | None:
        value = getattr(config, name)
        return None if value in values else f"with {flag(name)} {value}"

    return why_not


def playing(config: Any, env_spec: Any) -> None:
    """For a setting's `needs`. It stands for what only the algorithm knows: that it is online."""


def continuous_actions(config: Any, env_spec: Any) -> str | None:
    has_them = env_spec.actions.num_continuous
    return None if has_them else f"on {env_spec.id}, which has no continuous actions"


def in_games(config: Any, env_spec: Any) -> str | None:
    return None if env_spec.game else f"on {env_spec.id}, which is not a PettingZoo game"


def saved_with_weights(config: Any) -> dict[str, str]:
    """The settings that have an `on_load`, each with it."""
    fields = dataclasses.fields(config)
    return {x.name: x.metadata["on_load"] for x in fields if x.metadata.get("on_load")}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def suggestion(word: str, known: Iterable[str]) -> str:
    matches = difflib.get_close_matches(word, list(known), n=1)
    return f"; did you mean {matches[0]}?" if matches else ""


class SettingType(NamedTuple):
    """What a setting's annotation says."""

    #: Of the value, or of each item if there are several.
    kind: type
    several: bool
    optional: bool
    choices: Sequence[Any]


def setting_types(config_type: type[Any]) -> dict[str, SettingType]:
    return _read_types(typing.cast(Any, config_type))


def checked(config_type: type[Any], name: str, value: Any) -> Any:
    """Return one setting's value in its plain form, or refuse it."""
    declared = setting_types(config_type)[name]
    rules = config_type.__dataclass_fields__[name].metadata
    if rules.get("alone") and isinstance(value, bool):
        value = rules["alone"] if value else None
    if value is None and declared.optional:
        return None
    if not declared.several:
        return _checked_item(name, value, declared, rules)
    if isinstance(value, str) and name.endswith("_columns"):
        value = [value]
    if not isinstance(value, list | tuple):
        raise UsageError(f"{flag(name)} must be a list of {_PLURALS[declared.kind]}, not {value!r}")
    return tuple(_checked_item(name, item, declared, rules) for item in value)


@functools.cache
def _read_types(config_type: Any) -> dict[str, SettingType]:
    hints = typing.get_type_hints(config_type)
    return {f.name: _read_type(f, hints[f.name]) for f in dataclasses.fields(config_type)}


def _read_type(field: "dataclasses.Field[Any]", annotation: Any) -> SettingType:
    hint, optional, choices = annotation, False, field.metadata.get("choices") or ()
    if typing.get_origin(hint) in (types.UnionType, typing.Union):
        members = [x for x in typing.get_args(hint) if x is not types.NoneType]
        hint, optional = members[0], types.NoneType in typing.get_args(hint)
    several = tuple in (hint, typing.get_origin(hint))
    if several:
        hint = typing.get_args(hint)[0] if typing.get_args(hint) else int
    if typing.get_origin(hint) is typing.Literal:
        choices = typing.get_args(hint)
        hint = type(choices[0])
    kind = typing.get_origin(hint) or hint
    if kind not in (_PLURALS if several else _WANTED):
        raise UsageError(
            f"the setting {field.name} has the type {annotation}. Use bool, int, float, str, dict, "
            "a Literal, or a tuple of int, float or str, with or without `| None`."
        )
    return SettingType(kind, several, optional, choices)


def _checked_item(name: str, given: Any, declared: SettingType, rules: Mapping[str, Any]) -> Any:
    value = _convert(name, given, declared.kind)
    if declared.choices and value not in declared.choices:
        allowed = " or ".join(map(str, declared.choices))
        raise UsageError(f"{flag(name)} must be {allowed}, not {value!r}")
    for bound, holds in _BOUNDS.items():
        if rules.get(bound) is not None and not holds(value, rules[bound]):
            raise UsageError(
                f"{flag(name)} must be {bound.replace('_', ' ')} {rules[bound]}, not {value}"
            )
    return value


def _convert(name: str, value: Any, kind: type) -> Any:
    """Turn what users pass, such as 1e6 or a NumPy number, into a plain JSON value."""
    if isinstance(value, np.generic):
        value = value.item()
    number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if kind is int and number and abs(value) < 2**63 and value == int(value):
        return int(value)
    if kind is float and number and math.isfinite(value):
        return float(value)
    if kind is dict and isinstance(value, dict):
        try:
            json.dumps(value)
        except TypeError as error:
            raise UsageError(f"{flag(name)} is stored as JSON, but: {error}") from None
        return copy.deepcopy(value)
    if kind in (str, bool) and isinstance(value, kind):
        return value
    raise UsageError(f"{flag(name)} must be {_WANTED[kind]}, not {value!r}")
