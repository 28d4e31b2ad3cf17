"""Turns a [search] table into one search for each combination, and checks it against each."""

import itertools
import json
import logging
import random
from dataclasses import dataclass
from typing import Any

from twinrl.common.core.config import Config
from twinrl.common.core.settings import checked
from twinrl.common.sweeps.file import Block
from twinrl.common.sweeps.plan import (
    Base,
    Planner,
    Trial,
    at,
    require_same_secrets,
    require_setting,
    seeds_of,
)
from twinrl.common.sweeps.search_space import Choices, Space, read_dimension
from twinrl.common.sweeps.search_table import SearchTable, read_search_table
from twinrl.errors import UsageError

log = logging.getLogger(__name__)

#: Far from the seeds that people count from 0, and may have tuned on by hand.
_FIRST_FINAL_SEED = 1000
#: Combinations that are tried before a value is taken to fit none.
_TRIES = 100
_IF_UNKNOWN = "give that algorithm a file of its own"


@dataclass(frozen=True)
class SearchPlan:
    #: Its folder. The name follows from the settings that are not searched.
    name: str
    base: Base
    table: SearchTable
    space: Space
    seeds: list[int]
    cpus: int
    gpus: float
    planner: Planner

    @property
    def final_seeds(self) -> list[int]:
        fresh = (seed for seed in itertools.count(_FIRST_FINAL_SEED) if seed not in self.seeds)
        return list(itertools.islice(fresh, self.table.final_seeds))

    def config(self, sampled: dict[str, Any], always_build: bool = False) -> Config:
        return self.planner.config(self.base.algorithm, self.base.settings | sampled, always_build)

    def final_step(self, sampled: dict[str, Any]) -> int:
        """Raise if the algorithm refuses the combination."""
        # The file's check has given the warnings, which every trial would now repeat.
        logging.disable(logging.WARNING)
        try:
            return self.config(sampled, always_build=True).final_step
        finally:
            logging.disable(logging.NOTSET)

    def run(self, name: str, sampled: dict[str, Any], seed: int, final_step: int) -> Trial:
        settings = self.base.settings | sampled | {"seed": seed}
        folder = f"{self.name}/{name}_seed{seed}"
        return Trial(folder, self.base.source, settings, self.cpus, self.gpus, final_step)


def plan_searches(planner: Planner, block: Block, written: Any) -> list[SearchPlan]:
    table, seeds = read_search_table(written, block), sorted(set(seeds_of(block)))
    plans: dict[str, SearchPlan] = {}
    for base in planner.bases(block, _IF_UNKNOWN):
        config_type, space = base.algorithm.config_type, {}
        for name, (value, place) in table.space.items():
            with at(place):
                require_setting(base.algorithm, name, _IF_UNKNOWN)
                space[name] = read_dimension(config_type, name, value)
        fixed = {name: checked(config_type, name, value) for name, value in base.settings.items()}
        name, base = base.stem(fixed), base._replace(settings=fixed)
        if name in plans:
            require_same_secrets(plans[name].base.settings, fixed)
        plans[name] = SearchPlan(name, base, table, space, seeds, block.cpus, block.gpus, planner)
        with at(base.place):
            _check(plans[name])
    return list(plans.values())


def _check(plan: SearchPlan) -> None:
    """Some combinations may be refused, but a value that fits none is a mistake."""
    config = _first_accepted(plan, {})
    plan.planner.note_contents(plan.name, plan.base.algorithm, config)
    if not config.evaluate_interval:
        raise UsageError("a search compares evaluations, so evaluate_interval must not be 0")
    if plan.table.prune and config.evaluate_interval >= config.final_step:
        log.warning(
            f"warning: {plan.base.place} is evaluated only at its end, so no trial can be pruned; "
            f"set evaluate_interval below {config.final_step:,}, or prune = false"
        )
    for name, dimension in plan.space.items():
        for value in dimension.examples:
            try:
                _first_accepted(plan, {name: value})
            except Exception as error:
                problem = f"{plan.table.space[name].place} = {json.dumps(value)}: {error}"
                if isinstance(dimension, Choices):
                    raise UsageError(problem) from error
                # The rest of the range may still be good.
                log.warning(f"warning: {plan.base.place}: {problem}")


def _first_accepted(plan: SearchPlan, held: dict[str, Any]) -> Config:
    rng = random.Random(0)
    refusals: dict[str, Exception] = {}
    for _ in range(_TRIES):
        sampled = {name: rng.choice(x.examples) for name, x in plan.space.items()} | held
        if repr(sampled) not in refusals:
            try:
                return plan.config(sampled)
            except Exception as error:
                # A user's own algorithm may refuse a combination with any error.
                refusals[repr(sampled)] = error
    raise next(iter(refusals.values()))
