"""When two runs, or two stretches of one, are the same experiment."""

from collections.abc import Mapping
from typing import Any

from twinrl.common.core.config import NEWEST_ENCODING, Config
from twinrl.common.core.digests import digest
from twinrl.common.core.secrets import hidden

#: Settings that do not change what a run learns by a given step.
INCIDENTAL = {"seed", "final_step", "episodes", "threads", "workers", "gpu", "device", "render"}
INCIDENTAL |= {"log_interval", "save_interval", "checkpoint_interval", "evaluate_interval"}
INCIDENTAL |= {"checkpoint_minutes", "max_minutes", "track", "compile", "address"}
#: Switches that older runs lack, and the settings that count only with them.
_NEWER_SWITCHES = {
    "recurrent": ("recurrent_size", "sequence_length"),
    "hindsight": ("hindsight_share",),
    "collectors": ("collector_steps",),
    "convs": ("pad_convs",),
}
#: Other settings that older runs lack.
_NEWER_DEFAULTS = {
    "num_envs": 1,
    "vector_atari": False,
    "precision": "float32",
    "activation": "relu",
    "convs": None,
    "layer_norm": False,
    "rmsprop_decay": 0.95,
    "target_kl": None,
    "normalize_obs": False,
    "random_shift": 0,
    "epsilon_streak": 1,
    "bound_values": False,
    "noise_correlation": 0.0,
    "critic_hidden": None,
    "critic_dropout": 0.0,
    "pad_convs": False,
    "widen_atoms": "off",
}
#: The settings that a resume may give again, and that decide what a score means.
SURROUNDINGS = ("env", "eval_env", "wrapper")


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
    """A run that is older than a setting belongs with those that leave it at its default."""
    newer = ("wrapper", "frame_stack", "eval_env", "stop_at_return", "patience", "fine_tune")
    defaults = {name: getattr(Config, name) for name in (*newer, "dataset", "vectorize")}
    for switch, details in _NEWER_SWITCHES.items():
        if not settings.get(switch):
            settings = {k: x for k, x in settings.items() if k not in (switch, *details)}
    # Where the encoding matters, it nearly always shows in the preset as well.
    return defaults | _NEWER_DEFAULTS | {"space_encoding": NEWEST_ENCODING} | settings
