"""How settings differ for an agent that learns from a dataset alone."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from twinrl.common.core.config import Config
from twinrl.common.core.settings import flag, setting_types
from twinrl.common.datasets.dataset import Dataset
from twinrl.common.datasets.fitting import with_recorded_env
from twinrl.common.datasets.without_env import NO_ENV, record_of
from twinrl.common.envs.catalog import RUNNING_SETTINGS
from twinrl.errors import UsageError

log = logging.getLogger(__name__)

#: With these, each step is one update, and nothing explores.
_FIXED = {"update_start": 0, "update_interval": 1, "gradient_steps": 1, "epsilon": 0}
#: The settings that only an agent which plays can use.
OF_PLAY = (
    *_FIXED,
    *RUNNING_SETTINGS,
    *("episodes", "fine_tune", "buffer_size", "collector_steps"),
    *("final_epsilon", "epsilon_schedule", "schedule_duration", "epsilon_decay", "epsilon_streak"),
    *("noisy", "noisy_sigma"),
)
#: Those of them that a resumed run may change.
_CHANGEABLE = ("workers", "episodes", "collectors")
#: The settings of evaluation, with the values that ask for none.
_WITHOUT_EVALUATION = {
    "evaluate_interval": 0,
    "stop_at_return": None,
    "patience": None,
    "render": False,
}


def fixed_for(config_type: type[Config]) -> dict[str, Any]:
    return {name: value for name, value in _FIXED.items() if name in setting_types(config_type)}


def refuse_unused(
    algorithm: str,
    unused: Sequence[str],
    given: Mapping[str, Any],
    config: Config,
    usual: Mapping[str, Any],
) -> None:
    """One that only repeats its `usual` value, or its default, is passed over."""
    for name in _CHANGEABLE if "stored_environment" in given else unused:
        if name in given and getattr(config, name) != usual.get(name, getattr(type(config), name)):
            raise UsageError(
                f"{flag(name)} does not apply to {algorithm}, which learns from its dataset alone"
            )


def with_any_env(
    dataset: Dataset, given: Mapping[str, Any], action_kinds: Sequence[str]
) -> dict[str, Any]:
    """The environment is the one that is given, else the dataset's, else none."""
    if given.get("env") is None and given.get("eval_env") is not None:
        given = {**given, "env": given["eval_env"], "eval_env": None}
    settings, objection = with_recorded_env(dataset, given, for_evaluation=True)
    if not objection and not (isinstance(settings["env"], str) and settings["env"] == NO_ENV):
        return settings
    for name, off in _WITHOUT_EVALUATION.items():
        if given.get(name, off) != off:
            reason = objection or f"--env is {NO_ENV}"
            raise UsageError(f"{flag(name)} needs an environment, but {reason}")
    if objection and dataset.environment(for_evaluation=True):
        log.warning(f"warning: there are no evaluations, as {objection}")
    spaces = dataset.spaces or dataset.guess_spaces(action_kinds)
    stored = record_of(spaces, are_guessed=dataset.spaces is None)
    return settings | _WITHOUT_EVALUATION | {"env": NO_ENV, "stored_environment": stored}
