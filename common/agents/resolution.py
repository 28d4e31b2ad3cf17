"""From the settings that a user gave to a whole config: defaults, then a preset, then those."""

import dataclasses
import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from twinrl.backends.imported.network import TracedNetwork
from twinrl.common.agents.presets import Presets
from twinrl.common.core import naming
from twinrl.common.core.config import NEWEST_ENCODING
from twinrl.common.core.limits import usable_cores
from twinrl.common.core.observations import Observations
from twinrl.common.core.settings import checked, flag, setting_types, suggestion
from twinrl.common.envs.catalog import ENV_SPEC_SETTINGS, EnvironmentConfig, Objects, name_of_env
from twinrl.common.envs.factories import require_env
from twinrl.common.envs.opening import require_fit
from twinrl.common.envs.spec import EnvironmentSpec
from twinrl.common.nets import bodies
from twinrl.common.nets.torsos import needs_padding
from twinrl.errors import UsageError

log = logging.getLogger(__name__)

C = TypeVar("C", bound=EnvironmentConfig)

#: What a run takes unless it is told otherwise. A plain default is what older runs did.
NEW_RUN = {"space_encoding": NEWEST_ENCODING, "pad_convs": True}
_EARLIER_BATCH = 64
#: Features that only some algorithms have, and where to find them.
ELSEWHERE = {
    "recurrent": "the agents with memory are ppo, a2c, pqn and r2d2",
    "hindsight": "it needs an agent that replays transitions, such as dqn or sac",
}


EnvSpecMaker: TypeAlias = Callable[[EnvironmentConfig, Objects], EnvironmentSpec]


def listed_settings(algorithm: Any) -> list[str]:
    """The settings that mean something to a class of agent, and so are in its help."""
    unused = {*algorithm.unused_settings, *(() if algorithm.takes_datasets else ["dataset"])}
    return [x.name for x in dataclasses.fields(algorithm.config_type) if x.name not in unused]


class Algorithm(NamedTuple):
    name: str
    presets: Presets
    action_kinds: Sequence[str]


def resolve(
    algorithm: Algorithm,
    config_type: type[C],
    settings: Mapping[str, Any],
    make_env_spec: EnvSpecMaker,
) -> tuple[C, EnvironmentSpec]:
    given, objects = _separate(settings)
    _refuse_unknown(algorithm.name, config_type, given)
    env_spec = make_env_spec(_environment_config(algorithm, config_type, given), objects)
    body = bodies.find_body(settings["network"]) if settings.get("network") else None
    traced = isinstance(body, TracedNetwork)
    is_function = body and not traced and body not in bodies.NAMED.values()
    if is_function and env_spec.observations.is_colour_stack and "space_encoding" not in given:
        # Such functions have always been given these frames as one vector.
        log.warning(
            f"{given['network']} gets the stacked frames as one vector; add --space-encoding 2 "
            "to give it images"
        )
        return resolve(algorithm, config_type, {**settings, "space_encoding": 1}, make_env_spec)
    env_spec = env_spec.for_algorithm(algorithm.name, algorithm.action_kinds)
    config = _whole_config(algorithm, config_type, given, env_spec, traced)
    if objects.stored is None:
        require_fit(env_spec.traits, config)
    return config, env_spec


def encoding_matters(
    config: EnvironmentConfig, chosen: Collection[str], env_spec: EnvironmentSpec
) -> bool:
    """Whether another `space_encoding` would give other networks, or other actions."""
    newest = Observations(env_spec.spaces.observation)
    if newest.has_image_parts or newest.is_colour_stack:
        return True
    own_layers = getattr(config, "convs", None) or getattr(config, "network", None)
    if newest.is_image and not own_layers and needs_padding(newest.spec.resolve()[1:]):
        return True
    chose_the_image_preset = config.preset == "image" and "preset" not in chosen
    return chose_the_image_preset or getattr(env_spec.actions, "can_be_shifted", False)


