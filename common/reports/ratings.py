"""Intervals for the results of matches, and Elo ratings."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
from scipy import optimize, special, stats

from twinrl.backends.tensor import Array
from twinrl.common.reports.estimates import Estimate

_Z = stats.norm.ppf(0.975)
#: A lead of 400 points means odds of ten to one.
_ELO = 400 / math.log(10)


class Pairing(NamedTuple):
    """Two entrants, by number, and how the first did."""

    first: int
    second: int
    #: Its share of the points, with a draw as half a win.
    score: float
    #: How many independent episodes that rests on.
    trials: int


def share(fraction: float, trials: int) -> Estimate:
    """With Wilson's interval, which holds at 0 and 1 too."""
    weight = _Z**2 / trials
    centre = (fraction + weight / 2) / (1 + weight)
    radius = math.sqrt(weight * fraction * (1 - fraction) + weight**2 / 4) / (1 + weight)
    return Estimate(fraction, max(centre - radius, 0.0), min(centre + radius, 1.0))


def mean_of(samples: npt.ArrayLike) -> Estimate:
    """With Student's interval."""
    values = np.asarray(samples, np.float64)
    mean = float(values.mean())
    if len(values) < 2:
        return Estimate(mean)
    radius = float(stats.t.ppf(0.975, len(values) - 1) * stats.sem(values))
    return Estimate(mean, mean - radius, mean + radius)


def elo_ratings(count: int, pairings: Sequence[Pairing]) -> list[Estimate]:
    """The likeliest under Bradley and Terry's model, with a mean of 0.

    Each pairing counts one more draw, or an unbeaten entrant's rating would be infinite.
    """
    signs = np.zeros((len(pairings), count))
    for row, pairing in zip(signs, pairings, strict=True):
        row[[pairing.first, pairing.second]] = 1, -1
    trials = np.array([x.trials + 1 for x in pairings])
    points = np.array([x.score * x.trials + 0.5 for x in pairings])

    def surplus(strengths: Array) -> Array:
        """Each entrant's expected points less its real ones. The last term pins the mean."""
        found = signs.T @ (trials * special.expit(signs @ strengths) - points)
        return np.asarray(found + strengths.sum())

    strengths = optimize.root(surplus, np.zeros(count)).x
    chances = special.expit(signs @ strengths)
    information = signs.T @ ((trials * chances * (1 - chances))[:, None] * signs)
    radii = _Z * np.sqrt(np.linalg.pinv(information, hermitian=True).diagonal())
    return [
        Estimate(*(float(_ELO * x) for x in (strength, strength - radius, strength + radius)))
        for strength, radius in zip(strengths, radii, strict=True)
    ]
