"""`dqn --noisy`, with its paper's settings."""

from twinrl import kit
from twinrl.algorithms import dqn

PRESETS: kit.Presets = {
    "atari": {
        **kit.presets.ATARI_PAPERS,
        **kit.presets.NATURE_RMSPROP,
        **kit.presets.NOISY,
        "clip_norm": 0,
    },
    "vector": {**dqn.PRESETS["vector"], **kit.presets.NOISY},
}


class NoisyDQN(dqn.DQN):
    """DQN that explores through noisy weights (Fortunato et al., 2018)."""

    name = "noisy_dqn"
    presets = kit.presets.with_control(PRESETS, dqn.DQN_CONTROL)


if __name__ == "__main__":
    kit.main(NoisyDQN)
