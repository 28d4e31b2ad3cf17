"""Settings that several algorithms' presets start from."""

from typing import Any, TypeAlias

Settings: TypeAlias = dict[str, Any]
Presets: TypeAlias = dict[str, Settings]

#: What the Atari papers after DQN have in common.
ATARI_PAPERS: Settings = {
    "buffer_size": 1_000_000,
    "final_epsilon": 0.01,
    "evaluate_epsilon": 0.001,
    "clip_mode": "global",
}

#: DQN's published optimiser. Its eps of 0.01 belongs to the gradient of a sum of 32 halved
#: squares, which is 16 times that of the mean square here.
NATURE_RMSPROP: Settings = {"optimizer": "centered_rmsprop", "optimizer_eps": 0.01 / 16**2}

#: The distributional papers' optimiser, but for its learning rate.
DISTRIBUTIONAL_ADAM: Settings = {"optimizer": "adam", "optimizer_eps": 0.01 / 32}

#: Noisy networks explore by themselves.
NOISY: Settings = {"noisy": True, "epsilon": 0, "evaluate_epsilon": 0}

#: For small environments with vector observations, such as CartPole.
VECTOR: Settings = {
    "hidden": (64, 64),
    "optimizer": "adam",
    "lr": 7e-3,
    "final_lr_scale": 0.02,
    "lr_duration": 50_000,
    "clip_norm": 0,
    "clip_rewards": False,
    "n_step": 8,
    "batch_size": 64,
    "update_start": 1_000,
    "update_interval": 4,
    "target_update_interval": 250,
    "final_epsilon": 0.05,
    "schedule_duration": 10_000,
    "importance_duration": 50_000,
    "evaluate_epsilon": 0,
    "evaluate_interval": 10_000,
    "final_step": 50_000,
}

#: What a Q-learner changes in its `vector` preset for images outside Atari.
IMAGE: Settings = {
    "hidden": (256,),
    "lr": 5e-4,
    "optimizer_eps": 1e-5,
    "final_lr_scale": 0.1,
    "lr_duration": 200_000,
    "clip_norm": 10,
    "clip_mode": "global",
    "n_step": 3,
    "batch_size": 32,
    "target_update_interval": 500,
    "schedule_duration": 20_000,
    "importance_duration": 200_000,
    "evaluate_interval": 20_000,
    "final_step": 200_000,
}


def with_image(presets: Presets, changes: Settings = IMAGE) -> Presets:
    return {**presets, "image": presets["vector"] | changes}


#: What it changes for goals. The steps after a relabelled one were taken towards another goal, so
#: a sum of their rewards is too low.
GOALS: Settings = {"hidden": (256,), "lr": 2e-3, "gamma": 0.98, "n_step": 1, "batch_size": 128}


def with_image_and_goals(presets: Presets) -> Presets:
    return {**with_image(presets), "goals": presets["vector"] | GOALS}


#: What DQN, its variants and Rainbow change in `VECTOR`, to learn harder tasks than CartPole.
CONTROL: Settings = {
    "hidden": (128, 128),
    "normalize_obs": True,
    "final_lr_scale": 0.05,
    "lr_duration": 200_000,
    # With a shorter horizon, hovering looks as good as landing.
    "gamma": 0.995,
    "n_step": 5,
    "schedule_duration": 30_000,
    # Actions that change at every step get nowhere, where momentum must be built up.
    "epsilon_streak": 50,
    "importance_duration": 200_000,
    "final_step": 200_000,
}


#: What they change for an observation that is the number of a state. Nothing carries over from one
#: state to another there, so every action must go on being tried, and judged by its own step.
TABULAR: Settings = {
    "lr": 2e-3,
    "lr_duration": 100_000,
    "n_step": 1,
    "batch_size": 128,
    "final_epsilon": 0.1,
    "schedule_duration": 30_000,
    "importance_duration": 100_000,
    "final_step": 100_000,
}


def with_control(presets: Presets, control: Settings, tabular: Settings = TABULAR) -> Presets:
    """All the other presets start from `vector` as it is given, and only then does that change."""
    vector = presets["vector"]
    return with_image_and_goals(presets) | {"vector": vector | control, "tabular": vector | tabular}


#: For Q-learning on Atari with one CPU core.
FAST: Settings = {
    "preprocess": "small",
    "normalize_obs": True,
    "convs": (16, 6, 3, 32, 3, 2, 32, 3, 1),
    "hidden": (256,),
    "double": True,
    "dueling": True,
    "num_envs": 16,
    "policy_lag": 1,
    "collector_steps": 8,
    "optimizer": "adam",
    "optimizer_eps": 2e-5,
    "lr": 7e-4,
    "final_lr_scale": 0.1,
    "lr_duration": 600_000,
    "clip_mode": "global",
    "gamma": 0.98,
    "n_step": 5,
    "batch_size": 64,
    "update_start": 10_000,
    "update_interval": 8,
    "target_update_interval": 800,
    "final_epsilon": 0.01,
    "schedule_duration": 50_000,
    "importance_duration": 600_000,
    "evaluate_epsilon": 0.001,
    "evaluate_interval": 100_000,
    "final_step": 600_000,
    "threads": 1,
}


#: What a new Q-learner starts from. The plain defaults are those for Atari.
Q_PRESETS = with_image_and_goals({"atari": {}, "vector": VECTOR})

#: For A2C and PPO on small environments.
ON_POLICY_VECTOR: Settings = {
    "hidden": (64, 64),
    "activation": "tanh",
    "normalize_obs": True,
    "normalize_rewards": True,
    "evaluate_interval": 50_000,
    "final_step": 500_000,
}

#: What they change for images outside Atari.
ON_POLICY_IMAGE: Settings = {"hidden": (256,), "activation": "relu", "entropy_weight": 0.01}

