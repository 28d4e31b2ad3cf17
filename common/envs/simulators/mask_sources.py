"""Finds an environment's action mask, wherever it offers one."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from twinrl.common.core import masks
from twinrl.common.envs.simulators.layers import is_well_known, layers_of

#: Methods without arguments, or attributes. The first is Stable-Baselines3's.
NAMES = (*masks.KEYS, "get_action_mask")


def find_getter(env: Any) -> Callable[[], Any] | None:
    for layer in layers_of(env):
        # Further in, a mask is for other actions.
        if layer.action_space != env.action_space:
            break
        for name in NAMES:
            if not is_well_known(layer) and hasattr(layer, name):
                return _getter(layer, name)
    return None


def _getter(layer: Any, name: str) -> Callable[[], Any] | None:
    found = getattr(layer, name)
    if not callable(found):
        # A single value is some setting of the environment's, and no mask.
        return None if np.isscalar(found) else functools.partial(getattr, layer, name)
    parameters = inspect.signature(found).parameters.values()
    needs_arguments = any(p.default is p.empty and p.kind < p.VAR_POSITIONAL for p in parameters)
    return None if needs_arguments else found
