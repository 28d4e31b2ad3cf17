"""Brings a dataset and an environment together."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from twinrl.backends.state import State
from twinrl.backends.tensor import Array
from twinrl.common.datasets.dataset import Dataset, Rows
from twinrl.common.datasets.encoding import Reading
from twinrl.common.datasets.screens import screens_for
from twinrl.common.datasets.without_env import SpecWithoutEnv
from twinrl.common.envs.simulators.normalizers import affine
from twinrl.common.envs.spec import EnvironmentSpec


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


def require_fit(dataset: Dataset, env_spec: EnvironmentSpec) -> None:
    """Of the spaces that it declares. Its values are checked when they are read."""
    if dataset.spaces is None or isinstance(env_spec, SpecWithoutEnv):
        return
    spaces = dataset.spaces
    if screens_for(dataset, env_spec):
        spaces = spaces._replace(observation=env_spec.spaces.observation)
    if problem := env_spec.spaces.misfit_for(spaces, env_spec.id):
        raise dataset.refusal(f"{problem}. Name another with --env, or offline give --env none")


def read_for(dataset: Dataset, env_spec: EnvironmentSpec) -> tuple[Reading, State]:
    """Read it as the environment would give it. Return any statistics that this needs."""
    moments = dataset.moments or {}
    convert: Callable[[Rows], Rows] | None = screens_for(dataset, env_spec)
    normalizes = env_spec.has_traits and env_spec.traits.normalizes
    if dataset.is_normalized and not normalizes:
        if dataset.epsilon is not None:
            convert = functools.partial(_unnormalized, *affine(moments, dataset.epsilon))
            moments = {}
        elif env_spec.has_traits:
            raise dataset.refusal(
                f"its observations are from NormalizeObservation, which {env_spec.id} lacks. Add "
                "the recording's --wrapper, or offline give --env none"
            )
    elif normalizes and not (moments.get("obs_rms") or env_spec.moments):
        raise dataset.refusal(
            f"it lacks the statistics that the NormalizeObservation of {env_spec.id} needs. Use "
            "--normalize-obs in the place of that wrapper"
        )
    elif normalizes and dataset.is_a_recording and not dataset.is_normalized:
        raise dataset.refusal(f"it was recorded without the NormalizeObservation of {env_spec.id}")
    return Reading(dataset, env_spec.observations, env_spec.actions, convert), moments


def _unnormalized(mean: Array, deviation: Array, rows: Rows) -> Rows:
    return rows._replace(
        observations=[rows.observations[0] * deviation + mean],
        next_observations=[rows.next_observations[0] * deviation + mean],
    )
