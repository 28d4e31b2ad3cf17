"""Collects the metrics that losses log while they are traced, and checks their names and values."""

import logging
import math
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from twinrl.backends import Tensor
from twinrl.backends.graph import Graph
from twinrl.backends.summaries import Summary
from twinrl.backends.tensor import Array
from twinrl.common.core.protocols import Metrics
from twinrl.errors import UsageError

log = logging.getLogger(__name__)

#: The built-in names that do not come from a loss.
_RESERVED = (
    *("step", "time", "lr", "steps_per_second", "loss", "priority", "gradient_norm"),
    *("epsilon", "explained_variance", "rollout_updates"),
)
_RESERVED_PREFIXES = ("episode_", "eval_", "recent_mean/", "best/", "lowest/", "action_share/")


class _Logged(NamedTuple):
    summaries: dict[str, Summary]
    own: dict[str, Summary]


# A loss returns what it always has, so that a subclass can go on computing with it.
_logged: ContextVar[_Logged] = ContextVar("logged")


def mean(x: Array) -> float:
    # NumPy's own mean takes several times as long on an array this small.
    return float(np.add.reduce(x, None)) / x.size


def log_metric(name: str, value: Tensor) -> None:
    """In a loss, have the mean of `value` logged as `name`. Outside an update it does nothing."""
    if not isinstance(name, str) or not name.strip() or not name.isprintable():
        raise UsageError(f"a metric's name must be printable text, not {name!r}")
    if not isinstance(value, Tensor):
        raise UsageError(f"the metric {name!r} must be a tensor from a loss, not {value!r}")
    if logged := _logged.get(None):
        if name in logged.own:
            raise _taken(name)
        # It may be a count or all but 0, which two right backends can disagree on.
        logged.own[name] = Summary(mean, [value.to_float().mean()[None]], compared=False)


def log_summary(
    name: str, *tensors: Tensor, reduce: Callable[..., float] = mean, compared: bool = True
) -> None:
    """In a loss, log a NumPy function of some tensors that the loss has already.

    That adds nothing to the graph, and may skip updates where there are many for each record.

    Args:
        name: The metric's. If a loss logs it twice, the first call counts.
        tensors: Each has a row for each sample.
        reduce: From their values to a mean over the samples.
        compared: Whether the parity check compares the tensors.
    """
    if logged := _logged.get(None):
        logged.summaries.setdefault(name, Summary(reduce, tensors, compared))


def log_values(
    predicted: Tensor, target: Tensor, value: Callable[[Array], Array] | None = None
) -> None:
    """In a loss, log `mean_q` and `td_error` from the `predicted` values and their `target`.

    If those are distributions, `value` is a NumPy function that gives the mean of each row.
    """
    of = value or np.asarray
    log_summary("mean_q", predicted, reduce=lambda x: mean(of(x)))
    log_summary("td_error", predicted, target, reduce=lambda x, y: mean(abs(of(x) - of(y))))


def _taken(name: str) -> UsageError:
    return UsageError(f"the metric name {name!r} is taken or reserved; choose another")


class Diagnostics:
    """The metrics of all the updates of one agent. `refuse` is given a mistake in a loss's dict."""

    def __init__(self, taken: Iterable[str], refuse: Callable[[Exception], None]) -> None:
        self.names = {*_RESERVED, *taken}
        #: Whether a loss calls `log_metric`, which counts every update.
        self.has_own = False
        self._refuse = refuse
        self._summarised: set[str] = set()
        self._warned: set[str] = set()

    def watch(self, loss: Callable[[], Mapping[str, Tensor]], loss_name: str) -> dict[str, Any]:
        """Trace `loss`, and add an output for each metric that it logs."""
        logged = _Logged({}, {})
        token = _logged.set(logged)
        try:
            outputs = loss()
        finally:
            _logged.reset(token)
        for name, value in outputs.items():
            if name not in ("loss", "priority"):
                self._check_returned(name, value, loss_name)
        drawn = _noise(outputs.values())
        # More noise would change the run.
        summaries = {k: x for k, x in logged.summaries.items() if _noise(x.tensors) <= drawn}
        for name in summaries.keys() - self._summarised:
            if not self._claim(name):
                self._refuse(_taken(name))
        self._summarised |= summaries.keys()
        for name in logged.own:
            if not self._claim(name):
                raise _taken(name)
        self.has_own |= bool(logged.own)
        return {**summaries, **outputs, **logged.own}

    def _claim(self, name: str) -> bool:
        is_free = name not in self.names and not name.startswith(_RESERVED_PREFIXES)
        self.names.add(name)
        return is_free

    def _check_returned(self, name: str, value: Any, loss_name: str) -> None:
        """A loss that returns a dict has every entry logged."""
        if name != loss_name and not self._claim(name):
            self._refuse(_taken(name))
        problem = f"the metric {name!r} must be a tensor of one number, not {value!r}"
        if not isinstance(value, Tensor):
            raise UsageError(problem)
        if value.size > 1:
            self._refuse(UsageError(f"{problem}; take its mean"))

    def finite(self, outputs: Metrics) -> dict[str, float]:
        """Those that can be logged."""
        metrics = {name: float(value) for name, value in outputs.items()}
        if math.isfinite(sum(metrics.values())):
            return metrics
        finite = {name: value for name, value in metrics.items() if math.isfinite(value)}
        for name in sorted(metrics.keys() - finite.keys() - self._warned):
            log.warning(f"warning: the metric {name} is {metrics[name]}; such values are left out")
            self._warned.add(name)
        return finite


def _noise(tensors: Iterable[Tensor]) -> set[Tensor]:
    nodes = Graph({str(place): tensor for place, tensor in enumerate(tensors)}).nodes
    return {node for node in nodes if node.op in ("noise", "noise_for_input")}
