"""Says where loaded weights come from, and warns if they are not what was meant."""

import logging
from pathlib import Path

from twinrl.common.core import stored_spaces
from twinrl.common.core.values import shown
from twinrl.common.envs.probe import FROM_DATASET, Spaces
from twinrl.common.envs.task import Task
from twinrl.common.runs.folder import CONFIG, read_config
from twinrl.common.runs.metrics import latest_record
from twinrl.common.runs.weights import LATEST, read_stamp

log = logging.getLogger(__name__)


def origin_of(file: Path) -> str:
    step, score = read_stamp(file)
    if step is None:
        return f"the weights of {file}"
    scored = "" if score is None else f", which scored {score:.6g} then"
    return f"the weights of step {step:,}{scored} ({file})"


def warn_if_stale(file: Path) -> None:
    """For a run's latest weights."""
    step, logged = read_stamp(file).step, latest_record(file.parent).get("step")
    if file.name == LATEST and step is not None and isinstance(logged, int) and logged > step:
        log.warning(
            f"warning: these are the weights of step {step:,}, but {file.parent} has logged up to "
            f"step {logged:,}. The run was killed, or is still going"
        )


def warn_if_unfit(run: Path, task: Task) -> None:
    if (run / CONFIG).is_file():
        recorded = read_config(run).get("environment", {})
        if difference := task.spaces.difference_from(recorded, task.id):
            log.warning(f"warning: the weights of {run} may not fit, since {difference}")
        elif recorded.get(FROM_DATASET) and (spaces := Spaces.recorded_in(recorded)):
            _warn_of_other_actions(run, spaces, task)


def _warn_of_other_actions(run: Path, trained: Spaces, task: Task) -> None:
    if stored_spaces.difference(trained.action, task.spaces.action):
        log.warning(
            f"warning: {run} had no environment, and took its actions to be "
            f"{shown(trained.action)}. They are now stretched to {shown(task.spaces.action)}; "
            "training it with --env avoids that"
        )
