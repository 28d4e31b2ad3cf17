"""Datasets of random play, so that the offline agents can join the tests of every algorithm."""

import itertools
import tempfile

from twinrl.algorithms import ALGORITHMS, find
from twinrl.common.agents.applicability import listed_settings
from twinrl.common.commands.recording import Behaviour, Recording
from twinrl.common.envs.catalog import EnvironmentConfig, Objects, find_env_spec

OFFLINE = [name for name in ALGORITHMS if find(name).offline]
_FOLDER = tempfile.TemporaryDirectory()
_NUMBERS = itertools.count()
_RECORDED = {}


def random_play(env, steps=40, **settings):
    """The folder of a Minari dataset with at least that many steps. It is recorded only once."""
    key = repr((env, steps, settings))
    if key not in _RECORDED:
        folder = f"{_FOLDER.name}/random-v{next(_NUMBERS)}"
        named = isinstance(env, str)
        config = EnvironmentConfig(env=env if named else "<test>", evaluate_episodes=4, **settings)
        env_spec, recorded = find_env_spec(config, Objects(env=None if named else env)), 0
        while recorded < steps:
            recording = Recording(
                env_spec, config, Behaviour("random", env_spec.actions, None), folder, append=True
            )
            recording.play()
            recorded = recording.writer.metadata["total_steps"]
        # Holding on to a function keeps its address, which is in the key, from being used again.
        _RECORDED[key] = folder, env
    return _RECORDED[key][0]


def heeded(name, settings):
    """Without those of a test's usual settings that its own leave with no effect."""
    unheeded = set()
    has_critics = getattr(find(name).config_type, "keeps_dense_layers", False)
    if (settings.get("network") and not has_critics) or settings.get("n_tuples"):
        unheeded.add("hidden")
    if settings.get("fine_tune") or settings.get("epsilon_schedule", "linear") != "linear":
        unheeded.add("schedule_duration")
    return {key: value for key, value in settings.items() if key not in unheeded}


def with_its_needs(name, settings, steps=40):
    """For an offline agent, a dataset of `env` takes the place of the settings of play.

    For the afterstate agent, `env` gets the method that it asks for.
    """
    settings = heeded(name, settings)
    if name == "afterstate":
        return settings | {"wrapper": [*settings.get("wrapper", ()), "toy_envs:Foretelling"]}
    if name not in OFFLINE:
        return settings
    unused = find(name).config_type.__dataclass_fields__.keys() - listed_settings(find(name))
    kept = {key: x for key, x in settings.items() if key not in unused}
    if "dataset" in kept:
        return kept
    of_env = {key: kept[key] for key in ("env_kwargs", "wrapper", "preprocess") if kept.get(key)}
    return kept | {"dataset": random_play(kept["env"], steps, **of_env)}
