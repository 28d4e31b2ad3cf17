"""What weights from earlier releases leave unsaid."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from twinrl.common.core.settings import saved_with_weights
from twinrl.common.runs.folder import CONFIG, read_config
from twinrl.common.runs.weights import BEST

#: In the notes on an environment, whether it was inside NormalizeObservation.
NORMALIZES = "normalizes"
#: What the Q-learners' `vector` presets had before weights noted it, and what they have now.
_RETUNED = {
    "hidden": ((64, 64), (128, 128)),
    "bound_values": (False, True),
    "munchausen": (False, True),
    "v_min": (-100, -200),
    "v_max": (100, 200),
}
#: No release had these before weights noted all their settings.
_NEWER = {"pad_convs": False, "widen_atoms": "off"}


def complete_notes(
    notes: Mapping[str, Any], file: Path, config: Any, chosen: Collection[str]
) -> dict[str, Any]:
    """The notes of `file` as they are written today, for loading under this config."""
    if "settings" in notes:
        return dict(notes)
    names = saved_with_weights(config)
    if (file.name == BEST or file.match("model*.safetensors")) and _is_a_run(file.parent):
        run = read_config(file.parent)
        # A run that is older than a setting had its plain default.
        plain = {name: getattr(type(config), name) for name in names if name not in chosen}
        settings, environment = plain | run["settings"], dict(run.get("environment", {}))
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
    settings: dict[str, Any] = dict(_NEWER)
    if hasattr(config, "update_start"):
        settings["normalize_obs"] = False
    if hasattr(config, "munchausen") and config.preset == "vector" and "hidden" not in notes:
        for name, (before, now) in _RETUNED.items():
            if name not in chosen and getattr(config, name, None) == now:
                settings[name] = before
    return settings
