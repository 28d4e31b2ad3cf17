"""Opens a model.zip, and the file of its VecNormalize."""

import base64
import json
import pickle
import re
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from twinrl.backends.registry import read_torch_tensors
from twinrl.backends.tensor import Array
from twinrl.common.core.leaves import Space
from twinrl.common.importing.inert import as_array, read_records
from twinrl.errors import UsageError

#: The algorithm, by the module of its policy's class. That of A2C has PPO's policies.
_ALGORITHMS = {
    "stable_baselines3.common.policies": "ppo",
    "stable_baselines3.dqn.policies": "dqn",
    "stable_baselines3.sac.policies": "sac",
    "stable_baselines3.td3.policies": "td3",
}
_EXTRACTORS = [
    f"stable_baselines3.common.torch_layers.{name}"
    for name in ("FlattenExtractor", "NatureCNN", "CombinedExtractor")
]
#: What a file raises that is not what it should be.
DAMAGE = (ArithmeticError, AttributeError, EOFError, LookupError, TypeError, ValueError)


class Model(NamedTuple):
    #: The model's attributes. An object is a dict, with a text for each of its own.
    data: dict[str, Any]
    #: The policy's, and SAC's temperature.
    arrays: dict[str, Array]

    def option(self, name: str, default: Any = None) -> Any:
        """One of `policy_kwargs`. They are all texts if any is an object."""
        value = self.data["policy_kwargs"].get(name, default)
        if not isinstance(value, str):
            return value
        if match := re.fullmatch(r"<class '(.*)'>", value):
            return match[1]
        return {"True": True, "False": False, "None": None}.get(value, value)

    @property
    def algorithm(self) -> str:
        name = _ALGORITHMS[self.data["policy_class"]["__module__"]]
        if name == "ppo" and "clip_range" not in self.data:
            return "a2c"
        return "ddpg" if name == "td3" and "critic.qf1.0.weight" not in self.arrays else name


def read_model(path: Path) -> Model:
    try:
        with zipfile.ZipFile(path) as archive:
            data = json.loads(archive.read("data"))
            arrays = read_torch_tensors(archive.read("policy.pth"))
            if "pytorch_variables.pth" in archive.namelist():
                arrays |= read_torch_tensors(archive.read("pytorch_variables.pth"))
    except (zipfile.BadZipFile, KeyError) as error:
        raise UsageError(f"it is not a model of Stable-Baselines3 ({error})") from error
    model, module = Model(data, arrays), data["policy_class"]["__module__"]
    if module not in _ALGORITHMS or "cg_max_steps" in data:
        raise UsageError(
            f"it is not a plain PPO, A2C, DQN, SAC, TD3 or DDPG; its policy is from {module}"
        )
    if (extractor := model.option("features_extractor_class")) not in (None, *_EXTRACTORS):
        raise UsageError(
            f"its features extractor {extractor} is code, which the file must not run. Load the "
            "model yourself, and give that extractor to twinrl.from_torch"
        )
    if not all(np.isfinite(x).all() for x in arrays.values()):
        raise UsageError("its weights are not finite")
    return model


class Moments(NamedTuple):
    mean: Array
    #: With VecNormalize's epsilon.
    variance: Array


class Normalization(NamedTuple):
    #: By a Dict's key, or under None.
    observations: Mapping[str | None, Moments] = {}
    clip: float = 10.0
    #: What rewards were divided by, if by anything.
    reward_scale: float | None = None


def was_normalized(model: Model, space: Space) -> bool | None:
    """None where the file does not show it. It has the last observation, as seen and as it was."""
    seen, original = model.data.get("_last_obs"), model.data.get("_last_original_obs")
    if seen is None or model.algorithm in ("ppo", "a2c"):
        return None if seen is None else original is not None
    # The others keep both in any case, but VecNormalize changes the type and ignores the bounds.
    seen, original = read_object(seen), read_object(original)
    for key, part in space.items() if isinstance(space, spaces.Dict) else [(None, space)]:
        if isinstance(part, spaces.Box) and part.dtype.kind == "f":
            with suppress(*DAMAGE):
                x, raw = (as_array(y if key is None else y[key]) for y in (seen, original))
                is_inside = [
                    ((part.low - 1e-3 <= y) & (y <= part.high + 1e-3)).all() for y in (x, raw)
                ]
                if x.dtype != raw.dtype or is_inside == [False, True]:
                    return True
    return None


def read_object(record: Any) -> Any:
    """One of a model's attributes, as records. None if it holds anything unknown."""
    with suppress(pickle.UnpicklingError, *DAMAGE):
        return read_records(base64.b64decode(record[":serialized:"]))
    return None


def read_normalization(path: Path | None, is_needed: bool | None) -> Normalization:
    if path is None:
        if is_needed:
            raise UsageError(
                "it was trained under VecNormalize, and would act wrongly without those "
                "statistics. Give the file from VecNormalize.save with --vec-normalize"
            )
        return Normalization()
    if is_needed is False:
        raise UsageError("it was trained without VecNormalize, so leave out --vec-normalize")
    try:
        return _normalization(read_records(path.read_bytes()).state)
    except (pickle.UnpicklingError, *DAMAGE) as error:
        raise UsageError(f"{path} is not a file from VecNormalize.save: {error}") from error


def _normalization(state: Mapping[str, Any]) -> Normalization:
    def moments(record: Any) -> Moments:
        mean, variance = (as_array(record.state[x]) for x in ("mean", "var"))
        if not np.isfinite(mean + variance).all() or (variance < 0).any():
            raise UsageError("its statistics are not finite")
        return Moments(mean, variance + as_array(state["epsilon"]))

    found = state["obs_rms"] if state["norm_obs"] else {}
    by_key = {None: found} if getattr(found, "name", "") == "RunningMeanStd" else found
    scale = float(moments(state["ret_rms"]).variance ** 0.5) if state["norm_reward"] else None
    clip = float(as_array(state["clip_obs"]))
    return Normalization({key: moments(x) for key, x in by_key.items()}, clip, scale)
