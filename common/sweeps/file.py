"""Reads a sweep file, and checks its form. Nothing here knows any algorithm."""

import itertools
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import tomli

from twinrl.common.core.settings import suggestion
from twinrl.errors import UsageError

MAX_RUNS = 100_000
MAX_BYTES = 2**20
#: Each list in the file, and the setting that it gives the values of.
LISTS = {"algorithms": "algorithm", "envs": "env", "backends": "backend", "seeds": "seed"}
_BLOCK_KEYS = (*LISTS, "cpus", "gpus", "flags", "grid")
#: Flags that another key of the file sets.
_SET_BY = {setting: key for key, setting in LISTS.items()}
_SET_BY |= {"threads": "cpus", "gpu": "gpus", "device": "gpus", "logdir": "storage"}


@dataclass(frozen=True)
class Axis:
    values: Sequence[Any]
    #: Where the file gives them, such as "[[runs]] 2, grid.lr".
    place: str


@dataclass(frozen=True)
class Block:
    """Stands for every combination of its axes' values. A fixed flag is an axis with one value."""

    axes: dict[str, Axis]
    seeds: Axis
    cpus: int
    gpus: float

    def combinations(self) -> Iterator[dict[str, Any]]:
        for values in itertools.product(*(axis.values for axis in self.axes.values())):
            yield dict(zip(self.axes, values, strict=True))

    @property
    def size(self) -> int:
        return math.prod(len(axis.values) for axis in (self.seeds, *self.axes.values()))


class Sweep(NamedTuple):
    blocks: list[Block]
    storage: Path | None
    #: The [search] table as it is written, or None.
    search: Any


def read_sweep(path: Path) -> Sweep:
    top = _parse(path)
    _require_known(top, (*_BLOCK_KEYS, "storage", "runs", "search"), "")
    storage, runs = top.get("storage"), top.get("runs", [{}])
    if not (storage is None or (isinstance(storage, str) and storage.isprintable() and storage)):
        raise UsageError("storage: must be a folder's path; write one with \\ in 'single quotes'")
    if not (isinstance(runs, list) and runs and all(isinstance(run, dict) for run in runs)):
        raise UsageError("runs: start each block with [[runs]], in double brackets")
    if "runs" in top and any("search" in table for table in (top, *runs)):
        raise UsageError("search: cannot be combined with [[runs]]; give each block its own file")
    blocks, total = [], 0
    for number, own in enumerate(runs, 1):
        blocks.append(_block(top, own, f"[[runs]] {number}, " if "runs" in top else ""))
        total += blocks[-1].size
        if total > MAX_RUNS:
            raise UsageError(f"it asks for {total:,} runs or more, and the limit is {MAX_RUNS:,}")
    named = path.parent / Path(storage).expanduser() if storage else None
    return Sweep(blocks, named, top.get("search"))


def _parse(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise UsageError("it is larger than 1 MiB, the limit for a sweep file")
    try:
        return tomli.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise UsageError("it is not UTF-8 text; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f'it is not TOML: {error}. Text needs "straight quotes", and a key is given once.'
        ) from None


def _block(top: dict[str, Any], own: dict[str, Any], where: str) -> Block:
    """A [[runs]] block takes from the top of the file whatever it does not give itself."""
    _require_known(own, _BLOCK_KEYS, where)
    given: dict[str, Any] = {"backends": "torch", "seeds": 1, "cpus": 1, "gpus": 0} | top | own
    places = {key: (where if key in own else "") + key for key in _BLOCK_KEYS}
    for key, example in (("algorithms", "dqn"), ("envs", "CartPole-v1")):
        if key not in given:
            raise UsageError(f'{where}{key} is missing; add a line such as {key} = ["{example}"]')
    cpus, gpus, seeds = given["cpus"], given["gpus"], given["seeds"]
    if type(cpus) is not int or not 1 <= cpus <= 1024:
        raise UsageError(f"{places['cpus']}: must be a whole number from 1 to 1024, not {cpus!r}")
    if type(gpus) not in (int, float) or not (gpus == 0 or 0.01 <= gpus <= 1):
        raise UsageError(f"{places['gpus']}: must be 0, 1 or a share such as 0.25, not {gpus!r}")
    if type(seeds) is int and not 1 <= seeds <= MAX_RUNS:
        raise UsageError(
            f"{places['seeds']}: a number counts the seeds, from 1 to the limit of {MAX_RUNS:,}; "
            f"for that one seed, write [{seeds}]"
        )
    given["seeds"] = range(seeds) if type(seeds) is int else seeds
    axes = {
        name: _axis([given[key]] if isinstance(given[key], str) else given[key], places[key])
        for key, name in LISTS.items()
    }
    axes |= _flags(top, "") | _flags(own, where)
    return Block({name: axes[name] for name in axes if name != "seed"}, axes["seed"], cpus, gpus)


def _flags(table: dict[str, Any], where: str) -> dict[str, Axis]:
    axes: dict[str, Axis] = {}
    for section in ("flags", "grid"):
        if not isinstance(table.get(section, {}), dict):
            raise UsageError(f"{where}{section}: must be a table, such as {section}.lr = ...")
        for key, value in table.get(section, {}).items():
            place = f"{where}{section}.{key}"
            name = setting_name(key, place, section)
            if name in axes:
                raise UsageError(f"{place}: is also given as {axes[name].place}")
            axes[name] = _axis(value if section == "grid" else [value], place)
    return axes


def setting_name(key: str, place: str, section: str) -> str:
    name = key.lstrip("-").replace("-", "_")
    if name == "address":
        raise UsageError(f"{place}: a trial's collectors use the sweep's Ray; give that --address")
    if name in _SET_BY or name in _BLOCK_KEYS:
        raise UsageError(f"{place}: set {_SET_BY.get(name, name)}, above [{section}]")
    return name


def _axis(values: Any, place: str) -> Axis:
    if isinstance(values, range):
        return Axis(values, place)
    if not isinstance(values, list) or not values:
        raise UsageError(f"{place}: must be a list of one or more values, not {values!r}")
    if len({json.dumps(value, sort_keys=True, default=str) for value in values}) < len(values):
        raise UsageError(f"{place}: lists a value twice")
    return Axis(values, place)


def _require_known(table: dict[str, Any], known: Sequence[str], where: str) -> None:
    for key in table:
        if key not in known:
            hint = suggestion(key, known) or "; an algorithm's flags go under [flags] or [grid]"
            raise UsageError(f"{where}{key}: unknown key{hint}")