def _separate(settings: Mapping[str, Any]) -> tuple[dict[str, Any], Objects]:
    """Put names in the place of Python objects, and return those of the environment apart."""
    named, objects = dict(settings), {"stored": settings.get("stored_environment")}
    named.pop("stored_environment", None)
    for name in ("env", "eval_env"):
        given = named.get(name)
        if given is not None and not isinstance(given, str):
            if not callable(given):
                require_env(given, name)
            objects[name] = given
            named[name] = name_of_env(given)
    if named.get("wrapper") is not None:
        given = named["wrapper"]
        objects["wrappers"] = wrappers = (
            tuple(given) if isinstance(given, list | tuple) else (given,)
        )
        named["wrapper"] = [naming.name_of(x) if callable(x) else x for x in wrappers] or None
    if callable(named.get("network")):
        named["network"] = bodies.name_of(named["network"])
    return named, Objects(**objects)


def _environment_config(algorithm: Algorithm, config_type: type[C], given: Mapping[str, Any]) -> C:
    """Just what is needed to find the task, on which the choice of a preset depends."""
    named = {**NEW_RUN, **algorithm.presets.get(given.get("preset") or "", {}), **given}
    return config_type(**{key: named[key] for key in ENV_SPEC_SETTINGS if key in named})


def _whole_config(
    algorithm: Algorithm,
    config_type: type[C],
    given: Mapping[str, Any],
    env_spec: EnvironmentSpec,
    traced: bool,
) -> C:
    name, presets = algorithm.name, algorithm.presets
    preset = given.get("preset") or _suited_preset(presets, given, env_spec)
    if preset not in presets:
        raise UsageError(f"{name} has no preset {preset!r}; choose {' or '.join(presets)}")
    _refuse_unknown(name, config_type, presets[preset])
    new_run = {key: x for key, x in NEW_RUN.items() if key in setting_types(config_type)}
    chosen = {**new_run, **presets[preset], **given, "preset": preset}
    if chosen.get("threads") is None:
        # A second thread of NumPy's BLAS hardly helps nnabla, and is ruinous on a busy machine.
        gains = env_spec.observations.has_images and chosen.get("backend") != "nnabla"
        chosen["threads"] = usable_cores() if gains else 1
    if "num_envs" not in given:
        chosen["num_envs"] = env_spec.num_envs(wanted=chosen.get("num_envs", config_type.num_envs))
        if collectors := checked(config_type, "collectors", chosen.get("collectors", 0)):
            # As many for each, or the others would wait for those that have more.
            chosen["num_envs"] = -(-chosen["num_envs"] // collectors) * collectors
    if preset in ("vector", "tabular") and "batch_size" not in given and "buffer_size" in given:
        # These presets' batches have grown, and a buffer that held the earlier ones must still do.
        room = checked(config_type, "buffer_size", given["buffer_size"])
        if _EARLIER_BATCH <= room < chosen.get("batch_size", 0):
            chosen["batch_size"] = _EARLIER_BATCH
    if chosen.get("vectorize") and "vectorize" not in given:
        stepped_apart = any(chosen.get(name) for name in ("workers", "collectors", "render"))
        chosen["vectorize"] = env_spec.traits.factory.can_vectorize and not stepped_apart
    if "normalize_obs" in setting_types(config_type) and "normalize_obs" not in given:
        wanted = chosen.get("normalize_obs", config_type.normalize_obs) or env_spec.has_raw_units  # type: ignore[attr-defined]
        # A module's weights expect the inputs that it had in torch, and tables read whole numbers.
        chosen["normalize_obs"] = wanted and not traced and not chosen.get("n_tuples")
    return config_type(**chosen)


def _suited_preset(presets: Presets, given: Mapping[str, Any], env_spec: EnvironmentSpec) -> str:
    suited = env_spec.suited_presets
    if given.get("hindsight") and not env_spec.observations.has_images:
        suited = ["goals", *suited]
    best = next((x for x in suited if x in presets), "vector")
    if best == "vector" and given.get("recurrent") and "recurrent" in presets:
        return "recurrent"
    return best


def _refuse_unknown(
    name: str, config_type: type[EnvironmentConfig], settings: Mapping[str, Any]
) -> None:
    known = setting_types(config_type)
    unknown = [key for key in settings if key not in known]
    if missing := next((key for key in unknown if key in ELSEWHERE), None):
        raise UsageError(f"{name} has no {flag(missing)}: {ELSEWHERE[missing]}")
    if unknown:
        raise UsageError(f"{name} has no setting {unknown[0]!r}{suggestion(unknown[0], known)}")
