"""`dqn --double --prioritized`, with its paper's settings."""

from twinrl import kit
from twinrl.algorithms import dqn

PRESETS: kit.Presets = {
    "atari": {
        **kit.presets.ATARI_PAPERS,
        **kit.presets.NATURE_RMSPROP,
        "double": True,
        "target_update_interval": 30_000,
        "prioritized": True,
        "lr": 6.25e-5,
        # Importance weights shrink the gradient about fourfold.
        "optimizer_eps": kit.presets.NATURE_RMSPROP["optimizer_eps"] / 16,
        "clip_norm": 0,
    },
    "vector": {**dqn.PRESETS["vector"], "double": True, "prioritized": True},
}


class PrioritizedDQN(dqn.DQN):
    """Double DQN with proportional prioritised replay (Schaul et al., 2016)."""

    name = "prioritized_dqn"
    presets = kit.presets.with_control(PRESETS, dqn.DQN_CONTROL)


if __name__ == "__main__":
    kit.main(PrioritizedDQN)
