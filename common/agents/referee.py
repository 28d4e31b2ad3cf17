"""Plays an agent's evaluations: alone or against an opponent, and unseen or on show."""

import functools
import logging
from pathlib import Path
from typing import Any

from twinrl.common.agents.games import Opponent, find_opponent
from twinrl.common.agents.weights import Weights
from twinrl.common.training.evaluation import evaluate, play, watched
from twinrl.common.training.evaluator import Evaluation, Evaluator
from twinrl.common.training.games.arena import Entrant
from twinrl.common.training.games.evaluation import Match, as_game, games_to_evaluate_in
from twinrl.common.training.source import Source

log = logging.getLogger(__name__)


class Referee:
    def __init__(
        self, config: Any, source: Source[Any], weights: Weights, entrant: Entrant
    ) -> None:
        """`entrant` holds the agent's policies, as they take the seats of a game."""
        self._config, self._source, self._weights, self._entrant = config, source, weights, entrant
        self._env_spec, self._backend = weights.env_spec, weights.builder.backend

    @functools.cached_property
    def opponent(self) -> Opponent:
        """That of --opponent. Its weights are read once."""
        return find_opponent(self._config.opponent, self._env_spec, self._config.backend)

    def play(self, evaluator: Evaluator, opponent: Opponent | None = None) -> Evaluation:
        if self._env_spec.game:
            match = self.play_match(evaluator, self._entrant, (opponent or self.opponent).entrant)
            return match.as_score(evaluator.so_far())
        loaded_from = self._weights.loaded_from
        has_moments = self._env_spec.moments or self._source.is_open
        if loaded_from and not has_moments and self._env_spec.eval_traits.normalizes:
            log.warning(
                f"warning: {loaded_from} lacks the statistics of NormalizeObservation, so "
                "evaluation gathers new ones and may score less than training did"
            )
        with self._source.in_use(), self._backend.own_threads(), self._backend.sharing_cores():
            return evaluate(self._env_spec, self._source, evaluator, self._config)

    def play_match(
        self, evaluator: Evaluator, entrant: Entrant, opponent: Entrant, openings: int = 0
    ) -> Match:
        """In the agent's game, whoever plays. The `evaluator` gets the results."""
        with (
            self._source.in_use(),
            self._backend.own_threads(),
            self._backend.sharing_cores(),
            games_to_evaluate_in(self._env_spec, self._source, evaluator.episodes) as opened,
        ):
            match = Match(opened, entrant, opponent, openings)
            match.play(evaluator)
        return match

    def watch(
        self, evaluator: Evaluator, video: Path | None, opponent: Opponent | None = None
    ) -> Evaluation:
        """Evaluate into a video, or else in a window."""
        with (
            self._backend.own_threads(),
            watched(self._env_spec, self._source, evaluator, video) as env,
        ):
            if not self._env_spec.game:
                return play(self._env_spec, [env], evaluator)
            rival = (opponent or self.opponent).entrant
            match = Match([as_game(self._env_spec, env)], self._entrant, rival)
            return match.as_score(match.play(evaluator))
