"""--critic-only: parts of a Dict observation that the policy does without."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from gymnasium import spaces

from twinrl.backends import Tensor, ops
from twinrl.backends.tensor import Array
from twinrl.common.core.config import Config
from twinrl.common.core.leaves import Space
from twinrl.common.core.observations import Observations
from twinrl.common.core.settings import flag, in_games, playing, setting
from twinrl.errors import UsageError

X = TypeVar("X", Array, Tensor)


@dataclass(frozen=True, kw_only=True)
class CriticOnlyConfig(Config):
    critic_only: tuple[str, ...] | None = setting(
        None, "keys of a Dict observation that only the critic sees", on_load="match"
    )
    central_critic: bool = setting(
        False,
        "in a game, show the critic env.state(), or else all the players' observations",
        on_load="match",
        needs=[playing, in_games],
    )

    def check(self) -> None:
        super().check()
        for name in ("critic_only", "central_critic"):
            if getattr(self, name) and getattr(self, "recurrent", None):
                raise UsageError(
                    f"{flag(name)} cannot be used with --recurrent, whose layer the actor and the "
                    "critic share"
                )


class PolicyView:
    """Memories hold whole observations, and the policy's networks cut their own parts out."""

    def __init__(self, whole: Observations, keys: Sequence[str], nested_images: bool) -> None:
        self._keys = keys
        if not isinstance(whole.space, spaces.Dict):
            raise UsageError(f"--critic-only needs a Dict observation, not {whole.space}")
        known = list(map(str, whole.space))
        if unknown := [key for key in keys if key not in known]:
            raise UsageError(
                f"--critic-only names {unknown[0]!r}, but the observation has {', '.join(known)}"
            )
        if set(known) <= set(keys):
            raise UsageError("--critic-only would leave the policy nothing to see")
        #: What the policy sees.
        self.observations = Observations(
            self.without_keys(whole.space), whole.frames, nested_images
        )
        #: For each part, its columns of the whole observation, and whether the policy sees it.
        self._parts = [(whole.columns_of(x), str(x.path[0]) not in keys) for x in whole.parts]

    def without_keys(self, space: Space) -> spaces.Dict:
        assert isinstance(space, spaces.Dict)
        # As pairs, since Gymnasium would sort a dict.
        return spaces.Dict([(key, x) for key, x in space.items() if str(key) not in self._keys])

    def narrow(self, whole: Tensor) -> Tensor:
        return ops.concatenate(
            [whole[:, columns] for columns, is_seen in self._parts if is_seen], 1
        )

    def widen(self, seen: X) -> X:
        """A whole observation, with zeros for what only the critic sees."""
        pieces, start = [], 0
        for columns, is_seen in self._parts:
            width = columns.stop - columns.start
            if is_seen:
                pieces.append(seen[:, start : start + width])
                start += width
            else:
                # A product, so that an export's batch may have any size.
                pieces.append(seen[:, :1] * np.zeros((1, width), np.float32))
        if isinstance(seen, Tensor):
            return ops.concatenate(pieces, axis=1)
        return np.concatenate(pieces, axis=1)
