"""Refuses settings that were given, but that others or the task leave without effect."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from twinrl.common.agents.resolution import NEW_RUN
from twinrl.common.core.settings import flag
from twinrl.common.envs.spec import EnvironmentSpec
from twinrl.errors import UsageError

#: For each switch, the settings that mean nothing while it is off.
_SWITCHES = {
    "collectors": ("collector_steps",),
    "convs": ("pad_convs",),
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


def refuse_unheeded(
    algorithm: Any, config: Any, env_spec: EnvironmentSpec, chosen: Collection[str]
) -> None:
    """A setting that only repeats the value it would have anyway is passed over."""
    usual = NEW_RUN | algorithm.presets[config.preset] | algorithm.fixed_settings()
    reasons = dict.fromkeys(algorithm.unused_settings, f"in {algorithm.name}")
    for name, reason in (reasons | dict(_unheeded(vars(config), env_spec))).items():
        if name in chosen and getattr(config, name) != usual.get(name, getattr(type(config), name)):
            raise UsageError(f"{flag(name)} has no effect {reason}")
    # A run that is only kept short may be extended, and they then count.
    is_too_rare = "evaluate_interval" in chosen and config.evaluate_interval >= config.final_step
    for name in ("stop_at_return", "patience"):
        if is_too_rare and name in chosen and getattr(config, name) is not None:
            raise UsageError(
                f"{flag(name)} has no effect, since no evaluation comes before --final-step; "
                "lower --evaluate-interval"
            )
    if "workers" in chosen and config.workers > config.num_envs:
        raise UsageError(
            f"--workers {config.workers} needs as many environments, but --num-envs is "
            f"{config.num_envs}"
        )


def _unheeded(now: Mapping[str, Any], env_spec: EnvironmentSpec) -> Iterator[tuple[str, str]]:
    for switch, names in _SWITCHES.items():
        if switch in now and not now[switch]:
            yield from ((name, f"without {flag(switch)}") for name in names)
    if not now.get("recurrent"):
        yield from ((name, "without --recurrent") for name in _RECURRENT if "recurrent" in now)
    for name, (other, values) in _CHOICES.items():
        if other in now and now[other] not in values:
            yield name, f"with {flag(other)} {now[other]}"
    if not env_spec.observations.has_images:
        yield "convs", f"on {env_spec.id}, whose observations are not read as images"
    if not env_spec.actions.num_continuous:
        for name in ("log_std", "noise_correlation"):
            yield name, f"on {env_spec.id}, which has no continuous actions"
    if now.get("final_epsilon", 0) > now.get("epsilon", 0) > 0:
        yield "final_epsilon", f"above --epsilon {now['epsilon']:g}"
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
        replaced = (
            ("convs",)
            if "critic_hidden" in now
            else ("convs", "hidden", "activation", "layer_norm")
        )
        yield from ((name, f"with --network {now['network']}") for name in replaced)
