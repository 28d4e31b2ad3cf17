"""From the settings that a user gave to a whole config: defaults, then a preset, then those."""

import dataclasses
import logging
import math
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from twinrl.backends.imported.network import ImportedNetwork
from twinrl.common.agents.presets import Presets
from twinrl.common.core import habits, naming
from twinrl.common.core.limits import usable_cores
from twinrl.common.core.settings import checked, flag, setting_types, suggestion
from twinrl.common.datasets import fitting
from twinrl.common.datasets.dataset import Dataset
from twinrl.common.datasets.finding import find_dataset, name_of_dataset
from twinrl.common.datasets.without_env import NO_ENV, or_without_env, record_of
from twinrl.common.envs.catalog import (
    ENV_SPEC_SETTINGS,
    EnvironmentConfig,
    Objects,
    can_play_elsewhere,
    find_env_spec,
    name_of_env,
)
from twinrl.common.envs.factories import require_env
from twinrl.common.envs.games.settings import game_defaults
from twinrl.common.envs.opening import require_fit
from twinrl.common.envs.spec import EnvironmentSpec
from twinrl.common.nets import bodies
from twinrl.errors import UsageError

log = logging.getLogger(__name__)


#: What the offline algorithms fix. Each step is then one update, and nothing explores.
_OFFLINE = {"update_start": 0, "update_interval": 1, "gradient_steps": 1, "epsilon": 0}
#: The settings of evaluation, with the values that ask for none.
_WITHOUT_EVALUATION = {
    "evaluate_interval": 0,
    "stop_at_return": None,
    "patience": None,
    "render": False,
}
#: The share of the episodes that take the place of evaluations.
_HOLDOUT = 0.1
#: Features that only some algorithms have, and where to find them.
ELSEWHERE = {
    "recurrent": "the agents with memory are ppo, a2c, pqn and r2d2",
    "hindsight": "it needs an agent that replays transitions, such as dqn or sac",
    "critic_only": "it needs an actor and a critic, as ppo, a2c and the continuous agents have",
    "central_critic": "it needs an actor and a critic, as ppo, a2c and sac have",
}


EnvSpecMaker: TypeAlias = Callable[[EnvironmentConfig, Objects], EnvironmentSpec]


#: A subclass of `Agent`, of which only the class attributes are read.
Algorithm: TypeAlias = type[Any]


def fixed_settings(algorithm: Algorithm) -> dict[str, Any]:
    """Those that it has under every preset."""
    known = setting_types(algorithm.config_type)
    return {name: x for name, x in _OFFLINE.items() if algorithm.offline and name in known}


def resolve(
    algorithm: Algorithm, settings: Mapping[str, Any], make_env_spec: EnvSpecMaker = find_env_spec
) -> tuple[Any, EnvironmentSpec]:
    given_dataset = settings.get("dataset")
    if given_dataset is None:
        if algorithm.offline:
            raise UsageError(f"{algorithm.name} learns from recorded steps, so it needs --dataset")
        return _resolve(algorithm, settings, make_env_spec)
    if not algorithm.takes_datasets:
        raise UsageError(
            f"{algorithm.name} learns only from its own play, so it takes no --dataset. Use bc, "
            "td3_bc, iql or cql, or an agent that replays transitions, such as dqn or sac"
        )
    settings = {**fixed_settings(algorithm), **settings, "dataset": name_of_dataset(given_dataset)}
    if algorithm.offline:
        make_env_spec = or_without_env(make_env_spec)
    # A stored run opens its dataset only to train.
    if "stored_environment" in settings:
        return _resolve(algorithm, settings, make_env_spec)
    # First, since a misspelt setting may be one that names a column.
    _refuse_unknown(algorithm, settings)
    dataset = find_dataset(given_dataset, settings)
    needs_rewards = "gamma" not in algorithm.unused_settings
    if needs_rewards and settings.get("obs_columns") and not settings.get("reward_column"):
        raise UsageError(f"{algorithm.name} learns from rewards, so it needs --reward-column")
    if algorithm.offline:
        settings = _with_any_env(dataset, settings, algorithm.action_kinds)
    else:
        # It would wait only for the buffer to fill.
        settings, objection = fitting.with_recorded_env(
            dataset, {"update_start": 0, **settings}, for_evaluation=False
        )
        if objection:
            raise UsageError(objection)
    config, env_spec = _resolve(algorithm, settings, make_env_spec)
    fitting.require_fit(dataset, env_spec)
    return config, env_spec


def _with_any_env(
    dataset: Dataset, given: Mapping[str, Any], action_kinds: Sequence[str]
) -> dict[str, Any]:
    """The environment is the one that is given, else the dataset's, else none."""
    if given.get("env") is None and given.get("eval_env") is not None:
        given = {**given, "env": given["eval_env"], "eval_env": None}
    settings, objection = fitting.with_recorded_env(dataset, given, for_evaluation=True)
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
    settings = {"holdout": _HOLDOUT, **settings, **_WITHOUT_EVALUATION}
    return settings | {"env": NO_ENV, "stored_environment": stored}


