"""Notices a module that keeps state or draws numbers which no checkpoint would hold."""

import pickle
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import nn

from twinrl.errors import UsageError


@contextmanager
def refusing_state(module: nn.Module) -> Iterator[None]:
    """Around calls of the module."""
    generators, attributes = _generator_states(), _plain_attributes(module)
    yield
    for name, value in _plain_attributes(module).items():
        if attributes.get(name, value) != value:
            raise UsageError(f"forward changes {name}; state between calls is not supported")
    if _generator_states() != generators:
        raise UsageError("forward draws random numbers that the run's seed would not decide")


def _generator_states() -> bytes:
    return pickle.dumps([random.getstate(), np.random.get_state(), torch.get_rng_state().tolist()])


def _plain_attributes(module: nn.Module) -> dict[str, int | str]:
    return {
        f"{path}.{name}".lstrip("."): len(value) if isinstance(value, list) else repr(value)
        for path, part in module.named_modules()
        for name, value in vars(part).items()
        if isinstance(value, int | float | list)
    }
