"""Asks Optuna what to try next.

Each question is put to a new study in memory, so the answer follows from the record alone.
"""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import optuna
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState, create_trial

from twinrl.common.runs.search_record import Candidate
from twinrl.common.sweeps.search_space import Choices, Dimension, Space

_RANDOM_TRIALS = 10
#: While it gets combinations that it has had, it asks TPE so often, and then draws at random.
_TPE_TRIES, _RANDOM_TRIES = 5, 1000


def propose(space: Space, earlier: Sequence[Candidate], seed: int) -> dict[str, Any] | None:
    """Return a combination that is new, or None if there is none left."""
    if len(earlier) >= math.prod(dimension.size for dimension in space.values()):
        return None
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    distributions = {name: _distribution(dimension) for name, dimension in space.items()}
    study = optuna.create_study(direction="maximize")
    for candidate in earlier:
        params = {
            name: x.values.index(value) if isinstance(x := space[name], Choices) else value
            for name, value in candidate.settings.items()
        }
        study.add_trial(_frozen(candidate, params=params, distributions=distributions))
    # Its own seed for each trial, or a search that goes on would draw its first ones again.
    own_seed = int(np.random.SeedSequence([seed, len(earlier)]).generate_state(1)[0])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
        # The liar keeps it away from the trials that are still running.
        study.sampler = optuna.samplers.TPESampler(
            seed=own_seed, n_startup_trials=_RANDOM_TRIALS, multivariate=True, constant_liar=True
        )
    had = [candidate.settings for candidate in earlier]
    for tries in range(_TPE_TRIES + _RANDOM_TRIES):
        if tries == _TPE_TRIES:
            study.sampler = optuna.samplers.RandomSampler(own_seed)
        trial = study.ask(distributions)
        settings = {name: _value(space[name], drawn) for name, drawn in trial.params.items()}
        if settings not in had:
            return settings
        study.tell(trial, state=TrialState.FAIL)
    return None


def _distribution(dimension: Dimension) -> Any:
    if isinstance(dimension, Choices):
        # By their places, since Optuna's choices cannot be lists.
        return CategoricalDistribution(range(len(dimension.values)))
    kind = IntDistribution if dimension.is_whole else FloatDistribution
    return kind(dimension.low, dimension.high, log=dimension.log)


def _value(dimension: Dimension, drawn: Any) -> Any:
    return dimension.values[drawn] if isinstance(dimension, Choices) else dimension.rounded(drawn)


def _frozen(candidate: Candidate, **sampled: Any) -> FrozenTrial:
    if candidate.state == "finished":
        return create_trial(value=candidate.curve[max(candidate.curve)], **sampled)
    if candidate.state == "unfinished":
        return create_trial(state=TrialState.RUNNING, **sampled)
    # TPE would pass over a failed trial and try its like again. Pruned with no score, it is last.
    curve = candidate.curve if candidate.state == "pruned" else {}
    return create_trial(state=TrialState.PRUNED, intermediate_values=curve, **sampled)
