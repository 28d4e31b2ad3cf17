"""`search.json`: all that a search has sampled and learnt. Optuna's own storage is not used."""

import dataclasses
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from twinrl.common.core.writing import write_atomically
from twinrl.common.runs.files import FORMAT_VERSION, read_versioned_json
from twinrl.common.runs.folder import SEARCH
from twinrl.common.sweeps.evaluations import Curve
from twinrl.common.sweeps.search_plan import SearchPlan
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
class Record:
    seeds: list[int]
    candidates: list[Candidate] = field(default_factory=list)
    #: Once every trial has ended: the best one's number, and its run folders on fresh seeds.
    best: int | None = None
    final_runs: list[str] = field(default_factory=list)

    def save(self, folder: Path) -> None:
        content = {
            "format_version": FORMAT_VERSION,
            "seeds": self.seeds,
            "trials": [vars(x) | {"curve": list(x.curve.items())} for x in self.candidates],
            "best": self.best,
            "final_runs": self.final_runs,
        }
        folder.mkdir(exist_ok=True)
        write_atomically(folder / SEARCH, json.dumps(content).encode())


def read_record(plan: SearchPlan, storage: Path) -> Record:
    """Refuse one that the file, as it is now, cannot go on with."""
    path = storage / plan.name / SEARCH
    if not path.exists():
        if any(path.parent.glob("trial*")):
            raise UsageError(f"{path} is missing, so the trials beside it cannot be used")
        return Record(plan.seeds)
    content = read_versioned_json(path, "seeds", "trials", "best", "final_runs")
    try:
        candidates = [_candidate(*numbered) for numbered in enumerate(content["trials"])]
    except (LookupError, TypeError, ValueError) as error:
        raise UsageError(f"{path} is damaged: {error!r}") from error
    record = Record(content["seeds"], candidates, content["best"], content["final_runs"])
    if problem := _misfit(record, plan):
        raise UsageError(f"{problem}. Undo that edit, or start anew with another --storage.")
    return record


def _candidate(number: int, stored: dict[str, Any]) -> Candidate:
    own = {key.name: stored[key.name] for key in dataclasses.fields(Candidate)}
    if own["number"] != number or own["state"] not in STATES:
        raise ValueError(f"trial {number} has a wrong number or state")
    curve = {int(step): float(score) for step, score in own["curve"]}
    if own["state"] == "finished" and not curve:
        raise ValueError(f"trial {number} is finished, but has no score")
    own |= {"curve": curve, "settings": dict(own["settings"])}
    return Candidate(**own)


def _misfit(record: Record, plan: SearchPlan) -> str | None:
    if record.seeds != plan.seeds:
        return f"seeds: the trials of {plan.name} are compared on {record.seeds}"
    if len(record.candidates) > plan.table.trials:
        return f"search.trials: {plan.name} has {len(record.candidates)} trials already"
    for candidate in record.candidates:
        for name in sorted(candidate.settings.keys() | plan.space.keys()):
            if name not in candidate.settings:
                return f"search.space.{name}: {plan.name} began without it"
            if name not in plan.space:
                return f"search.space.{name}: {plan.name} began with it"
            if (value := candidate.settings[name]) not in plan.space[name]:
                return (
                    f"search.space.{name}: it may grow, but must still hold {json.dumps(value)}, "
                    f"which trial {candidate.number} of {plan.name} has"
                )
    return None
