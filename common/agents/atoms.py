"""The atoms of a categorical distribution of returns, which can widen to cover the returns."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from twinrl.backends import Layers, Tensor
from twinrl.backends.tensor import Array
from twinrl.common.agents.q_learning import QConfig
from twinrl.common.core.settings import flag, setting
from twinrl.common.memory.recent_returns import RecentReturns
from twinrl.errors import UsageError

log = logging.getLogger(__name__)

#: For each choice of --widen-atoms, the ends that may move.
_FREE_ENDS = {"both": {"v_min", "v_max"}, "low": {"v_min"}, "high": {"v_max"}, "neither": set()}
#: An end moves this share of the atoms' range past the return, so that it seldom has to.
_HEADROOM = 0.1
#: Fewer episodes than this say too little of the returns to stop a run.
_ENOUGH_EPISODES = 20


@dataclass(frozen=True, kw_only=True)
class AtomsConfig(QConfig):
    num_atoms: int = setting(51, "atoms in a return distribution", at_least=2, on_load="match")
    v_min: float = setting(-10.0, "lowest return that the atoms cover", on_load="match")
    v_max: float = setting(10.0, "highest return that the atoms cover", on_load="match")
    widen_atoms: str = setting(
        "off",
        "ends of the atoms that move out to cover the returns; unless off, a run stops if "
        "another end clips most of them",
        choices=(*_FREE_ENDS, "off"),
        on_load="match",
    )

    def check(self) -> None:
        super().check()
        if self.v_min >= self.v_max:
            raise UsageError(f"--v-min ({self.v_min}) must be below --v-max ({self.v_max})")

    def atoms_network(self, layers: Layers) -> Tensor:
        """It is never trained, but so the atoms are saved and exported with the weights."""
        shape = (self.num_atoms,)
        return layers.buffer(
            "returns", shape, lambda *_: np.linspace(self.v_min, self.v_max, *shape)
        )


def widening_for(given: Mapping[str, Any], usual: str) -> str:
    """An end that the user has set stays where it is."""
    if "widen_atoms" in given or not given.keys() & _FREE_ENDS["both"]:
        return str(given.get("widen_atoms", usual))
    free = _FREE_ENDS.get(usual, set()) - given.keys()
    return next(choice for choice, ends in _FREE_ENDS.items() if ends == free)


def covering(now: Array, new: Array, recent: RecentReturns, widening: str) -> Array | None:
    """Wider atoms, if returns have passed them, as the `new` ones may have. It may stop the run."""
    low, high = float(now[0]), float(now[-1])
    # Rounding can take a sum of rewards just past its limit.
    slack = 1e-4 * (high - low)
    if low - slack <= new.min() and new.max() <= high + slack:
        return None
    (lowest, highest), free = recent.extremes(), _FREE_ENDS[widening]
    if "v_min" in free and lowest < low - slack:
        low = lowest - _HEADROOM * (high - lowest)
    if "v_max" in free and highest > high + slack:
        high = highest + _HEADROOM * (highest - low)
    if (low, high) != (now[0], now[-1]):
        log.info(f"the atoms now cover returns from {low:.4g} to {high:.4g}")
        return np.linspace(low, high, len(now))
    if widening == "both" or len(recent) < _ENOUGH_EPISODES:
        return None
    returns = recent.all()
    beyond = {"v_min": returns < low - slack, "v_max": returns > high + slack}
    shares = {end: outside.mean() for end, outside in beyond.items() if end not in free}
    if sum(shares.values()) > 0.5:
        flags = " and ".join(flag(end) for end, share in shares.items() if share)
        raise UsageError(
            f"{sum(shares.values()):.0%} of the recent returns, which reach from "
            f"{returns.min():.4g} to {returns.max():.4g}, lie beyond the atoms of {low:.4g} to "
            f"{high:.4g}. Start again with a wider {flags} or without, or add --widen-atoms off"
        )
    return None
