"""Several rounds of steps, from one collector or from all, as they travel."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from twinrl.backends.state import State
from twinrl.backends.tensor import Array
from twinrl.common.core.steps import ARRAYS, Steps


def joined(pieces: Sequence[Steps], rounds: int = 1) -> Steps:
    """Each piece holds that many whole rounds. In the result a round has a part from each."""

    def arrays(columns: Sequence[Array]) -> Array:
        by_round = [x.reshape(rounds, len(x) // rounds, *x.shape[1:]) for x in columns]
        whole: Array = np.concatenate(by_round, axis=1)
        return whole.reshape(rounds * whole.shape[1], *whole.shape[2:])

    def items(name: str) -> list[Any]:
        columns = [(getattr(piece, name), len(piece) // rounds) for piece in pieces]
        return [x for t in range(rounds) for own, n in columns for x in own[t * n : (t + 1) * n]]

    columns: State = {name: arrays([getattr(x, name) for x in pieces]) for name in ARRAYS}
    return Steps(
        **columns,
        infos=items("infos"),
        next_infos=items("next_infos"),
        episodes=items("episodes"),
        extras={name: arrays([x.extras[name] for x in pieces]) for name in pieces[0].extras},
    )
