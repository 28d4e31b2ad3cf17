"""Copies an agent by building it again, since compiled functions cannot be copied."""

import copy
import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from twinrl.common.agents import mistakes
from twinrl.common.core.config import OBJECTS
from twinrl.common.envs.factories import is_env
from twinrl.errors import UsageError

if TYPE_CHECKING:
    from twinrl.common.agents.agent import Agent

A = TypeVar("A", bound="Agent[Any]")

_REMEDY = "Make a new agent, and move the weights with save and load"


def rebuilt(agent: A, given: Mapping[str, Any], has_own_init: bool) -> A:
    """A new, untrained agent like `agent`, which was made from the keywords `given`."""
    if has_own_init:
        raise UsageError(f"{agent.name} cannot be copied, as it has its own __init__. {_REMEDY}")
    objects = {name: given[name] for name in OBJECTS if name in given}
    if agent.env_spec.instance is not None or any(map(is_env, objects.values())):
        raise UsageError(
            "this agent cannot be copied, since the two would share one environment. Give it a "
            f"function that makes environments. Or: {_REMEDY}"
        )
    settings = dataclasses.asdict(agent.config) | objects
    settings["backend"] = agent.backend
    stored = (
        agent.env_spec.stored_facts if given.get("stored_environment") else agent.env_spec.facts
    )
    with mistakes.opening_a_stored_run():
        return type(agent)(**settings, stored_environment=copy.deepcopy(stored))
