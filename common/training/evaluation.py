"""Evaluation: where it is played, and when."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from gymnasium.vector import VectorEnv

from twinrl.common.core.config import Config
from twinrl.common.core.exits import refuse_exit
from twinrl.common.core.protocols import Callback, Metrics, Report
from twinrl.common.core.values import AtRow
from twinrl.common.envs.opening import open_for_evaluation, running_episode_of
from twinrl.common.envs.simulators.local import LocalEnvs
from twinrl.common.envs.simulators.normalizers import Normalizers
from twinrl.common.envs.simulators.simulator import Simulator
from twinrl.common.envs.spec import EnvironmentSpec
from twinrl.common.envs.vectors.vector import VectorEnvs
from twinrl.common.runs.video import recording
from twinrl.common.training.evaluator import Evaluation, Evaluator
from twinrl.common.training.source import Source
from twinrl.common.training.trainer import EVALUATION, Scores
from twinrl.errors import NonFiniteError, UsageError

#: At most this many episodes are played side by side.
MAX_EPISODES_AT_ONCE = 16


class PeriodicEvaluation(Callback):
    """It changes nothing and can take minutes, so a stop need not wait for it."""

    owed_as = EVALUATION

    def __init__(self, every: int, evaluate: Callable[[], Evaluation], scores: Scores) -> None:
        self.every, self.at_last_step = every, every > 0
        self._evaluate, self._scores = evaluate, scores

    def __call__(self, report: Report) -> Metrics:
        try:
            result = self._evaluate()
        except (NonFiniteError, UsageError) as error:
            kind = NonFiniteError if isinstance(error, NonFiniteError) else UsageError
            raise kind(f"training stopped at step {report.step:,}: {error}") from error
        self._scores.add(result.mean_return)
        means = {f"eval_{name}": mean for name, mean in result.means.items()}
        return means | {"eval_capped": result.capped}


@contextmanager
def watched(
    env_spec: EnvironmentSpec, source: Source[Any], evaluator: Evaluator, video: Path | None
) -> Iterator[Any]:
    """An environment whose pictures go into `video`, or else into a window."""
    traits = env_spec.eval_traits
    if video and traits.width:
        raise UsageError(f"--video needs one environment, but {traits.factory.name} holds several")
    source.note_moments()
    with ExitStack() as stack:
        mode = "rgb_array" if video else "human"
        if not (envs := open_for_evaluation(env_spec, 1, source.is_open, stack, render_mode=mode)):
            raise UsageError(
                f"a video needs a copy of {env_spec.id} that training does not use. Give an "
                "eval_env, or a function that makes the environment"
            )
        if video:
            # It takes its size from a first reset, which must not move the statistics.
            was_updating = Normalizers(envs[0]).switch(False)
            evaluator.watchers.append(stack.enter_context(recording(envs[0], video)))
            Normalizers(envs[0]).switch(was_updating)
        yield envs[0]


def evaluate(
    env_spec: EnvironmentSpec,
    source: Source[Any],
    evaluator: Evaluator,
    config: Config,
) -> Evaluation:
    """Play in new environments, several at once. No generator of training is touched.

    Where there can be no new ones it borrows those of training, which then return to their places.
    """
    # A user's environment may go through a test set in order, which each copy would begin anew.
    count = (
        min(MAX_EPISODES_AT_ONCE, evaluator.episodes)
        if env_spec.eval_traits.factory.is_well_known
        else 1
    )
    source.note_moments()
    with ExitStack() as stack:
        window = source.evaluation_window() if config.render else None
        if envs := open_for_evaluation(env_spec, count, source.is_open, stack, window):
            return play(env_spec, envs, evaluator)
    with source.lending() as lent:
        if isinstance(lent, VectorEnvs):
            return play(env_spec, [lent.env], evaluator)
        assert isinstance(lent, LocalEnvs)
        return _play_in_simulators(
            env_spec, [running.simulator for running in lent.running_episodes[:count]], evaluator
        )


def play(env_spec: EnvironmentSpec, envs: Sequence[Any], evaluator: Evaluator) -> Evaluation:
    """Play in some Gymnasium environments, or in one vector environment."""
    spaces = env_spec.observations, env_spec.actions
    if not isinstance(envs[0], VectorEnv):
        make = env_spec.eval_traits.factory.simulator_type
        return _play_in_simulators(env_spec, [make(env, *spaces, None) for env in envs], evaluator)
    vector = VectorEnvs(envs[0], *spaces, evaluator.draw_seed)
    with _playing(env_spec, evaluator, [vector.carried.normalizers.switch]):
        return evaluator.in_vector(vector)


def _play_in_simulators(
    env_spec: EnvironmentSpec, simulators: Sequence[Simulator], evaluator: Evaluator
) -> Evaluation:
    with _playing(env_spec, evaluator, [simulator.switch_normalizers for simulator in simulators]):
        return evaluator.side_by_side(
            [running_episode_of(env_spec, env_spec.eval_traits, x) for x in simulators]
        )


@contextmanager
def _playing(
    env_spec: EnvironmentSpec, evaluator: Evaluator, switches: Sequence[Callable[[bool], bool]]
) -> Iterator[None]:
    """Keep the normalisers' statistics still, and say where a bad value came from."""
    with ExitStack() as stack:
        # Without statistics from training, a normaliser has only those of the evaluation itself.
        if env_spec.moments:
            for switch in switches:
                stack.callback(switch, switch(False))
        try:
            yield
        except AtRow as error:
            name = env_spec.eval_traits.factory.name
            place = f"environment: {name}, evaluation step {evaluator.round + 1:,}"
            raise error.about(f"{error} ({place})") from error
        except SystemExit as request:
            refuse_exit(request, env_spec.eval_traits.factory.name)
            raise
