"""Brings a dataset and an environment together."""

import logging
from collections.abc import Mapping
from typing import Any

from twinrl.common.core.leaves import leaves
from twinrl.common.core.values import shown
from twinrl.common.datasets.dataset import Dataset
from twinrl.common.datasets.task import TaskWithoutEnv
from twinrl.common.envs.task import Task

log = logging.getLogger(__name__)


def with_recorded_env(
    dataset: Dataset, given: Mapping[str, Any], for_evaluation: bool
) -> tuple[dict[str, Any], str | None]:
    """Add the dataset's environment to settings that name none, or say why that is not done."""
    if given.get("env") is not None:
        return dict(given), None
    recorded = dataset.environment(for_evaluation)
    if recorded is None:
        return dict(given), f"{dataset.name} records no environment; name one with --env"
    if recorded.objection:
        return dict(given), (
            f"the environment that {dataset.name} records is not used, since "
            f"{recorded.objection}. Name one with --env. The record is: {recorded.flags}"
        )
    settings = {**recorded.settings, **{k: x for k, x in given.items() if k != "env"}}
    if "env_kwargs" in recorded.settings and isinstance(given.get("env_kwargs"), dict):
        settings["env_kwargs"] = recorded.settings["env_kwargs"] | given["env_kwargs"]
    return settings, None


def require_fit(dataset: Dataset, task: Task) -> None:
    """Of the spaces that it declares. Its values are checked when they are read."""
    if dataset.spaces is None or isinstance(task, TaskWithoutEnv):
        return
    if problem := task.spaces.misfit_for(dataset.spaces, task.id):
        raise dataset.refusal(f"{problem}. Name another with --env, or offline give --env none")
    for kind, own, other in zip(task.spaces._fields, dataset.spaces, task.spaces, strict=True):
        # Minari does not keep the order of a Dict.
        if dict(leaves(own)) != dict(leaves(other)):
            log.warning(
                f"warning: the {kind} space of {task.id} is {shown(other)}, but that of "
                f"{dataset.name} is {shown(own)}"
            )
