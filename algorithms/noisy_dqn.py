"""`dqn --noisy`, with its paper's settings."""

from twinrl.algorithms import dqn
from twinrl.common.agents.presets import (
    ATARI_PAPERS,
    NATURE_RMSPROP,
    NOISY,
    Presets,
    with_control,
)
from twinrl.common.commands import script

PRESETS: Presets = {
    "atari": {**ATARI_PAPERS, **NATURE_RMSPROP, **NOISY, "clip_norm": 0},
    "vector": {**dqn.PRESETS["vector"], **NOISY},
}


class NoisyDQN(dqn.DQN):
    """DQN that explores through noisy weights (Fortunato et al., 2018)."""

    name = "noisy_dqn"
    presets = with_control(PRESETS, dqn.DQN_CONTROL)


if __name__ == "__main__":
    script.main(NoisyDQN)
