"""Where a setting applies. One that does not is hidden from --help, and refused if it is given."""

import dataclasses
from collections.abc import Collection
from typing import Any

from twinrl.common.agents.resolution import Algorithm, fixed_settings
from twinrl.common.core.config import COLUMN_SETTINGS
from twinrl.common.core.settings import flag, playing
from twinrl.common.envs.spec import EnvironmentSpec
from twinrl.errors import UsageError


def listed_settings(algorithm: Algorithm) -> list[str]:
    """The settings that can mean something to an algorithm, and so are in its help."""
    fields = dataclasses.fields(algorithm.config_type)
    return [x.name for x in fields if not _why_never(algorithm, x)]


def _why_never(algorithm: Algorithm, field: "dataclasses.Field[Any]") -> str | None:
    if algorithm.offline and playing in field.metadata.get("needs", ()):
        return f"does not apply to {algorithm.name}, which learns from its dataset alone"
    lacks_buffer = field.name in ("dataset", *COLUMN_SETTINGS) and not algorithm.takes_datasets
    plays = field.name in ("holdout", "holdout_interval") and not algorithm.offline
    if field.name in algorithm.unused_settings or lacks_buffer or plays:
        return f"has no effect in {algorithm.name}"
    return None


def why_idle(field: "dataclasses.Field[Any]", config: Any, env_spec: EnvironmentSpec) -> str | None:
    reasons = (need(config, env_spec) for need in field.metadata.get("needs", ()))
    return next(filter(None, reasons), None)


def unusual_settings(
    algorithm: Algorithm, config: Any, env_spec: EnvironmentSpec, chosen: Collection[str]
) -> list["dataclasses.Field[Any]"]:
    """Those of the `chosen` that do not just repeat the value that they would have anyway."""
    usual = algorithm.presets[config.preset] | fixed_settings(algorithm)
    if algorithm.offline and "num_envs" in chosen:
        usual["num_envs"] = env_spec.num_envs(1)
    fields = [x for x in dataclasses.fields(config) if x.name in chosen]
    return [x for x in fields if getattr(config, x.name) != usual.get(x.name, x.default)]


def refuse_idle_settings(
    algorithm: Algorithm, config: Any, env_spec: EnvironmentSpec, chosen: Collection[str]
) -> None:
    for field in unusual_settings(algorithm, config, env_spec, chosen):
        if reason := _why_never(algorithm, field):
            raise UsageError(f"{flag(field.name)} {reason}")
        if reason := why_idle(field, config, env_spec):
            raise UsageError(f"{flag(field.name)} has no effect {reason}")
    # A run that is only kept short may be extended, and they then count.
    is_too_rare = "evaluate_interval" in chosen and config.evaluate_interval >= config.final_step
    for name in ("stop_at_return", "patience"):
        if is_too_rare and name in chosen and getattr(config, name) is not None:
            raise UsageError(
                f"{flag(name)} has no effect, since no evaluation comes before --final-step; "
                "lower --evaluate-interval"
            )
    if "workers" in chosen and config.workers > config.num_envs:
        raise UsageError(
            f"--workers {config.workers} needs as many environments, but --num-envs is "
            f"{config.num_envs}"
        )
