"""`dqn --noisy`, with its paper's settings."""

from twinrl.algorithms.dqn import DQN
from twinrl.common.agents.presets import (
    ATARI_PAPERS,
    NATURE_RMSPROP,
    NOISY,
    Presets,
    with_image_and_goals,
)
from twinrl.common.commands import script

PRESETS: Presets = {
    "atari": {**ATARI_PAPERS, **NATURE_RMSPROP, **NOISY, "clip_norm": 0},
    "vector": {**DQN.presets["vector"], **NOISY},
}


class NoisyDQN(DQN):
    """DQN that explores through noisy weights (Fortunato et al., 2018)."""

    name = "noisy_dqn"
    presets = with_image_and_goals(PRESETS)


if __name__ == "__main__":
    script.main(NoisyDQN)
