"""Asks Optuna what to try next, and what to stop.

Each question is put to a new study in memory, so the answer follows from the record alone.
"""

import importlib.util
import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from twinrl.common.sweeps.evaluations import Curve, last_score, score_at
from twinrl.common.sweeps.search_record import Candidate
from twinrl.common.sweeps.search_space import Choices, Dimension, Space
from twinrl.errors import UsageError

_RANDOM_TRIALS = 10
_FINISHED_BEFORE_PRUNING = 5
#: Early evaluations say little about where a run will end.
_SHARE_BEFORE_PRUNING = 1 / 3
#: While it gets combinations that it has had, it asks TPE so often, and then draws at random.
_TPE_TRIES, _RANDOM_TRIES = 5, 1000


def require_optuna() -> None:
    if importlib.util.find_spec("optuna") is None:
        raise UsageError('a search needs Optuna: install twinrl with its extra, as ".[search]"')


def propose(space: Space, earlier: Sequence[Candidate], seed: int) -> dict[str, Any] | None:
    """Return a combination that is new, or None if there is none left."""
    if len(earlier) >= math.prod(dimension.size for dimension in space.values()):
        return None
    optuna = _optuna()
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
        study.tell(trial, state=optuna.trial.TrialState.FAIL)
    return None


def should_prune(curve: Curve, final_step: int, others: Sequence[Candidate]) -> bool:
    """Whether its best evaluation is below the finished trials' median at its last step."""
    optuna, step = _optuna(), max(curve)
    study = optuna.create_study(direction="maximize")
    for other in others:
        if other.state == "finished":
            at_step = {step: score_at(other.curve, step)}
            study.add_trial(optuna.trial.create_trial(value=0, intermediate_values=at_step))
    pruner = optuna.pruners.MedianPruner(
        _FINISHED_BEFORE_PRUNING, n_warmup_steps=math.ceil(final_step * _SHARE_BEFORE_PRUNING)
    )
    running = optuna.trial.TrialState.RUNNING
    trial = optuna.trial.create_trial(state=running, intermediate_values=curve)
    return bool(pruner.prune(study, trial))


def _optuna() -> Any:
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    return optuna


def _distribution(dimension: Dimension) -> Any:
    kinds = _optuna().distributions
    if isinstance(dimension, Choices):
        # By their places, since Optuna's choices cannot be lists.
        return kinds.CategoricalDistribution(range(len(dimension.values)))
    kind = kinds.IntDistribution if dimension.is_whole else kinds.FloatDistribution
    return kind(dimension.low, dimension.high, log=dimension.log)


def _value(dimension: Dimension, drawn: Any) -> Any:
    return dimension.values[drawn] if isinstance(dimension, Choices) else dimension.rounded(drawn)


def _frozen(candidate: Candidate, **sampled: Any) -> Any:
    trial = _optuna().trial
    if candidate.state == "finished":
        return trial.create_trial(value=last_score(candidate.curve), **sampled)
    if candidate.state == "unfinished":
        return trial.create_trial(state=trial.TrialState.RUNNING, **sampled)
    # TPE would pass over a failed trial and try its like again. Pruned with no score, it is last.
    curve = candidate.curve if candidate.state == "pruned" else {}
    return trial.create_trial(state=trial.TrialState.PRUNED, intermediate_values=curve, **sampled)
