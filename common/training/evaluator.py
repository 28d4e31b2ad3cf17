"""Plays whole episodes without learning, in lanes or in a vector environment."""

import statistics
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from twinrl.backends.tensor import Array
from twinrl.common.core import seeding
from twinrl.common.core.config import Config
from twinrl.common.core.values import require_finite
from twinrl.common.envs.simulators.running_episode import RunningEpisode, look
from twinrl.common.envs.vectors.vector import VectorEnvs
from twinrl.common.policies.policy import Mode, Policy


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` returns.

    Attributes:
        episodes: For each, a dict of its "return" (its raw score), its "length", and the
            environment's statistics.
        capped: How many were stopped at `evaluate_max_steps`. They count with their score so far.
    """

    episodes: list[dict[str, float]]
    capped: int

    @property
    def returns(self) -> list[float]:
        """Each episode's return."""
        return [episode["return"] for episode in self.episodes]

    @property
    def mean_return(self) -> float:
        """The mean of the returns."""
        return statistics.fmean(self.returns)

    @property
    def means(self) -> dict[str, float]:
        """The mean of each key of the episodes."""
        names = dict.fromkeys(name for episode in self.episodes for name in episode)
        return {n: statistics.fmean(e[n] for e in self.episodes if n in e) for n in names}


class _Game(NamedTuple):
    number: int
    running: RunningEpisode
    rng: np.random.Generator
    #: That of the policy. It is written in place.
    state: Array


class Evaluator:
    """Plays one evaluation."""

    def __init__(self, policy: Policy, config: Config) -> None:
        #: They are called after every round of steps.
        self.watchers: list[Callable[[], None]] = []
        self._policy = policy
        self._seed, self.episodes = config.seed, config.evaluate_episodes
        self.cap = config.evaluate_max_steps
        self._starts = seeding.generator(config.seed, "evaluation starts")
        #: The rounds of steps that have been played.
        self.round = 0
        self._results: dict[int, dict[str, float]] = {}
        self._capped = 0

    def so_far(self) -> Evaluation:
        """The episodes that have ended."""
        return Evaluation([self._results[number] for number in sorted(self._results)], self._capped)

    @property
    def share_done(self) -> float:
        return len(self._results) / self.episodes

    @property
    def status(self) -> str:
        ended = f"{len(self._results)} of {self.episodes} episodes have ended"
        return f"{ended} after {self.round:,} steps (each has at most {self.cap:,})"

    def end_round(self) -> None:
        self.round += 1
        for watcher in self.watchers:
            watcher()

    def note(self, episode: int, numbers: dict[str, float], is_capped: bool) -> None:
        self._results[episode] = numbers
        self._capped += is_capped

    def draw_seed(self) -> int:
        return seeding.draw_seed(self._starts)

    def rng_of(self, episode: int) -> np.random.Generator:
        return seeding.generator(self._seed, f"evaluation actions {episode}")

    def _new_state(self) -> Array:
        state: Array = self._policy.initial_state(1)[0]
        return state

    def _act(
        self, obs: Array, mask: Array, rngs: Sequence[np.random.Generator], states: Sequence[Array]
    ) -> Array:
        """Choose an action for each row, and move its state on."""
        actions, after, _ = self._policy.act(obs, mask, np.array(states), Mode("evaluate", rngs))
        if after.size:
            for state, new in zip(states, after, strict=True):
                state[:] = new
        return np.asarray(actions)

    def side_by_side(self, running_episodes: Sequence[RunningEpisode]) -> Evaluation:
        """Each episode has its own seed and generator, so the number of lanes decides nothing."""
        waiting = deque(range(self.episodes))
        idle = list(running_episodes)
        playing: list[_Game] = []
        while waiting or playing:
            while waiting and idle:
                number, running = waiting.popleft(), idle.pop()
                running.reset(self.draw_seed())
                playing.append(_Game(number, running, self.rng_of(number), self._new_state()))
            ended = self._step(playing)
            self.end_round()
            for game, last in zip(playing, ended, strict=True):
                if last or len(game.running.taken) >= self.cap:
                    self.note(game.number, game.running.episode().numbers, is_capped=not last)
                    idle.append(game.running)
            playing = [game for game in playing if game.number not in self._results]
        return self.so_far()

    def _step(self, games: Sequence[_Game]) -> Sequence[bool]:
        """Take a step in each, and return which have ended."""
        running_episodes = [game.running for game in games]
        actions = self._act(
            *look(running_episodes), [x.rng for x in games], [x.state for x in games]
        )
        rows = zip(
            running_episodes, actions, running_episodes[0].actions.decode(actions), strict=True
        )
        rewards, ended = zip(
            *[running.step(a, decoded) for running, a, decoded in rows], strict=True
        )
        require_finite(np.array(rewards), "a reward is")
        return ended

    def in_vector(self, envs: VectorEnvs) -> Evaluation:
        """Only the first episode after a reset counts, or short ones would crowd out long ones."""
        for first in range(0, self.episodes, envs.count):
            wanted = range(first, min(first + envs.count, self.episodes))
            self._play_first_episodes(envs, wanted)
            for number in set(wanted) - self._results.keys():
                self.note(number, envs.numbers_so_far(number - first), is_capped=True)
        return self.so_far()

    def _play_first_episodes(self, envs: VectorEnvs, wanted: range) -> None:
        """Environment 0 plays the first of the `wanted` episodes, and so on."""
        rngs = [self.rng_of(wanted.start + env) for env in range(envs.count)]
        states = [self._new_state() for _ in rngs]
        envs.start()
        for _ in range(self.cap):
            envs.send(self._act(*envs.look(), rngs, states))
            steps = envs.receive(envs.count)
            self.end_round()
            for env, episode in zip(steps.env.tolist(), steps.episodes, strict=True):
                if episode and wanted.start + env in wanted:
                    self._results.setdefault(wanted.start + env, episode.numbers)
            if len(self._results) == wanted.stop:
                break
