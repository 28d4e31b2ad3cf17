"""A short run of each algorithm, and for each setting a change that must show in it."""

import toy_envs  # noqa: F401  Registers them.
from recorded import random_play, with_its_needs

from twinrl.algorithms import find

#: Rounds, rollouts, updates, target copies and logs all come several times, and out of step.
BASE = {
    "final_step": 70,
    "num_envs": 3,
    "hidden": (8, 8),
    "batch_size": 8,
    "buffer_size": 100,
    "n_step": 2,
    "rollout_steps": 18,
    "epochs": 2,
    "update_start": 20,
    "update_interval": 4,
    "target_update_interval": 14,
    "target_delay": 3,
    "learn_iterations": 2,
    "predict_steps": 3,
    "schedule_duration": 40,
    "final_lr_scale": 0.1,
    "lr_duration": 100,
    "lr": 5e-3,
    "threads": 1,
    "log_interval": 20,
    "evaluate_interval": 0,
}
SEQUENCES = {"sequence_length": 4, "burn_in": 2, "recurrent_size": 6}
CARTPOLE = {"env": "CartPole-v1", "env_kwargs": {"max_episode_steps": 11}}
PENDULUM = {"env": "Pendulum-v1", "env_kwargs": {"max_episode_steps": 11}}
PIXELS = {"env": "Painter-v0", "env_kwargs": None}
GAME = {"env": "twinrl/2048-v0", "env_kwargs": {"max_episode_steps": 11}, "preset": "vector"}
ATARI = {
    "env": "ALE/Breakout-v5",
    "env_kwargs": {"max_num_frames_per_episode": 60},
    "num_envs": 2,
    "convs": (2, 8, 8),
    "final_step": 36,
}
GOALS = {"env": "goal_envs:Line", "env_kwargs": None}
CONTINUOUS_GOALS = GOALS | {"env_kwargs": {"continuous": True}}
EVALUATED = {"evaluate_interval": 70, "evaluate_episodes": 2}
LARGE_REWARDS = {"env": "Counter-v0", "env_kwargs": {"lengths": [5], "rewards": [3, 0.5, -2]}}
#: Lookahead's rate first falls after a thousand episodes.
MANY_EPISODES = {"env": "Chain-v0", "env_kwargs": None, "final_step": 2100, "learn_iterations": 1}

