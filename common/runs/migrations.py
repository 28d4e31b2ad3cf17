"""Completes what earlier releases stored: settings, checkpoints and the notes of weights."""

import dataclasses
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from twinrl.backends.state import State
from twinrl.common.core.config import COLUMN_SETTINGS
from twinrl.common.core.settings import saved_with_weights
from twinrl.common.runs.folder import CONFIG, read_config
from twinrl.common.runs.weights import BEST

#: In the notes on an environment, whether it was inside NormalizeObservation.
NORMALIZES = "normalizes"
#: What a run that is older than a setting did. Every new setting needs a line here.
EARLIER_DEFAULTS: dict[str, Any] = {
    **dict.fromkeys(
        ("wrapper", "eval_env", "dataset", "address", "convs", "critic_hidden", "critic_only")
    ),
    **dict.fromkeys(
        (
            "stop_at_return",
            "patience",
            "max_minutes",
            "target_kl",
            "hindsight",
            "recurrent",
            "opponent",
            "image_features",
        )
    ),
    **dict.fromkeys(("vectorize", "vector_atari", "fine_tune", "compile", "pad_convs"), False),
    **dict.fromkeys(("normalize_obs", "bound_values", "layer_norm"), False),
    **dict.fromkeys(("central_critic", "board_convs", "squash_mean", "scale_advantages"), False),
    **dict.fromkeys(("frame_stack", "num_envs", "space_encoding", "epsilon_streak"), 1),
    **dict.fromkeys(("workers", "collectors", "policy_lag", "random_shift", "openings"), 0),
    **dict.fromkeys(COLUMN_SETTINGS),
    "activation": "relu",
    "actor_lr_duration": 0,
    "checkpoint_minutes": 5.0,
    "collector_steps": 32,
    "critic_dropout": 0.0,
    "critic_warmup": 0,
    "epsilon": 0.0,  # Only sac's runs lack this, and huber_delta.
    "epsilon_wait": 0,
    "final_entropy_scale": 1.0,
    "hindsight_share": 0.8,
    "holdout": 0.0,
    "holdout_interval": 5_000,
    "huber_delta": 5.0,
    "magnet_tau": 0.002,
    "magnet_weight": 0.0,
    "noise_correlation": 0.0,
    "precision": "float32",
    "recurrent_size": 128,
    "reward_offset": 0.0,
    "rmsprop_decay": 0.95,
    "sequence_length": 16,
    "share": True,
    "target_entropy_scale": 0.2,
    "track": "none",
    "weight_decay": 0.0,
    "widen_atoms": "off",
}
#: Networks as a run recorded them if it was given the function itself.
_RENAMED_NETWORKS = {"twinrl.common.networks:board_lines": "board-lines"}
#: What the Q-learners' presets had before weights noted it, and what they have now.
_RETUNED: dict[str, dict[str, tuple[Any, Any]]] = {
    "fast": {"munchausen": (False, True)},
    "vector": {
        "hidden": ((64, 64), (128, 128)),
        "bound_values": (False, True),
        "munchausen": (False, True),
        "v_min": (-100, -200),
        "v_max": (100, 200),
    },
}
#: The notes of some releases' weights have all their settings but these.
_NEWEST = ("critic_only", "board_convs", "critic_hidden", "squash_mean", "image_features")
#: No release had these before weights noted all their settings.
_NEWER = ("pad_convs", "widen_atoms", *(x for x in _NEWEST if x != "critic_hidden"))


def complete_settings(stored: Mapping[str, Any], config_type: type[Any]) -> dict[str, Any]:
    """A setting that is newer than the run never takes a preset's value.

    One that an algorithm of the user's own has gained takes its default.
    """
    fields = dataclasses.fields(config_type)
    return {x.name: EARLIER_DEFAULTS.get(x.name, x.default) for x in fields} | renamed(stored)


def renamed(settings: Mapping[str, Any]) -> dict[str, Any]:
    network = settings.get("network")
    is_renamed = isinstance(network, str) and network in _RENAMED_NETWORKS
    return (
        {**settings, "network": _RENAMED_NETWORKS[str(network)]} if is_renamed else dict(settings)
    )


def complete_checkpoint(checkpoint: State) -> State:
    """In place."""
    parts = checkpoint["agent"]
    # The first checkpoints had one environment, so they neither named it nor held part of a round.
    parts["loop"].setdefault("chosen", np.zeros(0))
    for holder in (parts, parts.get("experience", {})):
        for record in holder.get("window", {}).get("open", ()):
            record.setdefault("env", 0)
    callbacks: State = {"latest": {}, "users_names": [], "states": {}}
    steering = checkpoint.setdefault("steering", {"scores": {}, "lr": None, "callbacks": callbacks})
    for state in steering["callbacks"]["states"].values():
        state.setdefault("deeds", [])
    return checkpoint


def scored_wrapped_rewards(config: Mapping[str, Any]) -> bool:
    """Whether a run with this config.json took its scores from outside any reward wrappers."""
    return "contents" not in config


def encoding_in(notes: Mapping[str, Any]) -> int:
    encoding: int = notes.get("space_encoding", EARLIER_DEFAULTS["space_encoding"])
    return encoding


def complete_notes(
    notes: Mapping[str, Any], file: Path, config: Any, chosen: Collection[str]
) -> dict[str, Any]:
    """The notes of `file` as they are written today, for loading under this config."""
    if "settings" in notes:
        return {
            **notes,
            "settings": {x: EARLIER_DEFAULTS[x] for x in _NEWEST} | renamed(notes["settings"]),
        }
    names = saved_with_weights(config)
    if (file.name == BEST or file.match("model*.safetensors")) and _is_a_run(file.parent):
        run = read_config(file.parent)
        completed = complete_settings(run["settings"], type(config))
        settings = {k: x for k, x in completed.items() if k in run["settings"] or k not in chosen}
        environment = dict(run.get("environment", {}))
    else:
        settings, environment = _earlier(notes, config, chosen), {}
    settings |= {name: notes[name] for name in names if name in notes}
    if notes.get("normalizers"):
        environment[NORMALIZES] = bool(notes["normalizers"].get("obs_rms"))
    return {**notes, "settings": settings, "environment": environment}


def _is_a_run(folder: Path) -> bool:
    """Other libraries' models have a config.json too."""
    return (folder / CONFIG).is_file() and b'"format_version"' in (folder / CONFIG).read_bytes()


def _earlier(notes: Mapping[str, Any], config: Any, chosen: Collection[str]) -> dict[str, Any]:
    """A file that notes nothing has the user's values, or else the earlier preset's."""
    settings = {name: EARLIER_DEFAULTS[name] for name in _NEWER}
    if hasattr(config, "update_start"):
        settings["normalize_obs"] = False
    # Weights have noted their widths since `vector` was retuned.
    is_current = config.preset == "vector" and "hidden" in notes
    if hasattr(config, "munchausen") and not is_current:
        for name, (before, now) in _RETUNED.get(config.preset, {}).items():
            if name not in chosen and getattr(config, name, None) == now:
                settings[name] = before
    return settings