def _resolve(
    algorithm: Algorithm, settings: Mapping[str, Any], make_env_spec: EnvSpecMaker
) -> tuple[Any, EnvironmentSpec]:
    given, objects = _separate(settings)
    _refuse_unknown(algorithm, given)
    env_spec = make_env_spec(_environment_config(algorithm, given), objects)
    if env_spec.game and not algorithm.plays_games:
        raise UsageError(f"{algorithm.name} is for one player, but {env_spec.id} is a game")
    body = bodies.find_body(settings["network"]) if settings.get("network") else None
    env_spec = env_spec.for_algorithm(algorithm.name, algorithm.action_kinds)
    config = _whole_config(algorithm, given, env_spec, isinstance(body, ImportedNetwork))
    if objects.stored is None:
        require_fit(env_spec.traits, config)
    return config.following(given), env_spec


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
    if isinstance(named.get("opponent"), os.PathLike):
        named["opponent"] = os.fspath(named["opponent"])
    if callable(named.get("network")):
        named["network"] = bodies.name_of(named["network"])
    return named, Objects(**objects)


def _environment_config(algorithm: Algorithm, given: Mapping[str, Any]) -> Any:
    """Just what is needed to find the environment, on which the choice of a preset depends."""
    named = {**algorithm.presets.get(given.get("preset") or "", {}), **given}
    return algorithm.config_type(**{key: named[key] for key in ENV_SPEC_SETTINGS if key in named})


def _whole_config(
    algorithm: Algorithm, given: Mapping[str, Any], env_spec: EnvironmentSpec, traced: bool
) -> Any:
    name, presets, config_type = algorithm.name, algorithm.presets, algorithm.config_type
    preset = given.get("preset") or _suited_preset(presets, given, env_spec)
    if preset not in presets:
        raise UsageError(f"{name} has no preset {preset!r}; choose {' or '.join(presets)}")
    _refuse_unknown(algorithm, presets[preset])
    of_game = game_defaults(env_spec.game, presets[preset]) if env_spec.game else {}
    of_game = {key: x for key, x in of_game.items() if key in setting_types(config_type)}
    chosen = {**presets[preset], **of_game, **given, "preset": preset}
    if chosen.get("threads") is None:
        # A second thread of NumPy's BLAS hardly helps nnabla, and is ruinous on a busy machine.
        gains = env_spec.observations.has_images and chosen.get("backend") != "nnabla"
        chosen["threads"] = usable_cores() if gains else 1
    if "num_envs" not in given:
        chosen["num_envs"] = env_spec.num_envs(wanted=chosen.get("num_envs", config_type.num_envs))
        if collectors := checked(config_type, "collectors", chosen.get("collectors", 0)):
            # As many for each, or the others would wait for those that have more.
            chosen["num_envs"] = -(-chosen["num_envs"] // collectors) * collectors
    lags_by_preset = chosen.get("policy_lag") and "policy_lag" not in given
    if lags_by_preset and not can_play_elsewhere(chosen, env_spec.traits):
        chosen["policy_lag"] = 0
    if chosen.get("vectorize") and "vectorize" not in given:
        apart = ("workers", "collectors", "policy_lag", "render")
        stepped_apart = any(chosen.get(name) for name in apart)
        chosen["vectorize"] = env_spec.traits.factory.can_vectorize and not stepped_apart
    if "normalize_obs" in setting_types(config_type) and "normalize_obs" not in given:
        wanted = chosen.get("normalize_obs", config_type.normalize_obs) or env_spec.has_raw_units
        # A module's weights expect the inputs that it had in torch, and tables read whole numbers.
        chosen["normalize_obs"] = wanted and not traced and not chosen.get("n_tuples")
    config = config_type(**chosen)
    lags_alone = config.policy_lag and not config.collectors
    if lags_alone and config.replays and "collector_steps" not in chosen:
        # So that the lag counts rounds of updates.
        rounds = math.ceil(config.update_interval / config.num_envs)
        return dataclasses.replace(config, collector_steps=rounds)
    return config


def _suited_preset(presets: Presets, given: Mapping[str, Any], env_spec: EnvironmentSpec) -> str:
    suited = env_spec.suited_presets
    if given.get("hindsight") and not env_spec.observations.has_images:
        suited = ["goals", *suited]
    best = next((x for x in suited if x in presets), "vector")
    if best == "vector" and given.get("recurrent") and "recurrent" in presets:
        return "recurrent"
    return best


def _refuse_unknown(algorithm: Algorithm, settings: Mapping[str, Any]) -> None:
    name, known = algorithm.name, setting_types(algorithm.config_type)
    unknown = [key for key in settings if key not in known]
    if missing := next((key for key in unknown if key in ELSEWHERE), None):
        raise UsageError(f"{name} has no {flag(missing)}: {ELSEWHERE[missing]}")
    if habit := next((key for key in unknown if key in habits.KEYWORDS), None):
        raise UsageError(habits.answer(habit))
    if unknown:
        raise UsageError(f"{name} has no setting {unknown[0]!r}{suggestion(unknown[0], known)}")
