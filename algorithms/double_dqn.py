"""`dqn --double`, with its paper's settings."""

from twinrl.algorithms.dqn import DQN
from twinrl.common.agents.presets import ATARI_PAPERS, NATURE_RMSPROP, Presets, with_image_and_goals
from twinrl.common.commands import script

PRESETS: Presets = {
    "atari": {
        **ATARI_PAPERS,
        **NATURE_RMSPROP,
        "double": True,
        "target_update_interval": 30_000,
        "clip_norm": 0,
    },
    "vector": {**DQN.presets["vector"], "double": True},
}


class DoubleDQN(DQN):
    """Double Q-learning (van Hasselt et al., 2016)."""

    name = "double_dqn"
    presets = with_image_and_goals(PRESETS)


if __name__ == "__main__":
    script.main(DoubleDQN)
