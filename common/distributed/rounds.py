"""Several rounds of steps, from one collector or from all, as they travel and as they are saved."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from twinrl.backends.state import State
from twinrl.backends.tensor import Array
from twinrl.common.core.goals import numbers_in
from twinrl.common.core.steps import Episode, Steps

_ARRAYS = [field.name for field in dataclasses.fields(Steps) if field.type is Array]
_INFOS = ("infos", "next_infos")


def joined(pieces: Sequence[Steps], rounds: int = 1) -> Steps:
    """Each piece holds that many whole rounds. In the result a round has a part from each."""

    def arrays(columns: Sequence[Array]) -> Array:
        by_round = [x.reshape(rounds, len(x) // rounds, *x.shape[1:]) for x in columns]
        whole: Array = np.concatenate(by_round, axis=1)
        return whole.reshape(rounds * whole.shape[1], *whole.shape[2:])

    def items(name: str) -> list[Any]:
        columns = [(getattr(piece, name), len(piece) // rounds) for piece in pieces]
        return [x for t in range(rounds) for own, n in columns for x in own[t * n : (t + 1) * n]]

    columns: State = {name: arrays([getattr(x, name) for x in pieces]) for name in _ARRAYS}
    return Steps(
        **columns,
        infos=items("infos"),
        next_infos=items("next_infos"),
        episodes=items("episodes"),
        extras={name: arrays([x.extras[name] for x in pieces]) for name in pieces[0].extras},
    )


def saved(steps: Steps) -> State:
    """Of an `info`, only the numbers can be stored."""
    state: State = {name: getattr(steps, name) for name in _ARRAYS}
    for name in _INFOS:
        state[name] = [list(numbers_in(info).items()) for info in getattr(steps, name)]
    episodes = [episode and list(episode) for episode in steps.episodes]
    return state | {"episodes": episodes, "extras": dict(steps.extras)}


def loaded(state: State) -> Steps:
    infos, next_infos = ([dict(pairs) for pairs in state[name]] for name in _INFOS)
    return Steps(
        **{name: state[name] for name in _ARRAYS},
        infos=infos,
        next_infos=next_infos,
        episodes=[episode and Episode(*episode) for episode in state["episodes"]],
        extras=state["extras"],
    )