#: For each setting: another value, and what else must be set for it to matter.
#: A switch is flipped, so it needs a line only if it needs something else.
CHANGES = {
    "env": ("Acrobot-v1", {}),
    "env_kwargs": ({"max_episode_steps": 5}, {}),
    "wrapper": (["gymnasium.wrappers:TimeAwareObservation"], {}),
    "frame_stack": (2, {}),
    "eval_env": ("CartPole-v1", EVALUATED | {"env_kwargs": {"max_episode_steps": 3}}),
    "space_encoding": (1, {"env": "Signal-v0", "env_kwargs": {"space": "rank 4"}}),
    "preprocess": ("small", ATARI),
    "vector_atari": (True, ATARI),
    "num_envs": (1, {}),
    "seed": (1, {}),
    "final_step": (50, {}),
    "episodes": (2, {}),
    "evaluate_interval": (30, EVALUATED),
    "evaluate_episodes": (3, EVALUATED | GAME),
    "evaluate_max_steps": (4, EVALUATED),
    "evaluate_epsilon": (1, EVALUATED | GAME | {"evaluate_episodes": 6}),
    "evaluate_greedy": (False, EVALUATED | PENDULUM),
    "save_interval": (30, {}),
    "log_interval": (7, {}),
    "hidden": ((8, 4), {}),
    "activation": ("relu", {"activation": "tanh"}),
    "convs": ((4, 2, 2), PIXELS),
    "pad_convs": (False, PIXELS | {"convs": (4, 3, 2)}),
    "board_convs": (True, PIXELS),
    "widen_atoms": ("off", LARGE_REWARDS),
    "network": ("toy_envs:one_layer", {}),
    "noisy_sigma": (0.1, {"noisy": True}),
    "optimizer": ("centered_rmsprop", {}),
    "optimizer_eps": (0.1, {}),
    "rmsprop_decay": (0.5, {"optimizer": "rmsprop"}),
    "lr": (1e-3, {}),
    "final_lr_scale": (0.5, {}),
    "lr_duration": (30, {"final_lr_scale": 0.1}),
    "clip_norm": (1e-3, {}),
    "clip_mode": ("global", {"clip_mode": "tensor", "clip_norm": 1e-3}),
    "clip_rewards": (True, LARGE_REWARDS),
    "symmetries": (True, GAME),
    "epsilon": (0.2, {"epsilon": 1}),
    "final_epsilon": (0.9, {}),
    "epsilon_schedule": ("constant", {}),
    "schedule_duration": (5, {}),
    "epsilon_wait": (30, {"env": "Acrobot-v1", "epsilon_wait": 0, "epsilon": 1}),
    "epsilon_decay": (0.1, {"epsilon_schedule": "multiplicative"}),
    "batch_size": (6, {}),
    "buffer_size": (12, {}),
    "gamma": (0.5, {}),
    "n_step": (5, {}),
    "update_start": (33, {}),
    "update_interval": (3, {}),
    "gradient_steps": (2, {}),
    "priority_exponent": (0.1, {"prioritized": True}),
    "importance_exponent": (0.9, {"prioritized": True}),
    "importance_duration": (30, {"prioritized": True}),
    "hindsight": ("future", GOALS),
    "hindsight_share": (0.3, GOALS | {"hindsight": "future"}),
    "burn_in": (0, {}),
    "priority_mix": (0.1, {}),
    "target_update_interval": (5, {}),
    "tau": (0.5, {}),
    "double": (True, {"double": False, "lr": 0.1}),
    "munchausen_temperature": (1, {"munchausen": True}),
    "munchausen_scale": (0.1, {"munchausen": True}),
    "huber_delta": (0.1, {}),
    "num_heads": (2, {}),
    "head_probability": (0.3, {}),
    "num_atoms": (11, {}),
    "v_min": (-5, {}),
    "v_max": (5, {}),
    "num_quantiles": (3, {}),
    "num_target_quantiles": (3, {}),
    "num_acting_quantiles": (3, {}),
    "embedding_size": (4, {}),
    "kappa": (0.1, {}),
    "predict_steps": (2, {}),
    "learn_iterations": (3, {}),
    "lr_decay": (0.1, MANY_EPISODES),
    "sample_mode": ("action_balanced_error", {}),
    "rollout_steps": (12, {}),
    "epochs": (3, {}),
    "recurrent": ("gru", {"recurrent": "lstm", "recurrent_size": 6}),
    "recurrent_size": (5, {"recurrent": "gru", "recurrent_size": 6}),
    "sequence_length": (2, {"recurrent": "gru", "recurrent_size": 6, "sequence_length": 4}),
    "q_lambda": (0.1, {}),
    "gae_lambda": (0.5, {}),
    "value_weight": (2, {}),
    "entropy_weight": (0.5, {}),
    "final_entropy_scale": (0.1, {"entropy_weight": 0.5}),
    "magnet_weight": (5, {}),
    "magnet_tau": (0.5, {"magnet_weight": 5}),
    "log_std": (-1, PENDULUM),
    "clip_ratio": (1e-3, {}),
    "target_kl": (1e-9, {}),
    "policy_delay": (4, {}),
    "noise": ("ou", {}),
    "noise_sigma": (0.5, {}),
    "noise_theta": (0.9, {"noise": "ou"}),
    "target_noise": (0.9, {}),
    "target_noise_clip": (0.01, {}),
    "temperature": (0.1, {}),
    "target_entropy": (3, {}),
    "q_weight": (0.1, {}),
    "expectile": (0.9, {}),
    "inverse_temperature": (0.1, {}),
    "max_weight": (0.01, {}),
    "reward_offset": (-1, {}),
    "actor_lr_duration": (80, {}),
    "conservative_weight": (5, {}),
    "random_shift": (1, PIXELS),
    "vectorize": (True, {}),
    "epsilon_streak": (10, {"epsilon_streak": 1}),
    "noise_correlation": (0.3, PENDULUM),
    "critic_hidden": ((4,), {}),
    "critic_warmup": (30, {}),
    "squash_mean": (True, PENDULUM),
    "weight_decay": (1, {}),
    "image_features": (4, PIXELS),
    "critic_dropout": (0.2, {}),
    "num_critics": (3, {}),
    "dropped_quantiles": (5, {}),
    "adam_beta1": (0.9, {}),
    "renorm_start": (2, {}),
    "target_delay": (2, {}),
    "td_lambda": (0.1, {}),
    "critic_only": (["place"], {"env": "memory_envs:Errand", "env_kwargs": {"camera": True}}),
    "target_entropy_scale": (0.9, CARTPOLE),
}
#: What differs for the algorithms that take continuous actions alone.
CONTINUOUS_CHANGES = {
    "image_features": (4, PIXELS | {"env_kwargs": {"continuous": True}}),
    "pad_convs": (False, PIXELS | {"env_kwargs": {"continuous": True}, "convs": (4, 3, 2)}),
    "board_convs": (True, PIXELS | {"env_kwargs": {"continuous": True}}),
    "env": ("MountainCarContinuous-v0", {}),
    "critic_only": (
        ["place"],
        {"env": "memory_envs:Errand", "env_kwargs": {"actions": "continuous", "camera": True}},
    ),
    "convs": ((4, 2, 2), PIXELS | {"env_kwargs": {"continuous": True}}),
    "clip_rewards": (True, {}),
    "random_shift": (1, PIXELS | {"env_kwargs": {"continuous": True}}),
    "hindsight": ("future", CONTINUOUS_GOALS),
    "hindsight_share": (0.3, CONTINUOUS_GOALS | {"hindsight": "future"}),
    "eval_env": ("Pendulum-v1", EVALUATED),
    "space_encoding": (1, PIXELS | {"env_kwargs": {"continuous": True}}),
    "evaluate_episodes": (3, EVALUATED),
}


