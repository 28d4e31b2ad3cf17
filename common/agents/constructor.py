"""An agent's constructor, apart from the rest so that constructor.pyi can list its keywords.

Editors read that stub. `help` and notebooks read the signature that each class gets here.
"""

from abc import ABC, abstractmethod
from inspect import Parameter, Signature
from typing import Any, ClassVar

from twinrl.backends import Backend
from twinrl.common.agents.resolution import listed_settings


class Constructor(ABC):
    __signature__: ClassVar[Signature | None] = None

    def __init__(
        self, env: Any = None, *, backend: str | Backend = "torch", **settings: Any
    ) -> None:
        """Make an untrained agent.

        Args:
            env: A Gymnasium id, an environment, a vector environment, or a class or function
                that makes one.
            backend: "torch" or "nnabla".
            settings: The algorithm's flags, with underscores, such as `lr=1e-3`. They override
                the preset, which is chosen from the environment.
        """
        self._set_up(env, backend, settings)

    @abstractmethod
    def _set_up(self, env: Any, backend: str | Backend, settings: dict[str, Any]) -> None: ...

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        takes_settings = cls.__init__ is Constructor.__init__ and hasattr(cls, "config_type")
        cls.__signature__ = _signature(cls) if takes_settings else None


def _signature(algorithm: Any) -> Signature:
    """A setting's default depends on the preset, and so is shown as an ellipsis."""
    names = [name for name in listed_settings(algorithm) if name not in ("env", "backend")]
    return Signature(
        [
            Parameter("env", Parameter.POSITIONAL_OR_KEYWORD, default=None),
            Parameter("backend", Parameter.KEYWORD_ONLY, default="torch"),
            *(Parameter(name, Parameter.KEYWORD_ONLY, default=...) for name in names),
        ]
    )
