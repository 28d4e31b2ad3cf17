"""Says what a file's searches are going to do, and how far they have come."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from twinrl.common.runs.folder import SEARCH
from twinrl.common.sweeps.plan import listed
from twinrl.common.sweeps.search_plan import SearchPlan
from twinrl.common.sweeps.search_record import read_record


def outline(plans: Sequence[SearchPlan], storage: Path) -> Iterator[str]:
    for plan in plans:
        candidates = read_record(plan, storage).candidates
        left = plan.table.trials - sum(x.state not in ("unfinished", "failed") for x in candidates)
        yield f"{plan.name} {listed(plan.base.settings)}".rstrip()
        yield from (f"  {name}: {dimension}" for name, dimension in plan.space.items())
        yield (
            f"  {left:,} of {plan.table.trials:,} trials to run on seeds {plan.seeds}, "
            f"{'with' if plan.table.prune else 'without'} pruning, "
            f"and then the best on seeds {plan.final_seeds}"
        )
    yield f"in {storage}"
    stored = {path.parent.name for path in storage.glob(f"*/{SEARCH}")}
    for name in sorted(stored - {plan.name for plan in plans}):
        yield f"the search {name} there has other fixed settings, and is left as it is"
