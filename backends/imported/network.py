"""A user's torch module as plain data, which runs on either backend without its code."""

import math
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from twinrl.backends.imported.steps import Playback, check_steps
from twinrl.backends.layers import Layers, filled
from twinrl.backends.tensor import Array, Tensor
from twinrl.errors import UsageError

#: Of the description's layout. Runs store descriptions, so every version must stay readable.
VERSION = 1
_LARGEST_ARRAY, _LARGEST_RANK = 2**31, 8


class TracedNetwork:
    """A `network=`: called with `(layers, obs)`, it returns (batch, features).

    Each network that calls it starts from its own copy of `weights`.
    """

    def __init__(self, description: dict[str, Any], weights: Mapping[str, Array]) -> None:
        self.name: str = description["name"]
        self._description = description
        self._weights = weights

    def __repr__(self) -> str:
        return f"from_torch({self.name})"

    def description(self) -> dict[str, Any]:
        """Everything but the weights, as JSON values."""
        return deepcopy(self._description)

    @classmethod
    def from_description(cls, description: Any) -> "TracedNetwork":
        """The same network, with placeholders for weights that are yet to be loaded."""
        try:
            _check(description)
            return cls(deepcopy(description), {})
        except (UsageError, RecursionError) as error:
            raise UsageError(f"the description of a traced network is damaged: {error}") from error

    def __call__(self, layers: Layers, obs: Any) -> Tensor:
        arrays = {name: self._array(layers, name) for name in self._description["arrays"]}
        steps = self._description["training" if layers.training else "evaluation"]
        try:
            features = Playback(layers, arrays).run(steps, obs)
        except UsageError as error:
            raise UsageError(
                f"{self.name} cannot run on observations of shape {_shapes(obs)}: {error}"
            ) from error
        if not isinstance(features, Tensor) or features.shape[:-1] != (_batch_size(obs),):
            raise UsageError(
                f"{self.name} must return (batch, features), but for observations of shape "
                f"{_shapes(obs)} it returns {_shapes(features)}"
            )
        return features

    def _array(self, layers: Layers, name: str) -> Tensor:
        entry = self._description["arrays"][name]
        make = layers.parameter if entry["trainable"] else layers.buffer
        # Ones, since a placeholder may be a variance or a divisor.
        init = (lambda *_: self._weights[name]) if name in self._weights else filled(1)
        return make(name, tuple(entry["shape"]), init)


def _check(description: Any) -> None:
    match description:
        case {"version": version} if version != VERSION:
            raise UsageError(f"it has version {version!r}, and this twinrl reads {VERSION}")
        case {"version": _, "name": str(), "arrays": dict(arrays)}:
            for name, entry in arrays.items():
                if not isinstance(name, str) or not _describes_an_array(entry):
                    raise UsageError(f"the array {name} needs a shape, and whether it is trainable")
            for mode in ("training", "evaluation"):
                check_steps(description.get(mode), arrays)
        case _:
            raise UsageError("it needs a version, a name and arrays")


def _describes_an_array(entry: Any) -> bool:
    match entry:
        case {"shape": list(shape), "trainable": bool()}:
            whole = all(type(size) is int and size > 0 for size in shape)
            return whole and len(shape) <= _LARGEST_RANK and math.prod(shape) < _LARGEST_ARRAY
    return False


def _shapes(tree: Any) -> Any:
    if isinstance(tree, Mapping):
        return {key: _shapes(part) for key, part in tree.items()}
    if isinstance(tree, tuple):
        return tuple(map(_shapes, tree))
    return tree.shape if isinstance(tree, Tensor) else tree


def _batch_size(obs: Any) -> int:
    while not isinstance(obs, Tensor):
        obs = next(iter(obs.values() if isinstance(obs, Mapping) else obs))
    return obs.shape[0]
