"""What an agent's class shows of its keywords, and which methods it may not define.

Editors read constructor.pyi. `help` and notebooks read the signature that each class is given.
"""

from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any, TypeVar

from twinrl.common.agents.applicability import listed_settings
from twinrl.errors import UsageError

F = TypeVar("F")

#: Hooks of earlier releases. Nothing calls them, so a class that defines one is refused.
_REMOVED = {
    **dict.fromkeys(
        ("build", "build_policy", "build_learner"), "make networks in plan() or make_policy()"
    ),
    **dict.fromkeys(
        ("explore", "exploit", "policy"), "return a kit.PolicyWrapper from make_policy()"
    ),
    **dict.fromkeys(
        ("observe", "absorb"), "add a kit.OnSteps to plan(), or a function to preparers()"
    ),
    "learn": "add a kit.Train, kit.Follow or kit.Host to plan()",
}


def keywords() -> None:
    """It is never called. In the stub it has the settings of all the algorithms."""


def typed_like(template: object) -> Callable[[F], F]:
    """A decorator that changes nothing. Its stub gives a function the type of `template`."""
    return lambda function: function


def refuse_removed_hooks(algorithm: type[Any]) -> None:
    for hook, step in _REMOVED.items():
        if hasattr(algorithm, hook):
            raise UsageError(
                f"{algorithm.__name__} defines {hook}, which twinrl no longer calls. Instead, "
                f"{step}; CHANGELOG.md shows how"
            )


def signature_of(algorithm: Any) -> Signature:
    """A setting's default depends on the preset, and so is shown as an ellipsis."""
    names = [name for name in listed_settings(algorithm) if name not in ("env", "backend")]
    return Signature(
        [
            Parameter("env", Parameter.POSITIONAL_OR_KEYWORD, default=None),
            Parameter("backend", Parameter.KEYWORD_ONLY, default="torch"),
            *(Parameter(name, Parameter.KEYWORD_ONLY, default=...) for name in names),
        ]
    )
