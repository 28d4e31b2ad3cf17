"""Checks an environment against a model's spaces, which its file describes in texts."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from twinrl.backends.tensor import Array
from twinrl.common.core.leaves import Space
from twinrl.common.core.values import shown
from twinrl.errors import UsageError


def is_image(space: Space) -> bool:
    """To Stable-Baselines3, which then puts its channels first and divides it by 255."""
    if not isinstance(space, spaces.Box) or len(space.shape) != 3 or space.dtype != np.uint8:
        return False
    return bool((space.low == 0).all() and (space.high == 255).all())


def in_its_order(space: Space) -> Array:
    """For each entry of a Box as the model was given it, its place in the environment's."""
    places = np.arange(spaces.flatdim(space)).reshape(space.shape or ())
    return places.transpose(2, 0, 1) if is_image(space) and np.argmin(places.shape) else places


def require_same(kind: str, space: Space, record: Mapping[str, Any]) -> None:
    """`kind` is "observation" or "action"."""
    name = record[":type:"].rpartition(".")[2].removesuffix("'>")
    if isinstance(space, spaces.Dict) and name == "Dict":
        texts = parts_in(record)
        fits = texts.keys() == space.keys() and all(
            _outline(part) in texts[key] for key, part in space.items()
        )
        found = record["spaces"]
    else:
        sizes = record.get("nvec", record.get("n", record.get("_shape", record.get("shape"))))
        fits = name == type(space).__name__ and _numbers(sizes) == _sizes(space)
        found = f"{name}({sizes})"
        if fits and isinstance(space, spaces.Box):
            found += f" of {record['dtype']} from {record['low']} to {record['high']}"
            fits = (record["dtype"] == "uint8") == (space.dtype == np.uint8)
            for bound in ("low", "high") if kind == "action" else ():
                fits &= np.allclose(_numbers(record[bound]), getattr(space, bound).ravel(), 1e-5)
    if not fits:
        raise UsageError(
            f"its {kind} space is {found}, but the environment's is {shown(space)}. Give the "
            "--env-kwargs and each --wrapper that it was trained with"
        )


def parts_in(record: Mapping[str, Any]) -> dict[str, str]:
    """The text of each part of a Dict, in the model's order."""
    _, *pieces = re.split(r"'([^']*)'[:,] (?=[A-Z]\w+\()", record["spaces"])
    return dict(zip(pieces[::2], pieces[1::2], strict=True))


def _numbers(text: Any) -> list[float]:
    return [float(x) for x in re.findall(r"-?(?:inf|[\d.]+(?:e[-+]?\d+)?)", str(text))]


def _sizes(space: Space) -> list[int]:
    if isinstance(space, spaces.MultiDiscrete):
        return [*space.nvec.ravel()]
    if isinstance(space, spaces.Discrete):
        return [int(space.n)]
    return [*in_its_order(space).shape] if isinstance(space, spaces.Box) else [*(space.shape or ())]


def _outline(space: Space) -> str:
    if isinstance(space, spaces.Box):
        return f", {in_its_order(space).shape}, "
    return repr(space)
