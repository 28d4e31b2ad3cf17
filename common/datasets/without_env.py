"""The environment spec of an agent that has a dataset, and no environment."""

from collections.abc import Callable
from typing import Any, NoReturn, TypeAlias

from twinrl.common.core.settings import flag
from twinrl.common.envs.catalog import ENV_SPEC_SETTINGS, EnvironmentConfig, Objects
from twinrl.common.envs.spec import EnvironmentSpec
from twinrl.common.envs.traits import FROM_DATASET, Spaces
from twinrl.errors import UsageError

#: The `env` of such an agent.
NO_ENV = "none"
GUESSED = "guessed"
_EnvSpecMaker: TypeAlias = Callable[[EnvironmentConfig, Objects], EnvironmentSpec]
#: The settings of an environment spec that mean something without an environment.
_WITHOUT_ENV = ("env", "frame_stack", "space_encoding")


def record_of(spaces: Spaces, are_guessed: bool) -> dict[str, Any]:
    """What takes the place of a stored run's facts about its environment."""
    return spaces.record() | {FROM_DATASET: GUESSED if are_guessed else "declared"}


def or_without_env(make_env_spec: _EnvSpecMaker) -> _EnvSpecMaker:
    def make(config: EnvironmentConfig, objects: Objects) -> EnvironmentSpec:
        return (SpecWithoutEnv if config.env == NO_ENV else make_env_spec)(config, objects)

    return make


class SpecWithoutEnv(EnvironmentSpec):
    def __init__(self, config: EnvironmentConfig, objects: Objects) -> None:
        for name in ENV_SPEC_SETTINGS:
            if name not in _WITHOUT_ENV and getattr(config, name) != getattr(
                EnvironmentConfig, name
            ):
                raise UsageError(f"{flag(name)} needs an environment, so give --env too")
        super().__init__(config, _refuse, stored=objects.stored or {})
        self.id = "the dataset"

    def check_environments(self) -> None:
        """Training needs none."""

    @property
    def facts(self) -> dict[str, Any]:
        return self.stored_facts

    @property
    def suited_presets(self) -> list[str]:
        names = ["image"] if self.observations.has_images else []
        return [*names, "vector" if self.actions.choices else "continuous"]

    def num_envs(self, wanted: int) -> int:
        return 1


def _refuse() -> NoReturn:
    raise UsageError(
        "this needs an environment, and the agent has only a dataset; name one with --env, or "
        "from Python with env="
    )
