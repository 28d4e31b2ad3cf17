"""The atoms of a categorical distribution of returns, which can widen to cover the returns."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from twinrl.backends import Tensor
from twinrl.backends.tensor import Array
from twinrl.common.agents.q_learning import QConfig
from twinrl.common.builder import Builder
from twinrl.common.core.settings import flag, setting
from twinrl.common.core.steps import Steps
from twinrl.common.learners.plan import OnSteps, Plan
from twinrl.common.memory.recent_returns import RecentReturns
from twinrl.errors import UsageError

log = logging.getLogger(__name__)

#: For each choice of --widen-atoms, the ends that may move.
_FREE_ENDS = {"both": {"v_min", "v_max"}, "low": {"v_min"}, "high": {"v_max"}, "neither": set()}
#: An end moves this share of the atoms' range past the return, so that it seldom has to.
_HEADROOM = 0.1
#: Fewer episodes than this say too little of the returns to stop a run.
_ENOUGH_EPISODES = 20

K = TypeVar("K", bound="AtomsConfig")


@dataclass(frozen=True, kw_only=True)
class AtomsConfig(QConfig):
    """A `QConfig` with the settings of `Atoms`."""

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

    def following(self: K, given: Mapping[str, Any]) -> K:
        """An end that the user has set stays where it is."""
        if "widen_atoms" in given or not given.keys() & _FREE_ENDS["both"]:
            return self
        free = _FREE_ENDS.get(self.widen_atoms, set()) - given.keys()
        return replace(self, widen_atoms=next(x for x, ends in _FREE_ENDS.items() if ends == free))


class Atoms:
    """The returns that a categorical distribution has probabilities for.

    Args:
        builder: The agent's, with the settings of `AtomsConfig`. Make the atoms in `make_policy`.
    """

    def __init__(self, builder: Builder) -> None:
        self._builder, config = builder, builder.config
        self._first: Array = np.linspace(config.v_min, config.v_max, config.num_atoms)
        self._network = None
        if config.widen_atoms not in ("off", "neither"):
            # It is never trained, but so the atoms are saved and exported with the weights.
            self._network = builder.make_network(
                "atoms",
                lambda layers: layers.buffer("returns", self._first.shape, lambda *_: self._first),
            )

    def __call__(self) -> Tensor | Array:
        return self._network() if self._network else self._first

    @property
    def array(self) -> Array:
        """Their values now. In a graph, call the atoms instead."""
        return self._network.state()["returns"] if self._network else self._first

    def widening(self) -> Plan:
        """What a plan needs for --widen-atoms."""
        config = self._builder.config
        if config.widen_atoms == "off":
            return []
        recent = RecentReturns(config.num_envs, config.gamma, config.clip_rewards)
        self._builder.keep("recent returns", recent)

        def widen(steps: Steps) -> Steps:
            if ended := recent.add(steps):
                wider = covering(self.array, np.concatenate(ended), recent, config.widen_atoms)
                if self._network and wider is not None:
                    self._network.load_state({"returns": wider})
            return steps

        return [OnSteps(widen)]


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
