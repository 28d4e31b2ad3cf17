"""The values that a search may give a flag: a range of numbers, or a list of choices."""

import json
import math
from dataclasses import dataclass
from typing import Any

from twinrl.common.core.secrets import secrets_in
from twinrl.common.core.settings import checked, flag, setting_types, suggestion
from twinrl.errors import UsageError

_RANGE_KEYS = ("low", "high", "log")


@dataclass(frozen=True)
class Range:
    """It holds both ends, and only whole numbers if the ends are ints."""

    low: Any
    high: Any
    log: bool

    @property
    def is_whole(self) -> bool:
        return isinstance(self.low, int)

    @property
    def size(self) -> float:
        return float(self.high - self.low + 1) if self.is_whole else math.inf

    @property
    def examples(self) -> list[Any]:
        middle = math.sqrt(self.low * self.high) if self.log else (self.low + self.high) / 2
        return [self.rounded(middle), self.low, self.high]

    def rounded(self, value: float) -> Any:
        """To about a thousandth of the range, so that a person can read and type it."""
        if self.is_whole:
            return round(value)
        scale = min(self.high - self.low, value if self.log else math.inf)
        return min(max(round(value, 3 - math.floor(math.log10(scale))), self.low), self.high)

    def __contains__(self, value: Any) -> bool:
        return type(value) is type(self.low) and bool(self.low <= value <= self.high)

    def __str__(self) -> str:
        kind = "whole numbers" if self.is_whole else "numbers"
        return f"{kind} from {self.low} to {self.high}{', on a log scale' if self.log else ''}"


@dataclass(frozen=True)
class Choices:
    #: As JSON gives them back, and so with lists for tuples.
    values: list[Any]

    @property
    def size(self) -> float:
        return len(self.values)

    @property
    def examples(self) -> list[Any]:
        return self.values

    def __contains__(self, value: Any) -> bool:
        return value in self.values

    def __str__(self) -> str:
        return " or ".join(map(json.dumps, self.values))


Dimension = Range | Choices
Space = dict[str, Dimension]


def read_dimension(config_type: type[Any], name: str, written: Any) -> Dimension:
    if isinstance(written, dict):
        return _range(config_type, name, written)
    if not isinstance(written, list) or len(written) < 2:
        raise UsageError(
            "must be a range such as { low = 1, high = 8 }, or a list of two or more choices, "
            f"not {written!r}; a single value goes under [flags]"
        )
    values = json.loads(json.dumps([checked(config_type, name, value) for value in written]))
    if len({json.dumps(value, sort_keys=True) for value in values}) < len(values):
        raise UsageError("lists a value twice")
    if secrets_in(values):
        raise UsageError("holds a secret, and a search records its choices; move it to [grid]")
    return Choices(values)


def _range(config_type: type[Any], name: str, written: dict[str, Any]) -> Range:
    declared = setting_types(config_type)[name]
    if declared.several or declared.choices or declared.kind not in (int, float):
        raise UsageError(f"{flag(name)} has no range; list its choices in [brackets]")
    for key in written:
        if key not in _RANGE_KEYS:
            hint = suggestion(key, _RANGE_KEYS) or "; a range has low, high and log"
            raise UsageError(f"unknown key {key!r}{hint}")
    if not {"low", "high"} <= written.keys():
        raise UsageError("a range needs both low and high")
    low, high = (checked(config_type, name, written[key]) for key in ("low", "high"))
    log = written.get("log", False)
    if not isinstance(log, bool):
        raise UsageError(f"log must be true or false, not {log!r}")
    if low >= high:
        raise UsageError(f"low must be below high, but they are {low} and {high}")
    if log and low <= 0:
        raise UsageError(f"on a log scale, low must be above 0, not {low}")
    return Range(low, high, log)
