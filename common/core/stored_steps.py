"""Steps that have been played but not yet learnt from, as a checkpoint holds them."""

from twinrl.backends.state import State
from twinrl.common.core.goals import numbers_in
from twinrl.common.core.steps import ARRAYS, Episode, Steps

_INFOS = ("infos", "next_infos")


def saved(steps: Steps) -> State:
    """Of an `info`, only the numbers can be stored."""
    state: State = {name: getattr(steps, name) for name in ARRAYS}
    for name in _INFOS:
        state[name] = [list(numbers_in(info).items()) for info in getattr(steps, name)]
    episodes = [episode and list(episode) for episode in steps.episodes]
    return state | {"episodes": episodes, "extras": dict(steps.extras)}


def loaded(state: State) -> Steps:
    infos, next_infos = ([dict(pairs) for pairs in state[name]] for name in _INFOS)
    return Steps(
        **{name: state[name] for name in ARRAYS},
        infos=infos,
        next_infos=next_infos,
        episodes=[episode and Episode(*episode) for episode in state["episodes"]],
        extras=state["extras"],
    )
