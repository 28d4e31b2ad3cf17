"""The interquartile mean and its intervals, as Agarwal et al. (2021) recommend."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
from scipy import stats

_RESAMPLES = 2000
#: Resampling fewer runs than this gives an interval that only looks like one.
MIN_RUNS = 3


class Estimate(NamedTuple):
    """A value with its 95% interval, which too few runs leave as None."""

    value: Any
    low: Any = None
    high: Any = None


def iqm(*strata: npt.ArrayLike) -> Estimate:
    """Over all runs, which lie along the last axis. Each stratum is resampled within itself."""
    return _bootstrap(strata, lambda *xs, axis: _trimmed(np.concatenate(xs, axis), axis))


def mean(runs: npt.ArrayLike) -> Estimate:
    return _bootstrap([runs], np.mean)


def iqm_difference(first: npt.ArrayLike, second: npt.ArrayLike) -> Estimate:
    return _bootstrap((first, second), lambda a, b, axis: _trimmed(a, axis) - _trimmed(b, axis))


def _trimmed(x: Any, axis: int) -> Any:
    return stats.trim_mean(x, 0.25, axis)


def _bootstrap(samples: Sequence[npt.ArrayLike], statistic: Callable[..., Any]) -> Estimate:
    arrays = [np.asarray(x, np.float64) for x in samples]
    value = statistic(*arrays, axis=-1)
    if min(x.shape[-1] for x in arrays) < MIN_RUNS:
        return Estimate(value)
    result = stats.bootstrap(
        arrays,
        statistic,
        n_resamples=_RESAMPLES,
        batch=100,
        axis=-1,
        method="percentile",
        random_state=np.random.default_rng(0),
    )
    return Estimate(value, *result.confidence_interval)
