"""Reads a sweep file, and checks its form. Nothing here knows any algorithm."""

import itertools
import json
import math
from collections.abc import Iterator, Sequence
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

#: Each choice is made from all earlier trials, so the cost grows with the square of their number.
MAX_TRIALS = 10_000
_SEARCH_DEFAULTS: dict[str, Any] = {"final_seeds": 5, "sampler_seed": 0, "prune": True}
_SEARCH_KEYS = ("trials", "space", *_SEARCH_DEFAULTS)
_BOUNDS = {"trials": (1, MAX_TRIALS), "final_seeds": (2, 1000), "sampler_seed": (0, 2**63 - 1)}
#: Trials can be compared only if these are the same for all.
_YARDSTICKS = (
    "final_step",
    "episodes",
    "eval_env",
    "evaluate_interval",
    "evaluate_episodes",
    "evaluate_max_steps",
)


class Axis(NamedTuple):
    #: A sequence. In a search's space, a range or choices that have yet to be checked.
    values: Any
    #: Where the file gives them, such as "[[runs]] 2, grid.lr".
    place: str


class Block(NamedTuple):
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


class SearchTable(NamedTuple):
    trials: int
    final_seeds: int
    sampler_seed: int
    prune: bool
    space: dict[str, Axis]


class Sweep(NamedTuple):
    blocks: list[Block]
    storage: Path | None
    search: SearchTable | None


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
    return Sweep(blocks, named, _search(top["search"], blocks[0]) if "search" in top else None)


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
            name = _setting_name(key, place, section)
            if name in axes:
                raise UsageError(f"{place}: is also given as {axes[name].place}")
            axes[name] = _axis(value if section == "grid" else [value], place)
    return axes


def _search(table: Any, block: Block) -> SearchTable:
    if not isinstance(table, dict):
        raise UsageError("search: must be a table; start it with [search], in single brackets")
    for key, value in table.items():
        if key not in _SEARCH_KEYS:
            is_flag = isinstance(value, dict | list) and key not in ("seeds", "spaces")
            hint = "; the flags to search go under [search.space]" if is_flag else ""
            known = f"; [search] takes {', '.join(_SEARCH_KEYS)}"
            hint = hint or suggestion(key, _SEARCH_KEYS) or known
            raise UsageError(f"search.{key}: unknown key{hint}")
    if "trials" not in table:
        raise UsageError("search.trials is missing; add a line such as trials = 30")
    given = _SEARCH_DEFAULTS | table
    for key, (least, most) in _BOUNDS.items():
        if type(given[key]) is not int or not least <= given[key] <= most:
            raise UsageError(
                f"search.{key}: must be a whole number from {least} to {most:,}, not {given[key]!r}"
            )
    if not isinstance(given["prune"], bool):
        raise UsageError(f"search.prune: must be true or false, not {given['prune']!r}")
    searches = block.size // len(block.seeds.values)
    total = block.size * given["trials"] + searches * given["final_seeds"]
    if total > MAX_RUNS:
        raise UsageError(f"it asks for {total:,} runs, and the limit is {MAX_RUNS:,}")
    given["space"] = _space(table.get("space"), block)
    return SearchTable(**given)


def _space(table: Any, block: Block) -> dict[str, Axis]:
    if not (isinstance(table, dict) and table):
        raise UsageError(
            "search.space: must be a table of the flags to search; add [search.space], and under "
            "it a line such as lr = { low = 1e-4, high = 1e-2, log = true }"
        )
    space: dict[str, Axis] = {}
    for key, value in table.items():
        place = f"search.space.{key}"
        if key in _SEARCH_KEYS and not isinstance(value, dict | list):
            raise UsageError(f"{place}: put it under [search], above [search.space]")
        name = _setting_name(key, place, "search")
        if other := space.get(name) or block.axes.get(name):
            raise UsageError(f"{place}: is also given as {other.place}")
        if name in _YARDSTICKS:
            raise UsageError(f"{place}: trials are compared by it, so set it in [flags] or [grid]")
        space[name] = Axis(value, place)
    # In order, so that the order of the file's lines has no bearing on what is sampled.
    return dict(sorted(space.items()))


def _setting_name(key: str, place: str, section: str) -> str:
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