def short(name, **settings):
    """The settings of `name`'s short run. Unlike those of `BASE`, given ones must all exist."""
    algorithm = find(name)
    base = {k: v for k, v in BASE.items() if k in algorithm.config_type.__dataclass_fields__}
    if "burn_in" in algorithm.config_type.__dataclass_fields__:
        base |= SEQUENCES
    env = CARTPOLE if algorithm.action_kinds[0] == "discrete" else PENDULUM
    return with_its_needs(name, base | env | settings)


def before_and_after(name, setting):
    """The settings of two short runs that differ in `setting` alone."""
    algorithm = find(name)
    changes = CHANGES if algorithm.action_kinds[0] == "discrete" else CHANGES | CONTINUOUS_CHANGES
    if "burn_in" in algorithm.config_type.__dataclass_fields__:
        changes = changes | {"buffer_size": (48, {})}
    if name == "sac":
        changes = changes | {"huber_delta": (0.1, CARTPOLE), "epsilon": (0.5, CARTPOLE)}
        changes["bound_values"] = (False, CARTPOLE | {"gamma": 0.1})
        changes["epsilon_streak"] = (1, CARTPOLE | {"epsilon": 0.5})
    if setting == "dataset":
        before = short(name)
        return before, before | {"dataset": random_play(before["env"], 30, evaluate_max_steps=9)}
    if name == "afterstate" and setting in ("preset", "n_tuples", "symmetries", "vectorize"):
        # A wrapper would hide the game's symmetries, and its vector environment.
        before = short(name, **GAME | {"preset": "2048", "n_tuples": True}) | {"wrapper": None}
        return before, before | {setting: "vector" if setting == "preset" else False}
    if setting in changes:
        value, needs = changes[setting]
        return short(name, **needs), short(name, **needs | {setting: value})
    now = getattr(algorithm.resolve(short(name))[0], setting)
    if setting == "preset":
        other = next(x for x in ("atari", "mujoco") if x in algorithm.presets)
        # Some presets differ in little else.
        before = {
            k: x for k, x in short(name).items() if k not in ("final_lr_scale", "lr_duration")
        }
        return before, before | {"preset": other}
    assert isinstance(now, bool), f"add {setting} to CHANGES"
    return short(name), short(name, **{setting: not now})
