"""What a report says, as tables of plain values."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from twinrl.common.reports import atari_baselines
from twinrl.common.reports.curves import Chart
from twinrl.common.reports.estimates import MIN_RUNS, Estimate, iqm, iqm_difference
from twinrl.common.reports.results import LAST_EPISODES, TUNING, Group, Run, is_per_episode
from twinrl.common.runs.search_record import SearchRecord

_SCALES = {
    "human": "On the human scale, 0 is random play and 1 a human's, after "
    f"{atari_baselines.SOURCE}.",
    "min-max": "On the min-max scale, 0 is the lowest run in this report and 1 the highest.",
}


class ReportTable(NamedTuple):
    #: Of its CSV file.
    name: str
    title: str
    caption: str
    #: A cell is text, a number, an `Estimate` or None.
    rows: list[dict[str, Any]]


def make_tables(
    runs: Sequence[Run],
    groups: Sequence[Group],
    searches: Mapping[str, SearchRecord],
    metric: str | None,
) -> list[ReportTable]:
    """`metric` is what the runs were scored by, if not by their returns."""
    scored = "last evaluation" if metric is None else f"last value of {metric}"
    if metric and is_per_episode(metric):
        scored = f"mean of its last {LAST_EPISODES} values of {metric}"
    left_out = [run for run in runs if run.state not in ("finished", TUNING)]
    aggregates = list(_aggregates(groups))
    scales = [text for name, text in _SCALES.items() if any(x["Scale"] == name for x in aggregates)]
    return [
        ReportTable(
            "scores",
            "Final scores",
            f"Each finished run's {scored}. IQM is the interquartile mean, with its 95% "
            f"bootstrap interval where there are {MIN_RUNS} runs or more; under about 10, such "
            "intervals are too narrow. Steps a second include evaluation.",
            [_scores(group) for group in groups],
        ),
        ReportTable(
            "aggregate",
            "Across environments",
            "The IQM of normalised scores, with runs resampled within each environment. Compare "
            f"only rows with the same environments. {' '.join(scales)}",
            aggregates,
        ),
        ReportTable(
            "backends",
            "Difference between the backends",
            "The IQM on nnabla minus the IQM on torch, with its 95% interval. Final compares the "
            "scores, and Whole run the means of all of a run's values.",
            list(_backend_differences(groups)),
        ),
        ReportTable(
            "searches",
            "Searches",
            "A search's trials are in no figure or curve, since the best of many is partly luck. "
            "Only the runs of its chosen settings on fresh seeds are counted.",
            [_search(name, search) for name, search in searches.items()],
        ),
        ReportTable(
            "left_out",
            "Not counted",
            "These runs are in no figure or curve.",
            [_run(run, "Run", "State", "Step", "Note") for run in left_out],
        ),
    ]


def runs_table(runs: Sequence[Run]) -> ReportTable:
    return ReportTable("runs", "Every run", "", [_run(run) for run in runs])


def curves_table(chart: Chart) -> ReportTable:
    """A row for each point that is drawn."""
    rows = [
        ({"Environment": panel.env} if panel.env else {})
        | {"Metric": panel.metric, "Curve": (panel.labels or chart.labels)[number], "Step": step}
        | {"Value": Estimate(*estimate)}
        for panel in chart.panels
        for number, band in panel.bands.items()
        for step, *estimate in np.transpose(band).tolist()
    ]
    return ReportTable("curves", "Curves", "", rows)


def _scores(group: Group) -> dict[str, Any]:
    scores, human = group.scores, _human_normalised(group)
    rates = [run.step / run.seconds for run in group.finished if run.step and run.seconds]
    return {
        "Environment": group.env,
        "Algorithm": group.algorithm,
        "Backend": group.backend,
        "Settings": group.variant,
        "Steps": max((run.step or 0 for run in group.finished), default=None),
        "Finished": f"{len(scores)} of {len(group.runs)}",
        "Median": float(median(scores)) if scores else None,
        "IQM": iqm(scores) if scores else None,
        "Human-normalised IQM": iqm(human) if human else None,
        "Steps a second": round(median(rates)) if rates else None,
    }


def _human_normalised(group: Group) -> list[float]:
    baselines = group.runs[0].baselines
    return _scaled(group.scores, *baselines) if baselines else []


def _scaled(scores: Sequence[float], zero: float, one: float) -> list[float]:
    return [(score - zero) / (one - zero) for score in scores]


def _aggregates(groups: Sequence[Group]) -> Iterator[dict[str, Any]]:
    by_env: dict[str, list[float]] = defaultdict(list)
    for group in groups:
        by_env[group.env] += group.scores
    ranges = {env: (min(x), max(x)) for env, x in by_env.items() if x and min(x) < max(x)}
    strata: dict[tuple[str, tuple[str, ...]], dict[str, list[float]]] = defaultdict(dict)
    for group in groups:
        key = group.algorithm, group.backend, group.variant
        if human := _human_normalised(group):
            strata["human", key][group.env] = human
        elif group.scores and group.env in ranges:
            strata["min-max", key][group.env] = _scaled(group.scores, *ranges[group.env])
    for (scale, (algorithm, backend, variant)), by_task in sorted(strata.items()):
        if len(by_task) > 1:
            yield {
                "Scale": scale,
                "Algorithm": algorithm,
                "Backend": backend,
                "Settings": variant,
                "Environments": ", ".join(by_task),
                "IQM": iqm(*by_task.values()),
            }


def _backend_differences(groups: Sequence[Group]) -> Iterator[dict[str, Any]]:
    twins = defaultdict(list)
    for group in groups:
        if group.scores:
            twins[group.env, group.algorithm, group.variant].append(group)
    for (env, algorithm, variant), pair in twins.items():
        if len(pair) == 2:
            means = [np.array([run.mean_score for run in group.finished], float) for group in pair]
            evaluated: Estimate | None = (
                None if np.isnan(means[0]).any() else iqm_difference(*means)
            )
            yield {
                "Environment": env,
                "Algorithm": algorithm,
                "Settings": variant,
                "Runs": " and ".join(str(len(group.scores)) for group in pair),
                "Final": iqm_difference(*(group.scores for group in pair)),
                "Whole run": evaluated,
            }


def _search(name: str, search: SearchRecord) -> dict[str, Any]:
    counts = Counter(trial.state for trial in search.candidates).most_common()
    chosen = {} if search.best is None else search.candidates[search.best].settings
    words = (f"{setting}={json.dumps(value)}" for setting, value in chosen.items())
    return {
        "Search": name,
        "Trials": ", ".join(f"{count} {state}" for state, count in counts),
        "Chosen settings": " ".join(words) or "none yet",
    }


def _run(run: Run, *columns: str) -> dict[str, Any]:
    row = {
        "Run": run.name,
        "State": run.state,
        "Environment": run.settings.get("env"),
        **{name.title(): run.settings.get(name) for name in ("algorithm", "backend", "seed")},
        "Step": run.step,
        "Seconds": run.seconds,
        "Score": run.score,
        "Note": run.note,
    }
    return {name: row[name] for name in columns or row}
