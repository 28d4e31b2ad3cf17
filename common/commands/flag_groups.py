"""The order of the flags in --help and in the manual."""

from collections.abc import Iterable

COMMON = "most used"
#: For a setting that no group names.
OWN = "of this algorithm"
GROUPS = {
    COMMON: "env backend seed final_step logdir load dry_run preset lr gamma hidden num_envs",
    OWN: "",
    "environment": "env_kwargs wrapper frame_stack preprocess normalize_obs "
    "normalize_rewards clip_rewards space_encoding",
    "datasets": "dataset obs_columns action_columns reward_column episode_column "
    "terminated_column truncated_column holdout holdout_interval",
    "games": "opponent share central_critic openings",
    "network": "activation critic_hidden critic_only convs pad_convs board_convs layer_norm "
    "image_features network squash_mean dueling recurrent recurrent_size",
    "exploration": "epsilon final_epsilon epsilon_schedule schedule_duration epsilon_wait "
    "epsilon_decay epsilon_streak noisy noisy_sigma noise noise_sigma noise_theta "
    "noise_correlation fine_tune critic_warmup",
    "updates and targets": "batch_size rollout_steps epochs update_start update_interval "
    "gradient_steps n_step target_update_interval tau policy_delay double munchausen "
    "munchausen_temperature munchausen_scale huber_delta bound_values sequence_length "
    "random_shift symmetries",
    "replay buffer": "buffer_size prioritized priority_exponent importance_exponent "
    "importance_duration hindsight hindsight_share",
    "optimiser": "optimizer optimizer_eps rmsprop_decay final_lr_scale lr_duration weight_decay "
    "clip_norm clip_mode",
    "evaluation": "evaluate_interval evaluate_episodes evaluate_max_steps evaluate_epsilon "
    "evaluate_greedy eval_env",
    "stopping early": "stop_at_return patience episodes max_minutes",
    "logs and checkpoints": "log_interval track render save_interval checkpoint_interval "
    "checkpoint_minutes",
    "speed and hardware": "threads compile precision gpu device vectorize vector_atari workers "
    "policy_lag collectors collector_steps address",
}


def grouped(names: Iterable[str]) -> dict[str, list[str]]:
    """Sort settings into their groups. Empty groups are left out."""
    names = list(names)
    groups = {title: [x for x in text.split() if x in names] for title, text in GROUPS.items()}
    placed = {name for members in groups.values() for name in members}
    groups[OWN] = [name for name in names if name not in placed]
    return {title: members for title, members in groups.items() if members}
