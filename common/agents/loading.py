"""Loads weights: fits the agent to them, names their origin, and warns if they seem wrong."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from twinrl.common.agents.resolution import encoding_matters
from twinrl.common.core import stored_spaces
from twinrl.common.core.settings import checked, flag
from twinrl.common.core.values import shown
from twinrl.common.envs.probe import FROM_DATASET, Spaces
from twinrl.common.envs.task import Task
from twinrl.common.runs.folder import CONFIG, read_config
from twinrl.common.runs.metrics import latest_record
from twinrl.common.runs.weights import LATEST, read_notes, read_stamp, weights_in
from twinrl.errors import UsageError

if TYPE_CHECKING:
    from twinrl.common.agents.agent import Agent

log = logging.getLogger(__name__)


def load(agent: "Agent[Any]", given: Mapping[str, Any], path: Path, best: bool) -> None:
    """`given` holds the settings that the user chose, which a file never overrides."""
    file = weights_in(path, best)
    notes = read_notes(file)
    take_encoding(agent, given, notes.get("space_encoding", 1), path)
    take_settings(agent, given, agent.settings_of_weights(notes), path)
    agent.take_weights(file, notes)
    agent.move_targets(1)
    agent.collector.note_new_weights()
    agent.loaded_from, agent.loaded_notes = os.path.abspath(file if best else path), notes
    if notes.get("normalizers"):
        agent.collector.load_moments(notes["normalizers"])
    log.info(f"loaded {origin_of(file)}")
    warn_if_stale(file)
    warn_if_unfit(path, agent.task)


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


def take_encoding(agent: "Agent[Any]", given: Mapping[str, Any], encoding: int, path: Path) -> None:
    """Weights mean something only under their own `space_encoding`, so build anew for it."""
    config = agent.config
    if encoding == config.space_encoding or not encoding_matters(config, given, agent.task):
        return
    if agent.step or "space_encoding" in given:
        raise UsageError(f"{path} needs a new agent with --space-encoding {encoding}")
    agent.rebuild_with(space_encoding=encoding)
    log.warning(
        f"{path} has --space-encoding {encoding}, so the agent has been rebuilt with that and "
        f"the preset {agent.config.preset}"
    )


def take_settings(
    agent: "Agent[Any]", given: Mapping[str, Any], stored: Mapping[str, Any], path: Path
) -> None:
    """The same for other settings, in place of a preset's values but never of the user's own."""
    kind = type(agent.config)
    needed = {name: checked(kind, name, value) for name, value in stored.items()}
    changes = {name: x for name, x in needed.items() if x != getattr(agent.config, name)}
    if not changes:
        return
    flags = " ".join(_as_typed(name, value) for name, value in changes.items())
    if agent.step or changes.keys() & given.keys():
        raise UsageError(f"cannot load {path}: it needs a new agent with {flags}")
    agent.rebuild_with(**changes)
    log.info(f"{path} was trained with {flags}, so the agent has been rebuilt with that")


def _as_typed(name: str, value: Any) -> str:
    if isinstance(value, bool):
        return flag(name if value else f"no_{name}")
    return " ".join([flag(name), *map(str, value if isinstance(value, tuple) else [value])])
