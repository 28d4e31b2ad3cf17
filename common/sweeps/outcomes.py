"""How a trial ended, as its folder shows it."""

from pathlib import Path
from typing import NamedTuple

from twinrl.common.core.values import figure
from twinrl.common.runs import folder
from twinrl.common.runs.metrics import latest_record
from twinrl.common.sweeps.evaluations import last_score, read_curve


class Failure(NamedTuple):
    summary: str
    diverged: bool = False


def outcome(run: Path, failure: Failure | None) -> str:
    if failure:
        return f"FAILED: {failure.summary}"
    if not folder.is_finished(run):
        return f"unfinished at step {latest_record(run).get('step', 0):,}"
    score = last_score(read_curve(run))
    return "finished" if score is None else f"evaluation return {figure(score)}"
