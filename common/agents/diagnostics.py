"""Collects the metrics that losses log while they are traced, and checks their names and values."""

import logging
import math
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple

from twinrl.backends import Tensor, ops
from twinrl.backends.graph import Graph, Traceable
from twinrl.backends.summaries import Summary
from twinrl.common.agents import measures, mistakes
from twinrl.common.core.protocols import Metrics
from twinrl.errors import UsageError

log = logging.getLogger(__name__)

#: A value under one of these names would spoil a record of any run.
_IN_EVERY_RUN = ("step", "time", "lr", "steps_per_second")
#: The names that do not come through `log_builtin`.
_RESERVED = (
    *_IN_EVERY_RUN,
    *("loss", "priority", "actor_loss", "gradient_norm", "actor_gradient_norm"),
    *("epsilon", "explained_variance", "rollout_updates"),
)
_RESERVED_PREFIXES = ("episode_", "eval_", "recent_mean/", "best/", "lowest/", "action_share/")


class _Logged(NamedTuple):
    builtin: dict[str, Summary]
    own: dict[str, Summary]


# A loss returns what it always has, so that a subclass can go on computing with it.
_logged: ContextVar[_Logged] = ContextVar("logged")


def log_metric(name: str, value: Tensor) -> None:
    """In a loss, have the mean of `value` logged as `name`. Outside an update it does nothing."""
    if not isinstance(name, str) or not name.strip() or not name.isprintable():
        raise UsageError(f"a metric's name must be printable text, not {name!r}")
    if not isinstance(value, Tensor):
        raise UsageError(f"the metric {name!r} must be a tensor from a loss, not {value!r}")
    if name in _RESERVED or name.startswith(_RESERVED_PREFIXES):
        raise _taken(name)
    if logged := _logged.get(None):
        if name in logged.own:
            raise _taken(name)
        # It may be a count or all but 0, which two right backends can disagree on.
        logged.own[name] = Summary(measures.mean, [value.to_float().mean()[None]], compared=False)


def log_builtin(
    name: str, reduce: Callable[..., float], *tensors: Tensor, compared: bool = True
) -> None:
    """Log `reduce` of the tensors' values. If a loss is called twice, the first call counts."""
    if logged := _logged.get(None):
        logged.builtin.setdefault(name, Summary(reduce, tensors, compared))


def log_values(predicted: Tensor, target: Tensor, value: measures.Value | None = None) -> None:
    """In a loss, log `mean_q` and `td_error` from the `predicted` values and their `target`.

    If those are distributions, `value` is a NumPy function that gives the mean of each row.
    """
    if value is None:
        log_builtin("mean_q", measures.mean, predicted)
        log_builtin("td_error", measures.mean_distance, predicted, target)
    else:
        log_builtin("mean_q", lambda x: measures.mean(value(x)), predicted)
        log_builtin(
            "td_error", lambda x, y: measures.mean_distance(value(x), value(y)), predicted, target
        )


def log_some_values(predicted: Tensor, target: Tensor, counts: Tensor) -> None:
    """As `log_values`, over the entries for which `counts` is true."""
    share = ops.maximum(counts.to_float().mean(), 1 / counts.size)
    log_values(ops.where(counts, predicted / share, 0), ops.where(counts, target / share, 0))


def _taken(name: str) -> UsageError:
    return UsageError(f"the metric name {name!r} is taken or reserved; choose another")


class Diagnostics:
    """The metrics of all the updates of one agent."""

    def __init__(self) -> None:
        self._returned: set[str] = set()
        self._builtin: set[str] = set()
        #: The names that came through `log_metric`.
        self.own: set[str] = set()
        self._warned: set[str] = set()

    def __contains__(self, name: str) -> bool:
        return name in self._returned | self._builtin | self.own

    def watch(self, step: Traceable) -> Traceable:
        """Return `step` with an output for each metric that it logs."""

        def watched(**inputs: Tensor) -> Any:
            logged = _Logged({}, {})
            token = _logged.set(logged)
            try:
                outputs = step(**inputs)
            finally:
                _logged.reset(token)
            # The update itself says what is wrong with anything else.
            return self._with_metrics(outputs, logged) if isinstance(outputs, Mapping) else outputs

        return watched

    def _with_metrics(self, outputs: Mapping[str, Tensor], logged: _Logged) -> dict[str, Any]:
        for name, value in outputs.items():
            _check_returned(name, value)
        self._returned |= outputs.keys()
        drawn = _noise(outputs.values())
        builtin = {
            name: summary
            for name, summary in logged.builtin.items()
            # A name that a loss returns keeps its meaning, and more noise would change the run.
            if name not in self._returned and _noise(summary.tensors) <= drawn
        }
        self._builtin |= builtin.keys()
        repeated = self.own & logged.own.keys()
        self.own |= logged.own.keys()
        if clashes := repeated | (self.own & (self._returned | self._builtin)):
            raise _taken(min(clashes))
        return {**outputs, **builtin, **logged.own}

    def report(self, outputs: Metrics, /, **builtin: float) -> dict[str, float]:
        """What to log of an update's outputs, and of further numbers: all that are finite."""
        metrics = {name: float(value) for name, value in outputs.items()}
        for name, value in builtin.items():
            if name not in self._returned:
                metrics[name] = value
        if math.isfinite(sum(metrics.values())):
            return metrics
        finite = {name: value for name, value in metrics.items() if math.isfinite(value)}
        for name in sorted(metrics.keys() - finite.keys() - self._warned):
            log.warning(f"warning: the metric {name} is {metrics[name]}; such values are left out")
            self._warned.add(name)
        return finite


def _check_returned(name: str, value: Any) -> None:
    """A loss that returns a dict has every entry logged."""
    if name in _IN_EVERY_RUN:
        mistakes.refuse(_taken(name))
    problem = f"the metric {name!r} must be a tensor of one number, not {value!r}"
    if not isinstance(value, Tensor):
        raise UsageError(problem)
    if value.size > 1 and name not in ("loss", "priority"):
        mistakes.refuse(UsageError(f"{problem}; take its mean"))


def _noise(tensors: Iterable[Tensor]) -> set[Tensor]:
    nodes = Graph({str(place): tensor for place, tensor in enumerate(tensors)}).nodes
    return {node for node in nodes if node.op in ("noise", "noise_for_input")}