#: What the `recurrent` presets change in the `vector` ones, whose place they take.
RECURRENT: Settings = {"recurrent": "lstm", "recurrent_size": 64}

_A2C_OPTIMISER = {
    "optimizer": "rmsprop",
    "rmsprop_decay": 0.99,
    "optimizer_eps": 1e-5,
    "lr": 7e-4,
    "gae_lambda": 1,
    "clip_norm": 0.5,
    "clip_mode": "global",
}
_A2C: Presets = {
    "atari": {
        **_A2C_OPTIMISER,
        "num_envs": 16,
        "rollout_steps": 80,
        "entropy_weight": 0.01,
        "value_weight": 0.25,
        "clip_rewards": True,
        "evaluate_greedy": False,
        "final_lr_scale": 0,
        "lr_duration": 10_000_000,
    },
    "vector": {
        **ON_POLICY_VECTOR,
        **_A2C_OPTIMISER,
        "num_envs": 16,
        "rollout_steps": 128,
        "lr": 1e-3,
        "final_lr_scale": 0.05,
        "lr_duration": 500_000,
    },
}
# Each environment needs a whole sequence in a rollout.
_A2C["recurrent"] = _A2C["vector"] | RECURRENT | {"rollout_steps": 256, "gamma": 0.98}
#: Also what a new policy loss starts from.
A2C_PRESETS = with_image(_A2C, ON_POLICY_IMAGE | {"lr": 7e-4})

#: The published settings of SAC and TD3.
MUJOCO: Settings = {
    "hidden": (256, 256),
    "optimizer": "adam",
    "lr": 3e-4,
    "clip_norm": 0,
    "clip_rewards": False,
    "batch_size": 256,
    "buffer_size": 1_000_000,
    "update_start": 5_000,
    "update_interval": 1,
    "evaluate_interval": 20_000,
    "final_step": 1_000_000,
}

#: For small environments with continuous actions, such as Pendulum.
CONTINUOUS: Settings = {
    **MUJOCO,
    "hidden": (64, 64),
    "lr": 2e-3,
    "gamma": 0.98,
    "batch_size": 128,
    "buffer_size": 200_000,
    "update_start": 1_000,
    "evaluate_interval": 5_000,
    "final_step": 20_000,
}

#: What SAC and its kin change in that, to learn harder tasks than Pendulum.
SOFT_CONTINUOUS: Settings = {
    **CONTINUOUS,
    "normalize_obs": True,
    "lr": 1.5e-3,
    "final_lr_scale": 0.1,
    "lr_duration": 200_000,
    "gamma": 0.997,
    "n_step": 5,
    "noise_correlation": 0.8,
    # After fewer random steps, a lander has seen too little of the ground, and only hovers.
    "update_start": 5_000,
    "update_interval": 2,
    "evaluate_interval": 10_000,
    "final_step": 200_000,
}

#: For continuous actions towards goals.
CONTINUOUS_GOALS: Settings = {
    **CONTINUOUS,
    "final_lr_scale": 0.1,
    "lr_duration": 50_000,
    "evaluate_interval": 10_000,
    "final_step": 50_000,
}

#: For continuous actions from images. The actor and each critic have their own convolutions.
CONTINUOUS_IMAGE: Settings = {
    **MUJOCO,
    "hidden": (256,),
    "batch_size": 64,
    "buffer_size": 100_000,
    "update_start": 1_000,
    "update_interval": 2,
    "evaluate_interval": 10_000,
    "final_step": 100_000,
}

#: The offline presets have the networks of their online namesakes, so weights pass between them.
_OFFLINE: Settings = {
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
_OFFLINE_LONG: Settings = {
    "importance_duration": 1_000_000,
    "evaluate_interval": 20_000,
    "final_step": 1_000_000,
}
_OFFLINE_IMAGE: Settings = {
    **_OFFLINE,
    "hidden": (256,),
    "lr": 3e-4,
    "batch_size": 64,
    "importance_duration": 100_000,
    "evaluate_interval": 10_000,
    "final_step": 100_000,
}

_OFFLINE_SMALL_CONTINUOUS = _OFFLINE | {"gamma": 0.98, "normalize_obs": True}

OFFLINE_CONTINUOUS: Presets = {
    "continuous": _OFFLINE_SMALL_CONTINUOUS,
    # The published settings of TD3+BC and IQL.
    "mujoco": {
        **_OFFLINE,
        **_OFFLINE_LONG,
        "hidden": (256, 256),
        "lr": 3e-4,
        "batch_size": 256,
        "normalize_obs": True,
    },
    "image": _OFFLINE_IMAGE,
    "goals": _OFFLINE_SMALL_CONTINUOUS,
}

OFFLINE_DISCRETE: Presets = {
    "atari": {
        **_OFFLINE_LONG,
        "optimizer": "adam",
        "optimizer_eps": 0.01 / 32,
        "lr": 5e-5,
        "evaluate_interval": 250_000,
    },
    "vector": _OFFLINE | {"normalize_obs": True},
    "image": _OFFLINE_IMAGE,
    "goals": _OFFLINE | GOALS | {"normalize_obs": True},
}

_OFFLINE_TARGETS: Presets = {
    "atari": {"target_update_interval": 2_000, "evaluate_epsilon": 0.001},
    "vector": {"target_update_interval": 100, "evaluate_epsilon": 0},
    "image": {"target_update_interval": 250, "evaluate_epsilon": 0},
    "goals": {"target_update_interval": 100, "evaluate_epsilon": 0},
}
OFFLINE_Q: Presets = {
    name: preset | _OFFLINE_TARGETS[name] for name, preset in OFFLINE_DISCRETE.items()
}
