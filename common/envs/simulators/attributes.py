"""Sets an environment's attributes from outside, as a curriculum does."""

from collections.abc import Mapping
from typing import Any

from gymnasium.vector import VectorEnv

from twinrl.common.core.plain import from_plain
from twinrl.common.envs.simulators.layers import layers_of
from twinrl.errors import UsageError


class Attributes:
    """Values come as `to_plain` gives them, so that a checkpoint can hold them."""

    def __init__(self, env: Any) -> None:
        self._env = env
        #: What each attribute was before it was first set.
        self._originals: dict[str, Any] = {}

    def set(self, values: Mapping[str, Any]) -> None:
        """Set all of them or, if one does not exist, none."""
        for name in values.keys() - self._originals.keys():
            self._originals[name] = self._get(name)
        for name, value in values.items():
            self._put(name, from_plain(value))

    def return_to(self, values: Mapping[str, Any]) -> None:
        """Make it as if only these had ever been set."""
        for name in self._originals.keys() - values.keys():
            self._put(name, self._originals.pop(name))
        self.set(values)

    def _get(self, name: str) -> Any:
        if (owner := self._owner(name)) is not None:
            return getattr(owner, name)
        bare = self._env.unwrapped
        holds_several = isinstance(bare, VectorEnv) and hasattr(bare, "call")
        if holds_several and all(bare.call("has_wrapper_attr", name)):
            return bare.call("get_wrapper_attr", name)[0]
        raise UsageError(f"the environment has no attribute {name!r} to set")

    def _put(self, name: str, value: Any) -> None:
        if (owner := self._owner(name)) is not None:
            setattr(owner, name, value)
        else:
            self._env.unwrapped.call("set_wrapper_attr", name, value)

    def _owner(self, name: str) -> Any:
        """The outermost layer that has it. By `dir`, since a wrapper may forward attributes."""
        return next((layer for layer in layers_of(self._env) if name in dir(layer)), None)
