"""`c51 --double --dueling --noisy --n-step 3 --prioritized`, with its paper's settings."""

from twinrl import kit
from twinrl.algorithms.c51 import C51

PARTS = kit.presets.NOISY | {
    "double": True,
    "dueling": True,
    "n_step": 3,
    "prioritized": True,
    "priority_exponent": 0.5,
}
PRESETS: kit.Presets = {
    "atari": {
        **C51.presets["atari"],
        **PARTS,
        "lr": 6.25e-5,
        "optimizer_eps": 1.5e-4,
        "update_start": 20_000,
        "target_update_interval": 8_000,
    },
    "fast": {
        **kit.presets.FAST,
        **PARTS,
        "n_step": 8,
        "noisy_sigma": 0.1,
        "v_min": -5,
        "v_max": 5,
        "widen_atoms": "both",
    },
    # Data-efficient Rainbow (van Hasselt et al., 2019).
    "atari-100k": {
        **C51.presets["atari"],
        **PARTS,
        "convs": (32, 5, 5, 64, 5, 5),
        "pad_convs": False,
        "hidden": (256,),
        "noisy_sigma": 0.1,
        "lr": 1e-4,
        "optimizer_eps": 1.5e-4,
        "n_step": 20,
        "buffer_size": 100_000,
        "update_start": 1_600,
        "update_interval": 1,
        "target_update_interval": 2_000,
        "importance_duration": 100_000,
        "evaluate_epsilon": 0.001,
        "evaluate_interval": 100_000,
        "final_step": 100_000,
    },
    "vector": {**C51.presets["vector"], **PARTS},
}
#: Noisy weights alone do not find a distant reward.
EXPLORING: kit.Settings = {"epsilon": 1, "noisy_sigma": 0.1}
RAINBOW_CONTROL: kit.Settings = {
    **kit.presets.CONTROL,
    **EXPLORING,
    # A lander is paid only once it has done nothing for a while, which streaks must try.
    "final_epsilon": 0.03,
    "lr": 2e-3,
    "buffer_size": 200_000,
    "target_update_interval": 200,
    "update_interval": 8,
    "v_min": -200,
    "v_max": 200,
    # Twice DQN's steps, since it updates half as often.
    "final_step": 400_000,
    "lr_duration": 400_000,
    "importance_duration": 400_000,
}
RAINBOW_TABULAR: kit.Settings = kit.presets.TABULAR | EXPLORING | {"update_interval": 8}


class Rainbow(C51):
    """Rainbow (Hessel et al., 2018)."""

    name = "rainbow"
    presets = kit.presets.with_control(PRESETS, RAINBOW_CONTROL, RAINBOW_TABULAR)


if __name__ == "__main__":
    kit.main(Rainbow)
