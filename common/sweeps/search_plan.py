"""Turns a [search] table into one search for each combination, and checks it against each."""

import itertools
import json
import logging
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from twinrl.common.core.config import Config
from twinrl.common.core.settings import checked
from twinrl.common.runs.folder import SEARCH
from twinrl.common.runs.search_record import SearchRecord
from twinrl.common.sweeps.file import Block, SearchTable
from twinrl.common.sweeps.plan import (
    Combination,
    Planner,
    Trial,
    at,
    require_same_secrets,
    require_setting,
    seeds_of,
)
from twinrl.common.sweeps.search_space import Choices, Space, read_dimension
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
    fixed: Combination
    table: SearchTable
    space: Space
    seeds: list[int]
    planner: Planner

    @property
    def final_seeds(self) -> list[int]:
        fresh = (seed for seed in itertools.count(_FIRST_FINAL_SEED) if seed not in self.seeds)
        return list(itertools.islice(fresh, self.table.final_seeds))

    def config(self, sampled: dict[str, Any], always_build: bool = False) -> Config:
        settings = self.fixed.settings | sampled
        return self.planner.config(self.fixed.algorithm, settings, always_build)

    def runs(self, name: str, sampled: dict[str, Any], seeds: list[int]) -> list[Trial]:
        """Raise if the algorithm refuses the combination."""
        # The file's check has given the warnings, which every trial would now repeat.
        logging.disable(logging.WARNING)
        try:
            final_step = self.config(sampled, always_build=True).final_step
        finally:
            logging.disable(logging.NOTSET)
        return list(self.fixed.trials(f"{self.name}/{name}", seeds, final_step, sampled))

    def read_record(self, storage: Path) -> SearchRecord:
        """Refuse one that the file, as it is now, cannot go on with."""
        path = storage / self.name / SEARCH
        if not path.exists():
            if any(path.parent.glob("trial*")):
                raise UsageError(f"{path} is missing, so the trials beside it cannot be used")
            return SearchRecord(self.seeds)
        record = SearchRecord.load(path.parent)
        if problem := _misfit(record, self):
            raise UsageError(f"{problem}. Undo that edit, or start anew with another --storage.")
        return record


def plan_searches(planner: Planner, block: Block, table: SearchTable) -> list[SearchPlan]:
    seeds = sorted(set(seeds_of(block)))
    plans: dict[str, SearchPlan] = {}
    for fixed in planner.combinations(block, _IF_UNKNOWN):
        config_type, space = fixed.algorithm.config_type, {}
        for name, (values, place) in table.space.items():
            with at(place):
                require_setting(fixed.algorithm, name, _IF_UNKNOWN)
                space[name] = read_dimension(config_type, name, values)
        fixed.settings.update({k: checked(config_type, k, x) for k, x in fixed.settings.items()})
        plan = SearchPlan(fixed.stem, fixed, table, space, seeds, planner)
        require_same_secrets(plans.get(plan.name, plan).fixed.settings, fixed.settings)
        with at(fixed.place):
            _check(plan)
        plans[plan.name] = plan
    return list(plans.values())


def _check(plan: SearchPlan) -> None:
    """Some combinations may be refused, but a value that fits none is a mistake."""
    config = _first_accepted(plan, {})
    plan.planner.note_contents(plan.name, plan.fixed.algorithm, config)
    if not config.evaluate_interval:
        raise UsageError("a search compares evaluations, so evaluate_interval must not be 0")
    if plan.table.prune and config.evaluate_interval >= config.final_step:
        log.warning(
            f"warning: {plan.fixed.place} is evaluated only at its end, so no trial can be pruned; "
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
                log.warning(f"warning: {plan.fixed.place}: {problem}")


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


def _misfit(record: SearchRecord, plan: SearchPlan) -> str | None:
    if record.seeds != plan.seeds:
        return f"seeds: the trials of {plan.name} are compared on {record.seeds}"
    if len(record.candidates) > plan.table.trials:
        return f"search.trials: {plan.name} has {len(record.candidates)} trials already"
    for candidate in record.candidates:
        for name in sorted(candidate.settings.keys() | plan.space.keys()):
            if name not in candidate.settings:
                return f"search.space.{name}: {plan.name} began without it"
            if name not in plan.space:
                return f"search.space.{name}: {plan.name} began with it"
            if (value := candidate.settings[name]) not in plan.space[name]:
                return (
                    f"search.space.{name}: it may grow, but must still hold {json.dumps(value)}, "
                    f"which trial {candidate.number} of {plan.name} has"
                )
    return None
