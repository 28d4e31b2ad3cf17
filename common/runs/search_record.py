"""`search.json`: all that a search has sampled and learnt. Optuna's own storage is not used."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from twinrl.common.runs.files import read_versioned_json, write_versioned_json
from twinrl.common.runs.folder import SEARCH
from twinrl.common.runs.metrics import Curve
from twinrl.errors import UsageError

STATES = ("finished", "pruned", "diverged", "refused", "failed", "unfinished")


@dataclass
class Candidate:
    """One sampled combination, which users know as a trial. It has a run for each seed."""

    number: int
    settings: dict[str, Any]
    state: str = "unfinished"
    note: str = ""
    #: The mean over its seeds, as far as the search has judged it.
    curve: Curve = field(default_factory=dict)
    #: The names of its run folders.
    runs: list[str] = field(default_factory=list)


@dataclass
class SearchRecord:
    seeds: list[int]
    candidates: list[Candidate] = field(default_factory=list)
    #: Once every trial has ended: the best one's number, and its run folders on fresh seeds.
    best: int | None = None
    final_runs: list[str] = field(default_factory=list)

    @classmethod
    def load(cls, folder: Path) -> "SearchRecord":
        content = read_versioned_json(folder / SEARCH, "seeds", "trials", "best", "final_runs")
        try:
            candidates = [_candidate(*numbered) for numbered in enumerate(content["trials"])]
            best = None if content["best"] is None else candidates[content["best"]].number
            return cls(content["seeds"], candidates, best, list(map(str, content["final_runs"])))
        except (LookupError, TypeError, ValueError) as error:
            raise UsageError(f"{folder / SEARCH} is damaged: {error!r}") from error

    def save(self, folder: Path) -> None:
        content = {
            "seeds": self.seeds,
            "trials": [vars(x) | {"curve": list(x.curve.items())} for x in self.candidates],
            "best": self.best,
            "final_runs": self.final_runs,
        }
        folder.mkdir(exist_ok=True)
        write_versioned_json(folder / SEARCH, content, indent=None)


def _candidate(number: int, stored: dict[str, Any]) -> Candidate:
    own = {key.name: stored[key.name] for key in dataclasses.fields(Candidate)}
    if own["number"] != number or own["state"] not in STATES:
        raise ValueError(f"trial {number} has a wrong number or state")
    curve = {int(step): float(score) for step, score in own["curve"]}
    if own["state"] == "finished" and not curve:
        raise ValueError(f"trial {number} is finished, but has no score")
    own |= {"curve": curve, "settings": dict(own["settings"]), "runs": list(own["runs"])}
    return Candidate(**own)
