"""The metrics of many runs as one DataFrame."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from twinrl.common.core.extras import require_extra
from twinrl.common.reports.finding import started_runs
from twinrl.common.runs.folder import read_config
from twinrl.common.runs.metrics import read_metrics
from twinrl.errors import UsageError

_COLUMNS = ("run", "algorithm", "env", "seed")


def read_frame(roots: Sequence[Path]) -> Any:
    require_extra("pandas", "read_runs needs")
    import pandas as pd

    if not (runs := started_runs(roots)):
        raise UsageError("read_runs needs a folder with a run that has started")
    facts, frames = [], []
    for run in runs:
        config = read_config(run.path)
        facts.append((run.name, config["algorithm"], *map(config["settings"].get, _COLUMNS[2:])))
        frames.append(pd.DataFrame(read_metrics(run.path)))
    logged = [frame for frame in frames if len(frame)] or [pd.DataFrame(columns=["step"])]
    metrics = pd.concat(logged, ignore_index=True)
    metrics = metrics.rename(columns={name: f"logged_{name}" for name in _COLUMNS})
    by_run = pd.DataFrame(facts, columns=_COLUMNS)
    by_row = by_run.loc[by_run.index.repeat(list(map(len, frames)))].reset_index(drop=True)
    return pd.concat([by_row, metrics], axis=1)
