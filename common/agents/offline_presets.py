"""Settings that the offline algorithms' presets start from.

The networks are those of the online presets of the same names, so weights pass between them.
"""

from twinrl.common.agents.presets import GOALS, Presets, Settings

_SMALL: Settings = {
    "hidden": (64, 64),
    "optimizer": "adam",
    "lr": 1e-3,
    "clip_norm": 0,
    "clip_rewards": False,
    "batch_size": 128,
    "importance_duration": 20_000,
    "evaluate_interval": 5_000,
    "final_step": 20_000,
}
_LONG: Settings = {
    "importance_duration": 1_000_000,
    "evaluate_interval": 20_000,
    "final_step": 1_000_000,
}
_IMAGE: Settings = {
    **_SMALL,
    "hidden": (256,),
    "lr": 3e-4,
    "batch_size": 64,
    "importance_duration": 100_000,
    "evaluate_interval": 10_000,
    "final_step": 100_000,
}

_CONTINUOUS = _SMALL | {"gamma": 0.98, "normalize_obs": True}

CONTINUOUS: Presets = {
    "continuous": _CONTINUOUS,
    # The published settings of TD3+BC and IQL.
    "mujoco": {
        **_SMALL,
        **_LONG,
        "hidden": (256, 256),
        "lr": 3e-4,
        "batch_size": 256,
        "normalize_obs": True,
    },
    "image": _IMAGE,
    "goals": _CONTINUOUS,
}

DISCRETE: Presets = {
    "atari": {
        **_LONG,
        "optimizer": "adam",
        "optimizer_eps": 0.01 / 32,
        "lr": 5e-5,
        "evaluate_interval": 250_000,
    },
    "vector": _SMALL | {"normalize_obs": True},
    "image": _IMAGE,
    "goals": _SMALL | GOALS | {"normalize_obs": True},
}

_TARGETS: Presets = {
    "atari": {"target_update_interval": 2_000, "evaluate_epsilon": 0.001},
    "vector": {"target_update_interval": 100, "evaluate_epsilon": 0},
    "image": {"target_update_interval": 250, "evaluate_epsilon": 0},
    "goals": {"target_update_interval": 100, "evaluate_epsilon": 0},
}
Q_LEARNING: Presets = {name: preset | _TARGETS[name] for name, preset in DISCRETE.items()}
