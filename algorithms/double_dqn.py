"""`dqn --double`, with its paper's settings."""

from twinrl import kit
from twinrl.algorithms import dqn

PRESETS: kit.Presets = {
    "atari": {
        **kit.presets.ATARI_PAPERS,
        **kit.presets.NATURE_RMSPROP,
        "double": True,
        "target_update_interval": 30_000,
        "clip_norm": 0,
    },
    "vector": {**dqn.PRESETS["vector"], "double": True},
}


class DoubleDQN(dqn.DQN):
    """Double Q-learning (van Hasselt et al., 2016)."""

    name = "double_dqn"
    presets = kit.presets.with_control(PRESETS, dqn.DQN_CONTROL)


if __name__ == "__main__":
    kit.main(DoubleDQN)
