"""`dqn --double --dueling`, with its paper's settings."""

from twinrl import kit
from twinrl.algorithms import dqn

PRESETS: kit.Presets = {
    "atari": {
        **kit.presets.ATARI_PAPERS,
        **kit.presets.NATURE_RMSPROP,
        "double": True,
        "target_update_interval": 30_000,
        "dueling": True,
        "lr": 6.25e-5,
    },
    "vector": {**dqn.PRESETS["vector"], "double": True, "dueling": True},
}


class DuelingDQN(dqn.DQN):
    """The dueling architecture (Wang et al., 2016)."""

    name = "dueling_dqn"
    presets = kit.presets.with_control(PRESETS, dqn.DQN_CONTROL)


if __name__ == "__main__":
    kit.main(DuelingDQN)
