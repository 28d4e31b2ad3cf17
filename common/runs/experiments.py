"""When two runs, or two stretches of one, are the same experiment."""

from collections.abc import Mapping
from typing import Any

from twinrl.common.core.config import NEWEST_ENCODING
from twinrl.common.core.digests import digest
from twinrl.common.core.secrets import hidden
from twinrl.common.runs.migrations import EARLIER_DEFAULTS

#: Settings that do not change what a run learns by a given step.
INCIDENTAL = {"seed", "final_step", "episodes", "threads", "workers", "gpu", "device", "render"}
INCIDENTAL |= {"log_interval", "save_interval", "checkpoint_interval", "evaluate_interval"}
INCIDENTAL |= {"checkpoint_minutes", "max_minutes", "track", "compile", "address"}
#: Switches, and the settings that count only with them.
_SWITCHES = {
    "recurrent": ("recurrent_size", "sequence_length"),
    "hindsight": ("hindsight_share",),
    "convs": ("pad_convs",),
    "holdout": ("holdout_interval",),
}
#: The settings that a resume may give again, and that decide what a score means.
SURROUNDINGS = ("env", "eval_env", "wrapper", "opponent")


def identity(config: Mapping[str, Any]) -> dict[str, Any]:
    """All that a run's config.json says of what was run. Only the `INCIDENTAL` may differ."""
    contents = dict(config.get("contents", {}))
    if "traced_network" in config:
        contents["network"] = digest(config["traced_network"])
    named = {name: config.get(name) for name in ("algorithm", "source", "loaded_from")}
    # Text, since these go into tables and legends.
    by_content = {f"{name}_content": digest(x)[:6] for name, x in contents.items()}
    if config.get("earlier"):
        by_content["changed_on_resume"] = digest(config["earlier"])[:6]
    return _comparable(hidden(config["settings"])) | named | by_content


def changed_surroundings(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """Which of the `SURROUNDINGS` differ between two configs: by content, or else by name."""

    def seen(config: Mapping[str, Any], name: str) -> Any:
        # Older runs have only the names.
        content = config["contents"].get(name) if "contents" in before else None
        return content or digest(config["settings"].get(name))

    return [name for name in SURROUNDINGS if seen(before, name) != seen(now, name)]


def _comparable(settings: dict[str, Any]) -> dict[str, Any]:
    """A run that is older than a setting belongs with those that do what it did."""
    # Where the encoding matters, it nearly always shows in the preset as well.
    settings = EARLIER_DEFAULTS | {"space_encoding": NEWEST_ENCODING} | settings
    for switch, details in _SWITCHES.items():
        if not settings.get(switch):
            settings = {k: x for k, x in settings.items() if k not in (switch, *details)}
    if "rollout_steps" in settings or not (settings["collectors"] or settings["policy_lag"]):
        del settings["collector_steps"]
    return settings
