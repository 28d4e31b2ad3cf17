"""`c51 --double --dueling --noisy --n-step 3 --prioritized`, with its paper's settings."""

from twinrl.algorithms.c51 import C51
from twinrl.common.agents.presets import NOISY, Presets, with_image_and_goals
from twinrl.common.commands import script

PARTS = NOISY | {
    "double": True,
    "dueling": True,
    "n_step": 3,
    "prioritized": True,
    "priority_exponent": 0.5,
}
PRESETS: Presets = {
    "atari": {
        **C51.presets["atari"],
        **PARTS,
        "lr": 6.25e-5,
        "optimizer_eps": 1.5e-4,
        "update_start": 20_000,
        "target_update_interval": 8_000,
    },
    "vector": {**C51.presets["vector"], **PARTS},
}


class Rainbow(C51):
    """Rainbow (Hessel et al., 2018)."""

    name = "rainbow"
    presets = with_image_and_goals(PRESETS)


if __name__ == "__main__":
    script.main(Rainbow)
