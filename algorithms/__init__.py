"""One module per algorithm. Each is also a script."""

import importlib
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    from twinrl.common.agent import Agent

#: Each command's class and summary. They are listed here so that help imports none of them.
ALGORITHMS = {
    "dqn": ("DQN", "deep Q-learning"),
}


def find(name: str) -> "type[Agent[Any]]":
    module = importlib.import_module(f"{__name__}.{name}")
    return cast("type[Agent[Any]]", getattr(module, ALGORITHMS[name][0]))
