"""Starts another algorithm from the policy of an offline run, such as a clone."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from twinrl.backends import Network
from twinrl.backends.tensor import Array
from twinrl.common.envs.spec import EnvironmentSpec
from twinrl.errors import UsageError

log = logging.getLogger(__name__)

#: Of a Gaussian that had none: wide enough to learn from, and too narrow to spoil the actions.
_LOG_STD = -1.5
_WARMUP_STEPS = 5_000


def is_cloned(notes: Mapping[str, Any]) -> bool:
    """Whether the weights with these notes are those of an offline actor."""
    return "actor" in notes.get("offline_networks", ())


def needed_settings(
    notes: Mapping[str, Any], config: Any, env_spec: EnvironmentSpec
) -> dict[str, Any]:
    """In the place of the weights' own: those under which an agent acts just as they do."""
    if env_spec.actions.kind == "composite":
        raise UsageError(
            "its policy makes one joint choice, and this agent makes one for each part"
        )
    needed = {**notes["settings"], "dueling": False, "noisy": False}
    needed["squash_mean"] = env_spec.actions.kind == "bounded"
    if not _has_critics(notes, config):
        del needed["critic_hidden"]
    return needed


def starting_settings(
    notes: Mapping[str, Any], config: Any, env_spec: EnvironmentSpec
) -> dict[str, Any]:
    """Those that keep the policy from being lost. They give way to the user's."""
    settings: dict[str, Any] = {"fine_tune": True} if config.replays else {}
    # A soft critic values another policy than the one that those critics were trained on.
    if hasattr(config, "temperature") or not _has_critics(notes, config):
        settings["critic_warmup"] = _WARMUP_STEPS
    if hasattr(config, "temperature"):
        settings["temperature"] = 0.1
    if hasattr(config, "log_std") and not env_spec.is_discrete:
        settings["log_std"] = _LOG_STD
    if not config.replays:
        # A clone is sharper than the policies that the presets' rates are for.
        settings["lr"] = config.lr / 10
    if not config.replays and env_spec.observations.has_images:
        # Or the critic's loss would change the layers that the two share.
        settings["critic_hidden"] = notes["settings"]["hidden"]
    return {name: value for name, value in settings.items() if hasattr(config, name)}


def _has_critics(notes: Mapping[str, Any], config: Any) -> bool:
    """Any that the agent can use. One that learns from rollouts values states, not actions."""
    return "critic1" in notes["offline_networks"] and config.replays


def adopted(
    networks: Sequence[Network], is_discrete: bool, stored: Mapping[str, Array]
) -> dict[str, Array]:
    """The weights of the networks that the file has, by their own names."""
    by_name = {network.name: network for network in networks}
    policy = by_name.get("actor") or by_name.get("q_func")
    own = {key[len("actor/") :]: x for key, x in stored.items() if key.startswith("actor/")}
    size = len(own["output/bias"]) if "output/bias" in own else 0
    if policy and not is_discrete and policy.shapes.get("output/bias") == (2 * size,):
        # The means are followed by log standard deviations.
        own["output/weight"] = np.hstack([own["output/weight"], 0 * own["output/weight"]])
        own["output/bias"] = np.append(own["output/bias"], np.full(size, _LOG_STD, np.float32))
    if policy is None or policy.shapes != {key: x.shape for key, x in own.items()}:
        raise UsageError(
            "its policy does not fit this agent's network. Those that can start from it are ppo, "
            "a2c, dqn, sac, tqc, td3 and ddpg, without --recurrent"
        )
    arrays = {f"{policy.name}/{key}": x for key, x in own.items()}
    fresh = []
    for network in networks:
        names = {p.name: p.shape for p in network.parameters.values()}
        if network is policy:
            continue
        if all(name in stored and stored[name].shape == shape for name, shape in names.items()):
            arrays |= {name: stored[name] for name in names}
        else:
            fresh.append(network.name)
    if fresh:
        log.info(f"these networks start afresh: {', '.join(fresh)}")
    return arrays
