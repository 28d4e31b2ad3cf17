"""Turns a dataset's raw Atari screens into the stacks of frames that twinrl's games give."""

import numpy as np

from twinrl.common.datasets.dataset import Dataset, Rows
from twinrl.common.envs.atari import FRAME_SKIP, SIZES, STACK, with_screen
from twinrl.common.envs.atari_factory import AtariFactory
from twinrl.common.envs.spec import EnvironmentSpec

_SCREEN_WIDTH = 160


class Screens:
    """It is given consecutive pieces. A dataset has no frames between its steps to pool."""

    def __init__(self, preprocess: str) -> None:
        self._preprocess = preprocess
        self._stack = self._blank = np.zeros((STACK, *SIZES[preprocess]), np.uint8)

    def __call__(self, rows: Rows) -> Rows:
        (screens,), (next_screens,) = rows.observations, rows.next_observations
        stacks, next_stacks = [], []
        for screen, next_screen, first in zip(screens, next_screens, rows.first, strict=True):
            if first:
                self._stack = with_screen(self._blank, screen, self._preprocess)
            stacks.append(self._stack)
            self._stack = with_screen(self._stack, next_screen, self._preprocess)
            next_stacks.append(self._stack)
        return rows._replace(
            observations=[np.array(stacks)], next_observations=[np.array(next_stacks)]
        )


def screens_for(dataset: Dataset, env_spec: EnvironmentSpec) -> Screens | None:
    """If the dataset holds raw screens, and the environment is an Atari game."""
    factory = env_spec.traits.factory if env_spec.has_traits else None
    if not (dataset.spaces and isinstance(factory, AtariFactory)):
        return None
    if (dataset.spaces.observation.shape or ())[1:] not in ((_SCREEN_WIDTH,), (_SCREEN_WIDTH, 3)):
        return None
    if dataset.frame_skip not in (None, FRAME_SKIP):
        raise dataset.refusal(
            f"it has a frameskip of {dataset.frame_skip}, but twinrl plays Atari with "
            f"{FRAME_SKIP}. An offline agent can still learn from it, with --env none"
        )
    return Screens(factory.preprocess)
