"""`dqn --double`, with its paper's settings."""

from twinrl.algorithms import dqn
from twinrl.common.agents.presets import ATARI_PAPERS, NATURE_RMSPROP, Presets, with_control
from twinrl.common.commands import script

PRESETS: Presets = {
    "atari": {
        **ATARI_PAPERS,
        **NATURE_RMSPROP,
        "double": True,
        "target_update_interval": 30_000,
        "clip_norm": 0,
    },
    "vector": {**dqn.PRESETS["vector"], "double": True},
}


class DoubleDQN(dqn.DQN):
    """Double Q-learning (van Hasselt et al., 2016)."""

    name = "double_dqn"
    presets = with_control(PRESETS, dqn.DQN_CONTROL)


if __name__ == "__main__":
    script.main(DoubleDQN)
