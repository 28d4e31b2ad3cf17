"""Warns of settings that were given, but that others or the task leave without effect."""

import logging
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from twinrl.common.core.settings import flag
from twinrl.common.envs.task import Task

log = logging.getLogger(__name__)

#: For each switch, the settings that mean nothing while it is off.
_SWITCHES = {
    "collectors": ("collector_steps",),
    "noisy": ("noisy_sigma",),
    "prioritized": ("priority_exponent", "importance_exponent", "importance_duration"),
    "hindsight": ("hindsight_share",),
    "munchausen": ("munchausen_temperature", "munchausen_scale"),
    "n_tuples": ("symmetries",),
    "learn_temperature": ("target_entropy",),
}
#: For each of these settings, another one and those of its values under which it counts.
_CHOICES = {
    "rmsprop_decay": ("optimizer", ("rmsprop", "centered_rmsprop")),
    "adam_beta1": ("optimizer", ("adam",)),
    "noise_theta": ("noise", ("ou",)),
    "schedule_duration": ("epsilon_schedule", ("linear",)),
    "epsilon_decay": ("epsilon_schedule", ("multiplicative",)),
    "final_epsilon": ("epsilon_schedule", ("linear", "multiplicative")),
}
_RECURRENT = ("recurrent_size", "sequence_length")


def warn_of_unheeded(
    config: Any, preset: Mapping[str, Any], given: Collection[str], task: Task, has_critics: bool
) -> None:
    """A setting that only repeats the value it would have anyway is passed over."""
    for name, reason in dict(_unheeded(vars(config), task, has_critics)).items():
        if name in given and getattr(config, name) != preset.get(name, getattr(type(config), name)):
            log.warning(f"warning: {flag(name)} has no effect {reason}")
    ends_early = config.stop_at_return is not None or config.patience
    if ends_early and config.evaluate_interval >= config.final_step:
        log.warning(
            "warning: no evaluation comes before --final-step, so none can end the run sooner; "
            "lower --evaluate-interval"
        )
    if config.workers > config.num_envs:
        log.warning(
            f"warning: --workers {config.workers} needs as many environments, but --num-envs is "
            f"{config.num_envs}, so only {config.num_envs} will work"
        )


def _unheeded(now: Mapping[str, Any], task: Task, has_critics: bool) -> Iterator[tuple[str, str]]:
    for switch, names in _SWITCHES.items():
        if switch in now and not now[switch]:
            yield from ((name, f"without {flag(switch)}") for name in names)
    if not now.get("recurrent"):
        yield from ((name, "without --recurrent") for name in _RECURRENT if "recurrent" in now)
    for name, (other, values) in _CHOICES.items():
        if other in now and now[other] not in values:
            yield name, f"with {flag(other)} {now[other]}"
    if not task.observations.has_images:
        yield "convs", f"on {task.id}, whose observations are not read as images"
    if not task.actions.num_continuous:
        for name in ("log_std", "noise_correlation"):
            yield name, f"on {task.id}, which has no continuous actions"
    if now["final_lr_scale"] == 1:
        yield "lr_duration", "unless --final-lr-scale is below 1"
    if not now["checkpoint_interval"]:
        yield "checkpoint_minutes", "with --checkpoint-interval 0"
    if now["fine_tune"]:
        yield from ((name, "with --fine-tune") for name in ("schedule_duration", "epsilon_decay"))
    if "epsilon" not in now and "update_start" not in now:
        yield "fine_tune", "here, since how much this policy explores is part of its weights"
    if not now["clip_norm"]:
        yield "clip_mode", "with --clip-norm 0"
    if now.get("n_tuples"):
        names = ("convs", "hidden", "activation", "layer_norm")
        yield from ((name, "with --n-tuples") for name in names)
    if now.get("network"):
        # A critic of actions keeps its hidden layers, after the user's network.
        replaced = ("convs",) if has_critics else ("convs", "hidden", "activation", "layer_norm")
        yield from ((name, f"with --network {now['network']}") for name in replaced)
