"""Spaces as JSON values, from which a run opens without its environment."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from twinrl.backends.tensor import Array
from twinrl.common.core.actions import is_continuous
from twinrl.common.core.leaves import (
    Path,
    Space,
    bounds,
    children,
    leaves,
    squeezed,
    subscripts,
    with_children,
)
from twinrl.common.core.plain import from_plain, to_plain
from twinrl.common.core.values import shown
from twinrl.errors import UsageError

_KINDS = ("Box", "Discrete", "MultiDiscrete", "MultiBinary", "Dict", "Tuple")


def describe(space: Space) -> dict[str, Any]:
    kind = next((name for name in _KINDS if isinstance(space, getattr(spaces, name))), None)
    return {"type": kind or type(space).__name__, **_details(space)}


def _details(space: Space) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        keys = to_plain(list(space.keys()), str)
        return {"keys": keys, "parts": [describe(part) for part in space.values()]}
    if isinstance(space, spaces.Tuple):
        return {"length": len(space), "parts": [describe(part) for part in space]}
    if isinstance(space, spaces.Discrete):
        return {"n": int(space.n), "start": int(space.start)}
    shape = {"shape": list(space.shape or ())}
    if isinstance(space, spaces.MultiDiscrete):
        return {
            "nvec": space.nvec.tolist(),
            "start": space.start.tolist(),
            "dtype": str(space.dtype),
        }
    if isinstance(space, spaces.Box):
        return shape | {
            "dtype": str(space.dtype),
            "low": _bound(space.low),
            "high": _bound(space.high),
        }
    return shape


def _bound(bound: Array) -> Any:
    """One value if all are equal. JSON has no infinity, so that is text."""
    uniform = bound.size > 0 and bool((bound == bound.flat[0]).all())
    values = bound.ravel()[: 1 if uniform else None].tolist()
    listed = [str(x) if np.isinf(x) else x for x in values]
    return listed[0] if uniform else listed


def rebuild(described: Mapping[str, Any]) -> Space:
    kind = described["type"]
    if kind == "Tuple":
        return spaces.Tuple(map(rebuild, described["parts"]))
    if kind == "Dict":
        # A list of pairs keeps its order, where the keys of a dict would be sorted.
        parts = zip(from_plain(described["keys"]), described["parts"], strict=True)
        return spaces.Dict([(key, rebuild(part)) for key, part in parts])
    if kind == "Discrete":
        return spaces.Discrete(described["n"], start=described["start"])
    if kind == "MultiDiscrete":
        return spaces.MultiDiscrete(described["nvec"], described["dtype"], start=described["start"])
    if kind == "MultiBinary":
        sizes = described["shape"]
        return spaces.MultiBinary(sizes[0] if len(sizes) == 1 else sizes)
    shape, dtype = described["shape"], described["dtype"]
    low, high = (np.resize(np.array(described[x], dtype), shape) for x in ("low", "high"))
    return spaces.Box(low, high, tuple(shape), dtype)


def difference(
    expected: Space, found: Space, for_actions: bool = True, path: Path = ()
) -> str | None:
    """The first way in which `found` differs, as the end of a sentence about it."""
    old, new = describe(expected), describe(found)
    if not for_actions and all(map(_is_plain_numbers, (expected, found))):
        # No such bound reaches a network.
        old = {"shape": old["shape"]}
    for detail in old:
        if detail != "parts" and old[detail] != new[detail]:
            place = f" at {subscripts(path)}" if path else ""
            return f"has {detail} = {shown(new[detail])}{place}, not {shown(old[detail])}"
    inner = children(found)
    for key, part in children(expected).items():
        if problem := difference(part, inner[key], for_actions, (*path, key)):
            return problem
    return None


def _is_plain_numbers(space: Space) -> bool:
    return isinstance(space, spaces.Box) and space.dtype not in (np.uint8, np.bool_)


def misfit(data: Space, env: Space, for_actions: bool, whose: str = "dataset's") -> str | None:
    """Why what was learnt from a dataset cannot be used in an environment, if it cannot.

    A dataset's spaces may be guesses, so they need only fit. The reason ends a sentence on `env`.
    """
    own, others = _leaves_by_name(data), _leaves_by_name(env)
    if own.keys() != others.keys():
        return f"is {shown(env)}, whose parts are not those of the {whose} {shown(data)}"
    for path, leaf in own.items():
        other = others[path]
        is_alike = squeezed(leaf.shape) == squeezed(other.shape)
        if not is_alike or (for_actions and not _is_within(leaf, other)):
            found = f"has {shown(other)} at {subscripts(path)}" if path else f"is {shown(env)}"
            return f"{found}, which does not fit the {whose} {shown(leaf)}"
    return None


def _leaves_by_name(space: Space) -> dict[Path, Space]:
    """A dataset knows keys and positions only as text."""
    return {tuple(map(str, path)): leaf for path, leaf in leaves(space)}


def observations_for(weights: Space, env: Space) -> Space:
    """How to read an environment's observations for weights, or why they cannot be read so."""
    if problem := misfit(weights, env, False, "weights'"):
        raise UsageError(f"the observation space {problem}")
    given = _leaves_by_name(env)
    for path, leaf in leaves(weights):
        other = given[tuple(map(str, path))]
        fits = _is_plain_numbers(leaf) or _is_within(other, leaf)
        if not fits or (not path and other.shape != leaf.shape):
            raise _unfit("observation", path, other, leaf)
    return weights


def actions_for(weights: Space, env: Space, path: Path = ()) -> Space:
    """The environment's actions within the bounds that weights were trained for."""
    if [str(key) for key in children(weights)] != [str(key) for key in children(env)]:
        raise _unfit("action", path, env, weights)
    if children(env):
        pairs = zip(children(env).items(), children(weights).values(), strict=True)
        return with_children(env, (actions_for(own, x, (*path, key)) for (key, x), own in pairs))
    if misfit(weights, env, True):
        raise _unfit("action", path, env, weights)
    if isinstance(weights, spaces.Box) and is_continuous(env):
        low, high = (x.reshape(env.shape).astype(env.dtype) for x in (weights.low, weights.high))
        return spaces.Box(low, high, dtype=low.dtype.type)
    if not _is_within(env, weights):
        raise _unfit("action", path, env, weights)
    return env


def _unfit(kind: str, path: Path, env: Space, weights: Space) -> UsageError:
    return UsageError(
        f"the {kind} space{subscripts(path)} is {shown(env)}, which does not fit the weights' "
        f"{shown(weights)}"
    )


def _is_within(inner: Space, outer: Space) -> bool:
    if len({np.issubdtype(space.dtype, np.floating) for space in (inner, outer)}) > 1:
        return False
    # In float32, so that a bound equals itself in any precision.
    both = (*bounds(inner), *bounds(outer))
    low, high, lowest, highest = (np.ravel(x).astype(np.float32) for x in both)
    return bool((lowest <= low).all() and (high <= highest).all())


def outline(text: str) -> list[str]:
    """The kinds, keys and counts in a printed space. Bounds print differently between versions."""
    return re.findall(r"'[^']*'|Discrete\(\d+|\b(?:Box|Multi\w+|Dict|Tuple)\b", text)
