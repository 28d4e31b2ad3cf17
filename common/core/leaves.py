"""A Dict or Tuple space as the list of the plain spaces in it, and values likewise."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces

from twinrl.backends.tensor import Array, Shape
from twinrl.common.core.values import BadValue, shown

Space: TypeAlias = spaces.Space[Any]
#: The keys and positions that lead to a part. It is empty for a space that has no parts.
Path: TypeAlias = tuple[Any, ...]
#: The kinds of leaf that twinrl reads.
SUPPORTED = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary


def children(space: Space) -> dict[Any, Space]:
    if isinstance(space, spaces.Dict):
        return dict(space.spaces)
    return dict(enumerate(space.spaces)) if isinstance(space, spaces.Tuple) else {}


def with_children(space: Space, parts: Iterable[Space]) -> Space:
    """A Dict or a Tuple like `space`, of other parts."""
    if isinstance(space, spaces.Dict):
        # A list of pairs keeps its order, where the keys of a dict would be sorted.
        return spaces.Dict(list(zip(space.keys(), parts, strict=True)))
    return spaces.Tuple(parts)


def leaves(space: Space, path: Path = ()) -> Iterator[tuple[Path, Space]]:
    """In the order in which `gymnasium.spaces.flatten` joins them."""
    if not children(space):
        yield path, space
    for key, child in children(space).items():
        yield from leaves(child, (*path, key))


def bounds(leaf: Any) -> tuple[Array, Array]:
    """The lowest and the highest value of each entry of a supported leaf, in its shape."""
    if isinstance(leaf, spaces.Box):
        return leaf.low, leaf.high
    if isinstance(leaf, spaces.MultiBinary):
        return np.zeros(leaf.shape, np.int64), np.ones(leaf.shape, np.int64)
    low = np.asarray(leaf.start, np.int64)
    return low, low + np.int64(leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec) - 1


def squeezed(shape: Shape | None) -> Shape:
    """Without its axes of length 1, which change no meaning."""
    return tuple(size for size in shape or () if size != 1)


def subscripts(path: Path) -> str:
    return "".join(f"[{key!r}]" for key in path)


def take_apart(space: Space, value: Any, what: str, spare_keys: bool = False) -> list[Any]:
    """Return the value of each leaf. `what` names the whole in messages."""
    inner = children(space)
    if not inner:
        return [value]
    if isinstance(space, spaces.Dict):
        _require_keys(inner, value, what, spare_keys)
    elif not _is_sequence(value) or len(value) != len(inner):
        raise BadValue(f"{what} is {shown(value)}, but its space is a Tuple of {len(inner)}")
    return [
        leaf
        for key, child in inner.items()
        for leaf in take_apart(child, value[key], f"{what}[{key!r}]", spare_keys)
    ]


def put_together(space: Space, values: Iterator[Any]) -> Any:
    """The reverse of `take_apart`."""
    joined = {key: put_together(child, values) for key, child in children(space).items()}
    if not joined:
        return next(values)
    return joined if isinstance(space, spaces.Dict) else tuple(joined.values())


def _is_sequence(value: Any) -> bool:
    return isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _require_keys(keys: Mapping[Any, Any], value: Any, what: str, spare_keys: bool) -> None:
    if not isinstance(value, Mapping):
        raise BadValue(f"{what} is {shown(value)}, but its space is a Dict of {shown(list(keys))}")
    if value.keys() == keys.keys():
        return
    missing = [key for key in keys if key not in value]
    if missing:
        raise BadValue(f"{what} lacks the key {missing[0]!r}; give every key of its Dict space")
    if not spare_keys:
        spare = next(key for key in value if key not in keys)
        raise BadValue(f"{what} has the key {spare!r}; add it to the Dict space, or leave it out")
