"""What a report needs from a search's `search.json`: which of its runs are results."""

import json
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from twinrl.common.runs.files import read_versioned_json
from twinrl.common.runs.folder import SEARCH
from twinrl.errors import UsageError

_RUN_NAME = re.compile(r"(trial|final)\d+_seed\d+")


class Search(NamedTuple):
    #: Each trial's state.
    states: list[str]
    #: The searched settings of the best trial, once it has been chosen.
    chosen: str
    #: The best trial's runs on fresh seeds. No other run in the folder is a result.
    final_runs: list[str]
    #: What became of the trial that a run belongs to, by the run's name.
    notes: dict[str, str]


def read_search(folder: Path) -> Search | None:
    # Users' own folders may have a file of that name too.
    if not ((folder / SEARCH).is_file() and any(map(_RUN_NAME.fullmatch, os.listdir(folder)))):
        return None
    content = read_versioned_json(folder / SEARCH, "trials", "best", "final_runs")
    try:
        trials, best = content["trials"], content["best"]
        settings: dict[str, Any] = {} if best is None else trials[best]["settings"]
        return Search(
            [str(trial["state"]) for trial in trials],
            " ".join(f"{name}={json.dumps(value)}" for name, value in settings.items()),
            [str(name) for name in content["final_runs"]],
            {name: f"its trial is {trial['state']}" for trial in trials for name in trial["runs"]},
        )
    except (LookupError, TypeError, AttributeError) as error:
        raise UsageError(f"{folder / SEARCH} is damaged: {error!r}") from error
