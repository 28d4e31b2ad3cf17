"""Reduces each run to its result, and groups those that are alike."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from twinrl.backends.tensor import Array
from twinrl.common.reports import curves
from twinrl.common.reports.atari_baselines import baselines
from twinrl.common.reports.finding import Found, find_runs
from twinrl.common.runs import folder
from twinrl.common.runs.experiments import INCIDENTAL, identity
from twinrl.common.runs.metrics import METRICS, read_metrics
from twinrl.common.runs.search_record import SearchRecord

#: One episode says little, so a metric of episodes is scored by the mean of so many.
LAST_EPISODES = 20
#: The state of a run that a search chose among, and whose score is therefore no result.
TUNING = "tuning"
#: Settings that have a column of their own, or that no score depends on.
_NOT_VARIANTS = (INCIDENTAL - {"final_step", "episodes"}) | {"backend"}


@dataclass
class Run:
    name: str
    #: Only runs that are "finished" count.
    state: str
    note: str = ""
    settings: dict[str, Any] = field(default_factory=dict)
    baselines: tuple[float, float] | None = None
    step: int | None = None
    seconds: float = 0
    score: float | None = None
    #: The mean over all of its evaluations, which rewards learning early.
    mean_score: float | None = None
    curves: dict[str, Array] = field(default_factory=dict)


@dataclass
class Group:
    """Runs that differ only in their seed."""

    algorithm: str
    env: str
    backend: str
    #: The settings that tell it from others of its algorithm and environment.
    variant: str
    runs: list[Run]

    @property
    def finished(self) -> list[Run]:
        return [run for run in self.runs if run.state == "finished"]

    @property
    def scores(self) -> list[float]:
        return [run.score for run in self.finished if run.score is not None]

    @property
    def label(self) -> str:
        return ", ".join(filter(None, [self.algorithm, self.backend, self.variant]))


def read_runs(
    roots: Sequence[Path], metrics: Sequence[str] = ()
) -> tuple[list[Run], dict[str, SearchRecord]]:
    """Return the runs, and the searches that any of them belong to, by name.

    They get the curves of `metrics`, and are scored by the first. By default those are the returns.
    """
    runs, searches, logged = [], {}, set[str]()
    for found in find_runs(roots):
        runs.append(run := _read(found, metrics, logged))
        if found.search:
            searches[found.search_name] = found.search
            if found.is_tuning:
                note = _fate(found.path.resolve().name, found.search)
                run.state, run.score, run.note = TUNING, None, note
    curves.require_logged(metrics, logged - {"step"})
    return runs, searches


def _fate(run: str, search: SearchRecord) -> str:
    notes = (f"its trial is {trial.state}" for trial in search.candidates if run in trial.runs)
    return next(notes, "not one of the search's present final runs")


def _read(found: Found, metrics: Sequence[str], logged: set[str]) -> Run:
    """It adds the names that the run has logged to `logged`."""
    run, path = Run(found.name, "not started"), found.path
    try:
        if (path / METRICS).exists():
            config, records = folder.read_config(path), read_metrics(path)
            logged.update(*records if metrics else ())
            _fill(run, config, records, metrics)
        if run.state != "finished" and (path / folder.ERROR).exists():
            text = (path / folder.ERROR).read_text("utf-8")
            run.state, run.note = "failed", text.partition("\n")[0]
    except (OSError, LookupError, TypeError, ValueError) as error:
        return Run(run.name, "unreadable", str(error))
    return run


def _fill(
    run: Run, config: dict[str, Any], records: Sequence[dict[str, Any]], metrics: Sequence[str]
) -> None:
    settings = config["settings"]
    run.settings = identity(config)
    run.settings |= {name: str(settings[name]) for name in ("env", "backend")}
    run.settings |= {"seed": int(settings["seed"])}
    changed_rules = {"mode", "difficulty", "max_num_frames_per_episode"}
    if "frame_skip" in config["environment"] and not changed_rules & set(
        settings["env_kwargs"] or ()
    ):
        run.baselines = baselines(settings["env"])
    run.step, run.seconds = (records[-1]["step"], records[-1]["time"]) if records else (0, 0)
    if not config.get("finished"):
        run.state = "unfinished"
        return
    values = {name: [r[name] for r in records if name in r] for name in metrics or curves.RETURNS}
    scored = metrics[0] if metrics else "eval_return"
    if scored != "eval_return":
        run.baselines = None
    if not metrics and not values[scored] and values["episode_return"]:
        scored = "episode_return"
        run.note = f"no evaluation: scored by its last {LAST_EPISODES} training episodes"
    if values[scored]:
        run.score = fmean(values[scored][-LAST_EPISODES if is_per_episode(scored) else -1 :])
        run.mean_score = None if run.note else fmean(values[scored])
    run.state = "no score" if run.score is None else "finished"
    run.curves = {name: curves.curve(records, name) for name, own in values.items() if own}


def is_per_episode(metric: str) -> bool:
    return metric.startswith("episode_")


def group(runs: Sequence[Run]) -> list[Group]:
    """Runs are pooled only if every setting that bears on the score is equal."""
    alike: dict[tuple[str, str], list[Run]] = defaultdict(list)
    for run in runs:
        if run.settings and run.state != TUNING:
            alike[run.settings["env"], run.settings["algorithm"]].append(run)
    groups: dict[tuple[str, ...], Group] = {}
    for (env, algorithm), members in sorted(alike.items()):
        described = [_variant_settings(run) for run in members]
        names = sorted({name for own in described for name in own})
        varied = [x for x in names if any(own.get(x) != described[0].get(x) for own in described)]
        for run, own in zip(members, described, strict=True):
            variant = " ".join(f"{name}={own.get(name, 'null')}" for name in varied)
            key = algorithm, env, run.settings["backend"], variant
            groups.setdefault(key, Group(*key, [])).runs.append(run)
    for found in groups.values():
        _count_each_seed_once(found)
    return sorted(groups.values(), key=lambda g: (g.env, g.algorithm, g.variant, g.backend))


def _variant_settings(run: Run) -> dict[str, str]:
    settings = {k: v for k, v in run.settings.items() if k not in _NOT_VARIANTS}
    settings["evaluated"] = bool(run.settings.get("evaluate_interval"))
    return {name: json.dumps(value, ensure_ascii=False) for name, value in settings.items()}


def _count_each_seed_once(found: Group) -> None:
    found.runs.sort(key=lambda run: run.settings["seed"])
    first: dict[int, Run] = {}
    for run in found.finished:
        if (other := first.setdefault(run.settings["seed"], run)) is not run:
            run.state, run.note = "duplicate", f"same settings and seed as {other.name}"
