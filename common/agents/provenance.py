"""Where an algorithm's class is defined, and what the user's code holds, as a run records them."""

import sys
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any

from twinrl.backends.imported.network import ImportedNetwork, TracedNetwork
from twinrl.common.core.digests import digest
from twinrl.common.core.plain import stored_settings
from twinrl.common.envs.spec import EnvironmentSpec
from twinrl.common.nets import bodies
from twinrl.common.nets.torsos import Body
from twinrl.common.training.trainer import Trainer


def source_of(algorithm: type[Any]) -> str | None:
    """What `find_class` takes to return this class in another process. None for twinrl's own."""
    module = sys.modules[algorithm.__module__]
    file = Path(getattr(module, "__file__", None) or "")
    # By content, since `python algorithms/dqn.py` runs a copy of the installed file.
    twin = Path(str(resources.files("twinrl.algorithms")), file.name)
    if twin.is_file() and file.is_file() and twin.read_bytes() == file.read_bytes():
        return None
    if module.__package__ and module.__spec__:
        return f"{module.__spec__.name}:{algorithm.__qualname__}"
    return f"{file.resolve() if file.is_file() else module.__name__}:{algorithm.__qualname__}"


def contents_of(
    algorithm: type[Any], env_spec: EnvironmentSpec | None, body: Body | None
) -> dict[str, str]:
    """Digests of the user's own code and objects, which a run's settings only name."""
    contents = dict(env_spec.contents) if env_spec else {}
    if source_of(algorithm):
        contents["source"] = digest(algorithm)
    if isinstance(body, ImportedNetwork):
        # The description of one that is converted is stored whole.
        contents |= {"network": digest(body.identity)} if body.tied_by else {}
    elif body and body not in bodies.NAMED.values():
        contents["network"] = digest(body)
    return contents


def recipe(algorithm: type[Any], trainer: Trainer) -> dict[str, Any]:
    """All that it takes to build the agent again. It looks at no environment that is not open."""
    builder, body, env_spec = trainer.builder, trainer.builder.body, trainer.builder.env_spec
    return {
        "algorithm": algorithm.name,
        "source": source_of(algorithm),
        "settings": stored_settings(trainer.config) | {"lr_duration": builder.lr.duration},
        "environment": env_spec.facts if env_spec.has_traits else env_spec.stored_facts,
    } | ({"traced_network": body.description()} if isinstance(body, TracedNetwork) else {})


def description(
    algorithm: type[Any], trainer: Trainer, loaded_from: str | None, checksums: Mapping[str, Any]
) -> dict[str, Any]:
    """What config.json records."""
    builder = trainer.builder
    contents = contents_of(algorithm, builder.env_spec, builder.body) | dict(checksums)
    return recipe(algorithm, trainer) | {
        "environment": builder.env_spec.facts,
        "loaded_from": loaded_from,
        "contents": {name: x for name, x in contents.items() if x},
    }
