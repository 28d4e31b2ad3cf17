"""The environment that a Minari dataset records, as settings.

A dataset may come from anyone, so nothing that it names is imported. Its environment is used only
if that is in Gymnasium's registry already, inside nothing but Gymnasium's own wrappers.
"""

import json
import shlex
from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium as gym

from twinrl.common.core import secrets
from twinrl.common.core.settings import flag
from twinrl.common.datasets.minari_folder import OWN
from twinrl.common.envs import atari

#: The settings that make an environment.
ENV_SETTINGS = ("env", "env_kwargs", "wrapper", "preprocess")
#: In a recording, the statistics of Gymnasium's normalising wrappers.
NORMALIZERS = "normalizers"
_DEFAULTS = {"preprocess": "standard"}
#: Every environment has these, or they change nothing that an agent sees.
_HARMLESS = ("RecordEpisodeStatistics", "PassiveEnvChecker", "OrderEnforcing")


class RecordedEnv(NamedTuple):
    settings: dict[str, Any]
    #: Why it is not used unless the user names it.
    objection: str | None

    @property
    def flags(self) -> str:
        words = []
        for name, value in secrets.hidden(self.settings).items():
            texts = [json.dumps(value)] if isinstance(value, dict) else value
            words += [flag(name), *([texts] if isinstance(texts, str) else texts)]
        return shlex.join(map(str, words))


def recorded_env(metadata: Mapping[str, Any], for_evaluation: bool) -> RecordedEnv | None:
    """Malformed metadata raises whatever reading it leads to."""
    objection = None
    spec = (for_evaluation and metadata.get("eval_env_spec")) or metadata.get("env_spec")
    if OWN in metadata:
        found = {name: metadata[OWN]["environment"][name] for name in ENV_SETTINGS}
    elif spec:
        found, objection = _from_spec(json.loads(spec))
    else:
        return None
    settings = {name: x for name, x in found.items() if x and x != _DEFAULTS.get(name)}
    has_moments = NORMALIZERS in metadata.get(OWN, {})
    return RecordedEnv(settings, _objection(settings, has_moments) or objection)


def _from_spec(spec: Mapping[str, Any]) -> tuple[dict[str, Any], str | None]:
    registered = gym.registry.get(spec["id"])
    usual = json.loads(json.dumps(registered.kwargs, default=repr)) if registered else {}
    given = spec.get("kwargs") or {}
    kwargs = {k: x for k, x in given.items() if k != "render_mode" and (k, x) not in usual.items()}
    limit = spec.get("max_episode_steps")
    if limit != (registered.max_episode_steps if registered else None):
        # Gymnasium takes -1 for no limit.
        kwargs["max_episode_steps"] = limit or -1
    wrappers = [x for x in spec.get("additional_wrappers") or () if x["name"] not in _HARMLESS]
    objection = None
    if configured := [x["name"] for x in wrappers if x["kwargs"] != {}]:
        objection = f"its wrapper {configured[0]} takes arguments"
    if registered and atari.is_atari(registered, given):
        # twinrl prepares the frames itself, and the dataset's likewise.
        kwargs = {k: x for k, x in kwargs.items() if k not in ("frameskip", "obs_type")}
        if wrappers:
            objection = "twinrl prepares Atari frames in its own way"
    name = spec["id"]
    if not registered and isinstance(spec.get("entry_point"), str):
        name = f"{spec['entry_point'].partition(':')[0].partition('.')[0]}:{name}"
    names = [x["entry_point"] for x in wrappers]
    return {"env": name, "env_kwargs": kwargs, "wrapper": names}, objection


def _objection(settings: Mapping[str, Any], has_moments: bool) -> str | None:
    name = settings["env"]
    if name.startswith("<"):
        return "it was given from Python, and is not stored"
    if lost := secrets.missing(settings.get("env_kwargs")):
        return f"its {lost[0]} is a secret, and is not stored"
    if ":" in name or name not in gym.registry:
        return "it would have to be imported"
    for wrapper in settings.get("wrapper", ()):
        module, _, own = wrapper.partition(":")
        found = getattr(gym.wrappers, own, None) if own in gym.wrappers.__all__ else None
        if not isinstance(found, type) or module not in ("gymnasium.wrappers", found.__module__):
            return f"its wrapper {wrapper} would have to be imported"
        if own.startswith("Normalize") and not has_moments:
            return f"the statistics of its {own} are not recorded"
    return None
