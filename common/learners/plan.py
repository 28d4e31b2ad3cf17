"""What a learner does with a batch, and when. It is data, which learner.py runs."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

from twinrl.backends import Network, Spec, Tensor
from twinrl.backends.tensor import Array
from twinrl.common.core.steps import Steps
from twinrl.errors import UsageError


class Batch(SimpleNamespace):
    """What a loss is given: tensors with a row for each sample, and any extra columns.

    Attributes:
        obs: The encoded observations.
        mask: Which actions were legal. Replayed continuous actions have no masks.
        action: The actions that were taken.
        reward: The discounted sum of up to n rewards. In a rollout, n is 1.
        discount: The n-th power of gamma, or 0 where the episode terminated.
        next_obs: The observations n steps later.
        next_mask: Which actions were legal there.
        weight: In replay, the importance weight, by which twinrl multiplies the sample's `Loss`.
    """

    obs: Tensor
    mask: Tensor
    action: Tensor
    reward: Tensor
    discount: Tensor
    next_obs: Tensor
    next_mask: Tensor
    weight: Tensor


class Loss(NamedTuple):
    """The `value` to minimise and the replay `priority`, each with one number for each sample."""

    value: Tensor
    priority: Tensor


@dataclass(frozen=True)
class Train:
    """A step of an optimiser of its own.

    Args:
        name: It logs `NAME_loss` and `NAME_gradient_norm`. The main one, which is named "update"
            or "critic" or else comes first, logs `loss` and `gradient_norm`.
        loss: From a `Batch` to a tensor whose mean is minimised, a `Loss`, or a dict with a scalar
            "loss" and other scalars to log. It is traced once.
        networks: Those that it trains.
        every: It is taken on one batch in this many.
        start: It is not taken before this environment step.
        lr_scale: From the environment step to a factor of the learning rate, for this alone.
    """

    name: str
    loss: Callable[[Batch], Any]
    networks: Sequence[Network]
    _: KW_ONLY
    every: int = 1
    start: int = 0
    lr_scale: Callable[[int], float] | None = None

    def __post_init__(self) -> None:
        _require_networks("Train", self.networks)
        _require_interval(self.every, None)


@dataclass(frozen=True)
class Follow:
    """Moves target networks.

    Args:
        targets: The networks to move.
        sources: The network that each of them follows.
        tau: The fraction of the way that they move; 1 copies.
        every: It is done after one batch in this many.
        every_steps: Or else after this many environment steps, whether or not learning has begun.
    """

    targets: Sequence[Network]
    sources: Sequence[Network]
    tau: float = 1.0
    _: KW_ONLY
    every: int = 1
    every_steps: int | None = None

    def __post_init__(self) -> None:
        _require_networks("Follow", self.targets, self.sources)
        _require_interval(self.every, self.every_steps)
        if len(self.targets) != len(self.sources) or not 0 < self.tau <= 1:
            raise UsageError("Follow needs a source for each target, and a tau above 0 and up to 1")

    @property
    def function(self) -> Callable[[], None]:
        """It pairs the parameters once, and then moves them all in one call."""
        networks = zip(self.targets, self.sources, strict=True)
        pairs = [pair for target, source in networks for pair in target.paired_with(source)]
        if not pairs:
            return lambda: None
        targets, sources = map(list, zip(*pairs, strict=True))
        return functools.partial(self.targets[0].backend.blend, targets, sources, self.tau)


@dataclass(frozen=True)
class Host:
    """Plain Python, for what is not a graph.

    Args:
        function: It takes no arguments.
        every: It is called after one batch in this many.
        every_steps: Or else after this many environment steps, whether or not learning has begun.
    """

    function: Callable[[], object]
    _: KW_ONLY
    every: int = 1
    every_steps: int | None = None

    def __post_init__(self) -> None:
        _require_interval(self.every, self.every_steps)


@dataclass(frozen=True)
class OnSteps:
    """Plain Python on new steps, before they are stored and their n-step returns are summed.

    Args:
        function: From `Steps` to the `Steps` to store.
        extras: A `Spec` for a row of each column that it adds with `Steps.with_extras`.
    """

    function: Callable[[Steps], Steps]
    extras: Mapping[str, Spec] = field(default_factory=dict)


Plan: TypeAlias = list[Train | Follow | Host | OnSteps]
#: From the arrays of a batch to those that it changes or adds. See `Agent.preparers`.
Preparer: TypeAlias = Callable[[dict[str, Array]], Mapping[str, Array]]


def _require_networks(kind: str, *lists: Any) -> None:
    for given in lists:
        if not isinstance(given, Sequence) or not all(isinstance(x, Network) for x in given):
            raise UsageError(f"{kind} takes lists of networks, not {given!r}")


def _require_interval(every: Any, every_steps: Any) -> None:
    for interval in (every, 1 if every_steps is None else every_steps):
        if not isinstance(interval, int) or interval < 1:
            raise UsageError(f"an interval must be a whole number from 1, not {interval!r}")
    if every > 1 and every_steps:
        raise UsageError("give every or every_steps, not both")
