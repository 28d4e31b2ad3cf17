"""Reads action masks, in the forms that Gymnasium and other libraries give them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from twinrl.backends.tensor import Array
from twinrl.common.core.leaves import Space, children, leaves
from twinrl.common.core.values import BadValue, as_numbers, shown

#: The keys of `info`, or of a Dict observation, that hold a mask.
KEYS = ("action_mask", "action_masks")


def read_flags(mask: Any, size: int) -> Array:
    """The mask of one choice. A finished game may allow nothing; its value must stay finite."""
    legal = _flags(mask)
    if legal.shape != (size,):
        raise BadValue(f"the action mask has shape {legal.shape}, but there are {size} actions")
    return legal if np.count_nonzero(legal) else ~legal


def join_part_masks(mask: Any, space: Space, sizes: Sequence[int]) -> Array:
    """Return a flag for every option of every choice. `sizes` has the number for each leaf.

    The mask is all of them joined, or is nested as the space is, with None for no limit.
    """
    if mask is None or not sum(sizes):
        return np.ones(sum(sizes), bool)
    joined = _joined(mask)
    if joined is not None and len(joined) == sum(sizes):
        return _flags(joined)
    inner = children(space)
    by_key = dict(enumerate(mask)) if isinstance(mask, tuple | list) else mask
    if not (isinstance(by_key, Mapping) and inner and by_key.keys() <= inner.keys()):
        raise BadValue(
            f"the action mask is {shown(mask)}, but {shown(space)} needs {sum(sizes)} flags: one "
            "for each option of each choice, and so two for a binary one"
        )
    flags = []
    for key, child in inner.items():
        own = len(list(leaves(child)))
        flags.append(join_part_masks(by_key.get(key), child, sizes[:own]))
        sizes = sizes[own:]
    return np.concatenate(flags)


def _joined(mask: Any) -> Array | None:
    """Numbers in any nesting of lists and tuples, as one vector."""
    array = as_numbers(mask)
    if array is not None:
        return array.ravel()
    pieces = [_joined(piece) for piece in mask] if isinstance(mask, tuple | list) else [None]
    whole = [piece for piece in pieces if piece is not None]
    return np.concatenate(whole) if len(whole) == len(pieces) else None


def _flags(mask: Any) -> Array:
    array = as_numbers(mask)
    if array is not None:
        legal = array.astype(bool)
        if array.dtype == bool or not np.count_nonzero(legal != array):
            return legal
    raise BadValue(
        f"the action mask is {shown(mask)}, but it must hold 1 or True for each legal action, and "
        "0 or False for the others"
    )


def key_in_observations(observation_space: Space, action_space: Space) -> str | None:
    """Where a Dict observation holds the mask, as it does for RLlib, PettingZoo and Tianshou."""
    if not isinstance(observation_space, spaces.Dict) or isinstance(action_space, spaces.Box):
        return None
    keys = observation_space.keys()
    # "mask" could be anything, except beside "obs", which is how Tianshou has it.
    wanted = (*KEYS, "mask") if "obs" in keys else KEYS
    return next((key for key in wanted if key in keys), None)


def offered(
    obs: Any, info: Mapping[str, Any], key: str | None, ask: Callable[[], Any] | None = None
) -> Any:
    """One environment's mask: from its info, else its observation's `key`, else from `ask`."""
    for name in KEYS:
        if name in info:
            return info[name]
    if key:
        return obs[key]
    return ask() if ask else None


def rows_of(batch: Any) -> list[Any]:
    """Split a batch of masks. A vector environment's `info` has a dict of arrays for dicts."""
    if not isinstance(batch, Mapping):
        return list(batch)
    columns = {key: rows_of(x) for key, x in batch.items() if not str(key).startswith("_")}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
