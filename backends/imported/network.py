"""A user's torch module: as plain data, it runs on either backend without its code."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

from twinrl.backends.imported.steps import Playback, check_steps
from twinrl.backends.layers import Layers, filled
from twinrl.backends.tensor import Array, Parameter, Shape, Tensor
from twinrl.errors import UsageError

#: Of the description's layout. Runs store descriptions, so every version must stay readable.
VERSION = 1
_LARGEST_ARRAY, _LARGEST_RANK = 2**31, 8


class ImportedNetwork(ABC):
    """A `network=`: called with `(layers, obs)`, it returns (batch, features).

    Each network that calls it starts from its own copy of the module's weights.
    """

    name: str
    #: Why only torch can run it, if that is so, and what then tells it from other modules.
    tied_by: str | None = None
    identity: Any = None

    def __repr__(self) -> str:
        return f"from_torch({self.name})"

    def __call__(self, layers: Layers, obs: Any) -> Tensor:
        return self.features(layers, obs)

    @abstractmethod
    def features(self, layers: Layers, obs: Any) -> Tensor: ...

    def fitted_to(self, obs: Any) -> "ImportedNetwork":
        """The network to build an agent from, for observations like `obs`."""
        return self


class TracedNetwork(ImportedNetwork):
    def __init__(
        self,
        description: dict[str, Any],
        weights: Mapping[str, Array],
        as_it_is: Callable[[str], ImportedNetwork] | None = None,
    ) -> None:
        """`as_it_is` gives the module unconverted, for the reason that it is given."""
        self.name = description["name"]
        self._description, self._weights, self._as_it_is = description, weights, as_it_is

    def fitted_to(self, obs: Any) -> ImportedNetwork:
        """Some of what cannot be converted shows only once the shapes are known."""

        def stand_in(name: str, shape: Shape, _: Any, trainable: bool) -> Tensor:
            return Parameter(name, shape, None, trainable)

        try:
            for training in (False, True):
                self(Layers(stand_in, training=training), obs)
        except UsageError as error:
            if self._as_it_is:
                return self._as_it_is(str(error))
        # Without the module, which another process may be unable to import.
        return TracedNetwork(self._description, self._weights)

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

    def features(self, layers: Layers, obs: Any) -> Tensor:
        arrays = {name: self._array(layers, name) for name in self._description["arrays"]}
        steps = self._description["training" if layers.training else "evaluation"]
        try:
            features = Playback(layers, arrays).run(steps, obs)
        except UsageError as error:
            raise UsageError(
                f"{self.name} cannot run on observations of shape {_shapes(obs)}: {error}"
            ) from error
        if not isinstance(features, Tensor) or features.shape[:-1] != tensors_in(obs)[0].shape[:1]:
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


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same dicts and tuples, with `function` applied to what they hold."""
    if isinstance(tree, Mapping):
        return {key: mapped(function, part) for key, part in tree.items()}
    if isinstance(tree, tuple):
        return tuple(mapped(function, part) for part in tree)
    return function(tree)


def tensors_in(tree: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, tree)
    return found


def _shapes(tree: Any) -> Any:
    return mapped(lambda x: x.shape if isinstance(x, Tensor) else x, tree)
