"""Compares two backends on an algorithm's real training."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from twinrl.backends import Backend, Network
from twinrl.backends.lockstep import TOLERANCE, Differences, Lockstep, relative_difference
from twinrl.backends.network import named_weights
from twinrl.backends.tensor import Array
from twinrl.common.agents.agent import Agent
from twinrl.common.agents.applicability import listed_settings
from twinrl.errors import UsageError

_KINDS = ("output", "gradient", "optimiser", "parameter", "target")
#: Gives up on a run whose settings lead to no update.
_MAX_IDLE_STEPS = 200_000
#: Continuous actions carry their rounding into the observations.
_SAME_PATH = 1e-3


@dataclass(frozen=True)
class Comparison:
    worst: Differences
    updates: int
    set_aside: int

    @property
    def failures(self) -> list[str]:
        return [f"{kind} {name}" for kind, name in self._keys if self.worst[kind, name] > TOLERANCE]

    @property
    def _keys(self) -> list[tuple[str, str]]:
        return sorted(self.worst, key=lambda key: _KINDS.index(key[0]))

    def table(self) -> str:
        """One row for each tensor, and one column for each way in which it was compared."""
        rows: dict[str, dict[str, str]] = {}
        for kind, name in self._keys:
            difference = self.worst[kind, name]
            cell = f"{difference:.1e}" + ("!" if difference > TOLERANCE else " ")
            rows.setdefault(name, {})[kind] = cell
        width = max(map(len, rows))
        header = {"tensor": {column: column + " " for column in _KINDS}}
        return "\n".join(
            (name.ljust(width) + "".join(row.get(c, "").rjust(11) for c in _KINDS)).rstrip()
            for name, row in (header | rows).items()
        )


def compare_steps(
    algorithm: type[Agent[Any]],
    settings: Mapping[str, Any],
    backends: tuple[Backend, Backend],
    updates: int,
) -> Comparison:
    """Run `updates` real updates on both backends, each from a common state."""
    lockstep = Lockstep(*backends)
    with _quick_agent(algorithm, settings, lockstep) as agent:
        while lockstep.updates < updates and lockstep.set_aside <= 4 * updates + 10:
            _train_a_round(agent)
    if lockstep.updates < updates:
        # So many kinks are no accident, and prove nothing.
        lockstep.note({("gradient", "(too few updates could be compared)"): np.inf})
    return Comparison(lockstep.worst, lockstep.updates, lockstep.set_aside)


def free_run(
    algorithm: type[Agent[Any]],
    settings: Mapping[str, Any],
    backends: tuple[Backend, Backend],
    updates: int,
) -> Iterator[tuple[int, float, bool]]:
    """Train one seed separately on each backend.

    After 1, 10, 100 ... and `updates` updates, yield the count, the relative distance between all
    weights, and whether both agents have seen the same observations throughout.
    """
    with (
        _quick_agent(algorithm, settings, backends[0]) as first,
        _quick_agent(algorithm, settings, backends[1]) as second,
    ):
        done, mark, same_path = 0, 1, True
        while done < updates:
            done = _train_a_round(first)
            _train_a_round(second)
            if first.source.is_open:
                seen, also_seen = _observations(first), _observations(second)
                same_path &= np.allclose(seen, also_seen, rtol=0, atol=_SAME_PATH)
            if done >= min(mark, updates):
                drift = relative_difference(_all_weights(first), _all_weights(second))
                yield done, drift, same_path
            while mark <= done:
                mark *= 10


def _quick_agent(
    algorithm: type[Agent[Any]], settings: Mapping[str, Any], backend: Backend
) -> Agent[Any]:
    config, _ = algorithm.resolve(settings)
    quick = {k: x for k, x in config.quick_start().items() if k in listed_settings(algorithm)}
    agent = algorithm(**{**quick, **settings, "backend": backend})
    agent.prepare()
    return agent


def _train_a_round(agent: Agent[Any]) -> int:
    """Step each environment once, and return the number of updates so far."""
    agent.trainer.advance(limit=agent.config.num_envs)
    done = sum(update.count for update in agent.learner.updates.values())
    if not done and agent.step > _MAX_IDLE_STEPS:
        raise UsageError(f"these settings made no update in {_MAX_IDLE_STEPS:,} steps")
    return done


def _observations(agent: Agent[Any]) -> Array:
    observations: Array = agent.source.open().look()[0]
    return observations


def _all_weights(agent: Agent[Any]) -> Array:
    return np.concatenate(
        [x.ravel() for x in named_weights(agent.builder.parts.of_type(Network)).values()]
    )
