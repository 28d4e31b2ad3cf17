"""Reads a sweep file's [search] table, and checks its form. Nothing here knows any algorithm."""

from typing import Any, NamedTuple

from twinrl.common.core.settings import suggestion
from twinrl.common.sweeps.file import MAX_RUNS, Block, setting_name
from twinrl.errors import UsageError

#: Each choice is made from all earlier trials, so the cost grows with the square of their number.
MAX_TRIALS = 10_000
_DEFAULTS: dict[str, Any] = {"final_seeds": 5, "sampler_seed": 0, "prune": True}
_KEYS = ("trials", "space", *_DEFAULTS)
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


class Written(NamedTuple):
    """A flag's range or choices, as the file gives them."""

    value: Any
    place: str


class SearchTable(NamedTuple):
    trials: int
    final_seeds: int
    sampler_seed: int
    prune: bool
    space: dict[str, Written]


def read_search_table(table: Any, block: Block) -> SearchTable:
    if not isinstance(table, dict):
        raise UsageError("search: must be a table; start it with [search], in single brackets")
    for key, value in table.items():
        if key not in _KEYS:
            is_flag = isinstance(value, dict | list) and key not in ("seeds", "spaces")
            hint = "; the flags to search go under [search.space]" if is_flag else ""
            hint = hint or suggestion(key, _KEYS) or f"; [search] takes {', '.join(_KEYS)}"
            raise UsageError(f"search.{key}: unknown key{hint}")
    if "trials" not in table:
        raise UsageError("search.trials is missing; add a line such as trials = 30")
    given = _DEFAULTS | table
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


def _space(table: Any, block: Block) -> dict[str, Written]:
    if not (isinstance(table, dict) and table):
        raise UsageError(
            "search.space: must be a table of the flags to search; add [search.space], and under "
            "it a line such as lr = { low = 1e-4, high = 1e-2, log = true }"
        )
    space: dict[str, Written] = {}
    for key, value in table.items():
        place = f"search.space.{key}"
        if key in _KEYS and not isinstance(value, dict | list):
            raise UsageError(f"{place}: put it under [search], above [search.space]")
        name = setting_name(key, place, "search")
        if other := space.get(name) or block.axes.get(name):
            raise UsageError(f"{place}: is also given as {other.place}")
        if name in _YARDSTICKS:
            raise UsageError(f"{place}: trials are compared by it, so set it in [flags] or [grid]")
        space[name] = Written(value, place)
    # In order, so that the order of the file's lines has no bearing on what is sampled.
    return dict(sorted(space.items()))
