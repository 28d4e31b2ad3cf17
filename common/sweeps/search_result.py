"""What a search ends with: the best settings, and their score on seeds that it never used."""

import json
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from twinrl.common.core.secrets import hidden
from twinrl.common.core.settings import flag
from twinrl.common.core.values import figure
from twinrl.common.sweeps.outcomes import final_score
from twinrl.common.sweeps.plan import Trial

RESULT = "best.json"


def make_result(number: int, runs: Sequence[Trial], storage: Path) -> dict[str, Any]:
    """Given the best trial's number, and its final runs, which have finished or failed."""
    scores = [final_score(storage / run.name) for run in runs]
    first = runs[0]._replace(settings=hidden(runs[0].settings))
    counted = [score for score in scores if score is not None]
    return {
        "trial": number,
        "algorithm": runs[0].algorithm,
        "settings": {name: value for name, value in first.settings.items() if name != "seed"},
        "command": _command(first),
        "seeds": [run.settings["seed"] for run in runs],
        "scores": scores,
        "mean": fmean(counted) if counted else None,
        "standard_deviation": stdev(counted) if len(counted) > 1 else None,
    }


def describe(result: dict[str, Any]) -> list[str]:
    scores, spread = result["scores"], result["standard_deviation"]
    each = ", ".join("failed" if score is None else figure(score) for score in scores)
    failed = scores.count(None)
    figures = "none" if result["mean"] is None else f"mean {figure(result['mean'])}"
    figures += "" if spread is None else f", standard deviation {figure(spread)}"
    figures += f", WITHOUT THE {failed} THAT FAILED" if failed else ""
    return [
        f"score of trial {result['trial']} on {len(scores)} fresh seeds: {figures} ({each})",
        result["command"],
    ]


def _command(run: Trial) -> str:
    """It repeats this run. Without its seed, it would repeat the search's lucky one."""
    resources = {"threads": run.cpus} | ({"gpu": True} if run.gpus else {})
    flags = (word for item in (run.settings | resources).items() for word in _words(*item))
    return shlex.join(["twinrl", run.algorithm, *flags])


def _words(name: str, value: Any) -> Iterator[str]:
    if isinstance(value, bool):
        yield flag(name if value else f"no_{name}")
    elif isinstance(value, list | tuple):
        yield from (flag(name), *map(str, value))
    elif isinstance(value, str) and value.startswith("-"):
        yield f"{flag(name)}={value}"
    else:
        yield from (flag(name), value if isinstance(value, str) else json.dumps(value))
