"""Loads weights so that they compute what they did: the agent is fitted to them, or refuses."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from twinrl.backends.network import named_weights
from twinrl.common.agents.resolution import encoding_matters
from twinrl.common.core import stored_spaces
from twinrl.common.core.settings import checked, flag, saved_with_weights
from twinrl.common.core.values import shown
from twinrl.common.envs.traits import MASKS, Spaces
from twinrl.common.nets import bodies
from twinrl.common.runs.metrics import latest_record
from twinrl.common.runs.migrations import NORMALIZES, complete_notes
from twinrl.common.runs.weights import LATEST, checksum_of, read_notes, read_stamp, weights_in
from twinrl.errors import UsageError

if TYPE_CHECKING:
    from twinrl.common.agents.agent import Agent

log = logging.getLogger(__name__)

#: Settings that give parameters their first values, each with the end of those parameters' names.
STARTS = {"temperature": "temperature/log", "log_std": "spread/log_std", "noisy_sigma": "_sigma"}


def load(agent: "Agent[Any]", path: Path, best: bool) -> None:
    file = weights_in(path, best)
    notes = read_notes(file)
    try:
        _take_encoding(agent, notes.get("space_encoding", 1), path)
        notes = complete_notes(notes, file, agent.config, agent.chosen)
        _take_settings(agent, notes["settings"], path)
        _take_spaces(agent, notes["environment"], path)
        _require_same_surroundings(agent, notes)
        require_same_network(agent, notes)
    except UsageError as error:
        raise UsageError(f"cannot load {path}: {error}") from error
    starts = _chosen_starts(agent, notes["settings"])
    agent.take_weights(file, notes)
    for network in agent.networks if starts else ():
        own = {key: starts[p.name] for key, p in network.parameters.items() if p.name in starts}
        network.load_state(network.state() | own)
    agent.move_targets(1)
    agent.collector.note_new_weights()
    agent.loaded_from, agent.loaded_notes = os.path.abspath(file if best else path), notes
    agent.loaded_checksum = checksum_of(file)
    agent.env_spec.needs_mask |= bool(notes.get("needs_mask"))
    if notes.get("normalizers"):
        agent.collector.load_moments(notes["normalizers"])
    log.info(f"loaded {origin_of(file)}")
    warn_if_stale(file)


def origin_of(file: Path) -> str:
    step, score = read_stamp(file)
    if step is None:
        return f"the weights of {file}"
    scored = "" if score is None else f", which scored {score:.6g} then"
    return f"the weights of step {step:,}{scored} ({file})"


def warn_if_stale(file: Path) -> None:
    """For a run's latest weights."""
    step, logged = read_stamp(file).step, latest_record(file.parent).get("step")
    if file.name == LATEST and step is not None and isinstance(logged, int) and logged > step:
        log.warning(
            f"warning: these are the weights of step {step:,}, but {file.parent} has logged up to "
            f"step {logged:,}. The run was killed, or is still going"
        )


def _take_encoding(agent: "Agent[Any]", encoding: int, path: Path) -> None:
    config = agent.config
    if encoding == config.space_encoding or not encoding_matters(
        config, agent.chosen, agent.env_spec
    ):
        return
    if agent.step or "space_encoding" in agent.chosen:
        raise UsageError(f"it needs a new agent with --space-encoding {encoding}")
    agent.rebuild_with(space_encoding=encoding)
    log.warning(
        f"{path} has --space-encoding {encoding}, so the agent has been rebuilt with that and "
        f"the preset {agent.config.preset}"
    )


def _take_settings(agent: "Agent[Any]", stored: Mapping[str, Any], path: Path) -> None:
    """They take the place of a preset's values, but never of the user's own."""
    config, rules = agent.config, saved_with_weights(agent.config)
    needed = {
        name: checked(type(config), name, stored[name])
        for name, rule in rules.items()
        if name in stored and name not in STARTS
        if rule == "match" or not (name in agent.chosen or agent.step)
    }
    if not needed.get("convs", getattr(config, "convs", None)):
        needed.pop("pad_convs", None)
    if needed.get("network") and config.network:
        # A function may have moved. What it computes is checked instead.
        del needed["network"]
    changes = {name: x for name, x in needed.items() if x != getattr(config, name)}
    if not changes:
        return
    flags = " ".join(_as_typed(name, value) for name, value in changes.items())
    names_code = changes.get("network") not in (None, *bodies.NAMED)
    if agent.step or changes.keys() & agent.chosen or names_code:
        raise UsageError(f"it needs a new agent with {flags}")
    agent.rebuild_with(**changes)
    log.info(f"{path} was trained with {flags}, so the agent has been rebuilt with that")


def _as_typed(name: str, value: Any) -> str:
    if value is None:
        return f"no {flag(name)}"
    if isinstance(value, bool):
        return flag(name if value else f"no_{name}")
    return " ".join([flag(name), *map(str, value if isinstance(value, tuple) else [value])])


def _take_spaces(agent: "Agent[Any]", record: Mapping[str, Any], path: Path) -> None:
    """A Dict's parts are matched by name, and actions keep the bounds that they were learnt in."""
    env_spec, trained = agent.env_spec, Spaces.recorded_in(record)
    if trained is None:
        if difference := env_spec.spaces.difference_from(record, env_spec.id):
            raise UsageError(difference)
        return
    if trained.encodes_like(env_spec.encoded):
        return
    needed = Spaces(
        stored_spaces.observations_for(trained.observation, env_spec.spaces.observation),
        stored_spaces.actions_for(trained.action, env_spec.spaces.action),
    )
    if needed.encodes_like(env_spec.encoded):
        return
    if agent.step:
        spaces = " and ".join(map(shown, trained))
        raise UsageError(f"it was trained for the spaces {spaces}, and so needs a new agent")
    agent.rebuild_with(needed)
    if stored_spaces.difference(needed.action, env_spec.spaces.action, for_actions=True):
        log.warning(
            f"the actions stay within {shown(needed.action)}, as in {path}. For all of "
            f"{shown(env_spec.spaces.action)}, train those weights with --env"
        )


def _require_same_surroundings(agent: "Agent[Any]", notes: Mapping[str, Any]) -> None:
    """A stored run's environment is checked when it is first needed."""
    env_spec = agent.env_spec
    if not env_spec.has_traits:
        return
    if notes["environment"].get(MASKS):
        env_spec.traits.require_masks()
    normalized = notes["environment"].get(NORMALIZES, env_spec.traits.normalizes)
    if normalized != env_spec.traits.normalizes:
        raise UsageError(
            f"it was trained {'with' if normalized else 'without'} NormalizeObservation, unlike "
            f"{env_spec.id}"
        )


def require_same_network(agent: "Agent[Any]", notes: Mapping[str, Any]) -> None:
    if not bodies.samples_agree(notes.get("network_sample"), agent.network_sample):
        raise UsageError(
            f"the network {agent.config.network} does not compute what the weights' own did"
        )


def _chosen_starts(agent: "Agent[Any]", stored: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters that keep the first values that the user gave them, by name."""
    config, endings = agent.config, []
    for name in STARTS.keys() & agent.chosen if not agent.step else ():
        value = getattr(config, name)
        # Repeating the flags that the weights were trained with only says which agent they fit.
        is_repeated = value == stored.get(name) and value != getattr(type(config), name)
        if not is_repeated or not getattr(config, f"learn_{name}", True):
            endings.append(STARTS[name])
    weights = named_weights(agent.networks) if endings else {}
    return {name: x for name, x in weights.items() if name.endswith(tuple(endings))}
