"""Plays an entrant against an opponent, on every side of a game in turn."""

import statistics
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np

from twinrl.backends.tensor import Array
from twinrl.common.core.actions import Actions, random_actions
from twinrl.common.envs.games.apis import game_type
from twinrl.common.envs.games.game import Game
from twinrl.common.envs.games.settings import RANDOM
from twinrl.common.envs.games.table import Table
from twinrl.common.envs.opening import open_for_evaluation
from twinrl.common.envs.simulators.outputs import blaming
from twinrl.common.envs.simulators.running_episode import episode_numbers
from twinrl.common.envs.spec import EnvironmentSpec
from twinrl.common.policies.policy import Decision, Mode, Policy
from twinrl.common.training.evaluator import Evaluation, Evaluator
from twinrl.common.training.games.arena import Arena, Entrant, seating_of, with_side
from twinrl.common.training.games.seats import Member, Seats
from twinrl.common.training.source import Source
from twinrl.errors import UsageError

#: At most this many episodes are played side by side.
_MOST_TABLES = 32


class RandomPolicy(Policy):
    def __init__(self, actions: Actions) -> None:
        self._actions = actions

    def act(self, obs: Array, mask: Array, state: Array, mode: Mode) -> Decision:
        rows = [random_actions(self._actions, mask[[i]], rng) for i, rng in enumerate(mode.rngs)]
        return Decision(np.concatenate(rows), state)


def random_entrant(env_spec: EnvironmentSpec) -> Entrant:
    assert env_spec.game
    specs = [env_spec.for_group(group) for group in env_spec.game.groups(share=False)]
    return [Member(spec, RandomPolicy(spec.actions)) for spec in specs]


def as_game(env_spec: EnvironmentSpec, env: Any) -> Game:
    assert env_spec.game
    return game_type(env)(env, env_spec.game.players)


@contextmanager
def games_to_evaluate_in(
    env_spec: EnvironmentSpec, source: Source[Any], episodes: int
) -> Iterator[list[Game]]:
    """New ones or, where there can be none, those of training, which are put back afterwards."""
    with ExitStack() as stack:
        if envs := open_for_evaluation(
            env_spec, min(episodes, _MOST_TABLES), source.is_open, stack
        ):
            yield [as_game(env_spec, env) for env in envs]
        else:
            yield [table.simulator for table in stack.enter_context(source.lending()).tables]


class _Fixture(NamedTuple):
    number: int
    seed: int
    #: The entrant's seats.
    side: Sequence[int]
    rng: np.random.Generator


class Match(Arena):
    """Each episode has its own seed and generator, so the number of tables decides nothing.

    Every seed is played once on each side, so that luck in the deal cancels out.
    """

    def __init__(
        self,
        games: Sequence[Game],
        entrant: Entrant,
        opponent: Entrant,
        openings: int = 0,
        sides: Sequence[Sequence[int]] = (),
    ) -> None:
        """The entrant takes the game's `sides` by default, and without an `opponent` all seats."""
        super().__init__([Table(game, openings) for game in games])
        env_spec = entrant[0].env_spec
        assert env_spec.game
        self._name, self._game = env_spec.id, env_spec.game
        self._own, self._others = (
            seating_of(Seats(member, len(games)) for member in x) for x in (entrant, opponent)
        )
        self.sides = (sides or self._game.sides) if opponent else [range(len(self._own))]
        self._playing: dict[int, _Fixture] = {}
        #: In each episode, by how much the entrant's mean return beat that of the other seats.
        self.leads: list[float] = []
        #: The courses that episodes have taken on each side, until there are more than sides.
        self._courses: set[str] = set()

    @property
    def only_repeats(self) -> bool:
        """Whether the same moves led to the same returns in all the episodes of each side."""
        return len(self._courses) <= len(self.sides)

    def play(self, evaluator: Evaluator) -> Evaluation:
        """The evaluator's `episodes` are rounded up, so that each side gets as many."""
        seeds = [evaluator.draw_seed() for _ in range(0, evaluator.episodes, len(self.sides))]
        evaluator.episodes = len(seeds) * len(self.sides)
        waiting = deque(enumerate((seed, side) for seed in seeds for side in self.sides))
        with blaming(self._name, "in an evaluation"):
            while waiting or self._playing:
                idle = [x for x in range(len(self.tables)) if x not in self._playing][
                    : len(waiting)
                ]
                for table in idle:
                    number, (seed, side) = waiting.popleft()
                    self._begin(table, _Fixture(number, seed, side, evaluator.rng_of(number)))
                self.show_first_turns(idle)
                self._play_round(evaluator)
        return evaluator.so_far()

    def as_score(self, result: Evaluation) -> Evaluation:
        """Random play may not have shown that the players compete."""
        names = [f"return_{name}" for name in self._game.names]
        someone_won = any(episode.get(name) for episode in result.episodes for name in names)
        if not self._others and someone_won and all(abs(score) < 1e-9 for score in result.returns):
            raise UsageError(
                f"the players' returns in {self._name} add up to 0, so their mean is no score. "
                f"Give --opponent {RANDOM}, or a run"
            )
        return result

    def _begin(self, table: int, fixture: _Fixture) -> None:
        self.seating[table] = with_side(fixture.side, self._own, self._others)
        self.tables[table].reset(fixture.seed)
        self._playing[table] = fixture

    def _play_round(self, evaluator: Evaluator) -> None:
        def decide(seats: Seats, rows: Array) -> None:
            seats.play(rows, [self._playing[row // seats.width].rng for row in rows.tolist()])

        numbers = list(self._playing)
        moves = self.choose(numbers, decide)
        turns = self.step(numbers, moves)
        for seats, seen in self.encode(numbers, turns).items():
            seats.move_on(seen)
        evaluator.end_round()
        for number, own_moves, own_turns in zip(numbers, moves, turns, strict=True):
            table = self.tables[number]
            table.record(own_moves, own_turns)
            if not table.movers or len(table.taken) >= evaluator.cap:
                fixture, info = self._playing.pop(number), own_turns[-1].info
                result = self._result(table, fixture.side, info)
                if self.only_repeats:
                    self._courses.add(repr((fixture.side, table.taken, table.scores)))
                evaluator.note(fixture.number, result, is_capped=bool(table.movers))

    def _result(self, table: Table, side: Sequence[int], info: Any) -> dict[str, float]:
        """Its "return" is the mean over the entrant's seats."""
        own, names = statistics.fmean(table.scores[seat] for seat in side), self._game.names
        result = episode_numbers(info, own, table.length)
        others = [score for seat, score in enumerate(table.scores) if seat not in side]
        if self._game.is_competitive and others:
            self.leads.append(lead := own - statistics.fmean(others))
            result |= {"win": float(lead > 0), "draw": float(lead == 0), "loss": float(lead < 0)}
        return result | {f"return_{names[seat]}": table.scores[seat] for seat in side}
