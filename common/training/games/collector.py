"""The source of steps in a game: every player of every copy is one stream of them."""

import dataclasses
import logging
import statistics
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from twinrl.backends.state import State
from twinrl.backends.tensor import Array
from twinrl.common.builder import Builder
from twinrl.common.core import stored_steps
from twinrl.common.core.steps import Episode, Steps
from twinrl.common.envs.games.game import Turn
from twinrl.common.envs.games.lineup import Lineup
from twinrl.common.envs.games.table import Table
from twinrl.common.envs.opening import open_games
from twinrl.common.envs.simulators.running_episode import episode_numbers
from twinrl.common.training.games.arena import Arena, Entrant, seating_of, with_side
from twinrl.common.training.games.seats import Seats
from twinrl.common.training.source import Source

log = logging.getLogger(__name__)


class GameCollector(Source["TrainingArena"]):
    """The streams of one group are numbered after those of the groups before it."""

    can_lend = True

    def __init__(self, builder: Builder, config: Any, entrant: Entrant) -> None:
        """`config` is the run's, whose `num_envs` counts copies. A builder's counts streams."""
        super().__init__(builder)
        self._config, self._entrant = config, entrant
        #: If it is set before training, the learners take one side of each copy, and it the rest.
        self.rival: Entrant = ()

    def _make_envs(self) -> "TrainingArena":
        game, copies = self._env_spec.game, self._config.num_envs
        assert game
        if game.needs_mixing and not hasattr(self._config, "evaluate_greedy"):
            log.warning(
                f"warning: {self._builder.name} plays one fixed action in each state, which a "
                f"rival can exploit in {self.name}. ppo learns to mix its actions"
            )
        with ExitStack() as stack:
            games = open_games(self._env_spec, self._config, stack)
            arena = TrainingArena(
                [Table(one, self._config.openings) for one in games],
                game,
                [Seats(x, copies, bool(self._builder.recurrence)) for x in self._entrant],
                [Seats(x, copies) for x in self.rival],
                self._draw_seed,
            )
            arena.close = stack.pop_all().close
        return arena

    def take(self, limit: int) -> Steps:
        arena = self.open()
        try:
            while not arena.waiting:
                arena.play_round()
        except BaseException:
            self._parked = arena.state()
            raise
        steps = arena.waiting.pop(0)
        if len(steps) <= limit:
            return steps
        arena.waiting.insert(0, steps[limit:])
        return steps[:limit]

    def describe(self) -> list[str]:
        game, config = self._env_spec.game, self._config
        assert game
        groups = "; ".join(
            ", ".join(x.env_spec.group.names) for x in self._entrant if x.env_spec.group
        )
        lines = [f"a policy is learnt for each of these groups of players: {groups}"]
        if game.is_competitive:
            kind = "calls for mixed play" if game.needs_mixing else "has no chance and no secrets"
            lines.append(f"random play shows that the players compete, and that the game {kind}")
        if getattr(config, "central_critic", False):
            seen = "all the observations" if game.state is None else "env.state()"
            lines.append(f"the critic also sees {seen}")
        return lines


class TrainingArena(Arena):
    """All that can fail in a round comes first, so that tables record whole rounds or nothing."""

    def __init__(
        self,
        tables: Sequence[Table],
        game: Lineup,
        learners: Sequence[Seats],
        rivals: Sequence[Seats],
        draw_seed: Callable[[], int],
    ) -> None:
        super().__init__(tables)
        self._game, self._learners, self._rivals = game, learners, rivals
        self._draw_seed, self._numbers = draw_seed, range(len(tables))
        own, others = seating_of(learners), seating_of(rivals)
        self.seating = [
            with_side(game.sides[number % len(game.sides)], own, others) if rivals else own
            for number in self._numbers
        ]
        #: Whoever made the games sets it.
        self.close: Callable[[], None] = lambda: None
        #: Steps that are complete, but have yet to be taken.
        self.waiting: list[Steps] = []
        #: That of each table's next episode. It is drawn ahead, so a failed reset uses none up.
        self._seeds: list[int] = []
        self._has_chosen = False
        #: The games are where their tables say.
        self._in_step = True

    def start(self) -> None:
        starts = self.reset(self._numbers, [self._draw_seed() for _ in self._numbers])
        for table, start in zip(self.tables, starts, strict=True):
            table.begin(start)
        self.show_first_turns(self._numbers)
        self._seeds = [self._draw_seed() for _ in self._numbers]
        self._has_chosen, self._in_step = False, True

    def look(self) -> tuple[Array]:
        return (self._learners[0].obs.copy(),)

    def play_round(self) -> None:
        moves = self.choose(self._numbers, self._decide)
        self._has_chosen, self._in_step = True, False
        turns = self.step(self._numbers, moves)
        seen = self.encode(self._numbers, turns)
        ended = [number for number, own in enumerate(turns) if all(x.last for x in own)]
        starts = self.reset(ended, [self._seeds[number] for number in ended])
        first_seen = self.encode(ended, (start.turns for start in starts))

        for table, own_moves, own_turns in zip(self.tables, moves, turns, strict=True):
            table.record(own_moves, own_turns)
        episodes, first_stream = self._episodes(ended, turns), 0
        for seats in self._learners:
            if seats in seen and (steps := seats.steps_to(seen[seats], episodes[seats])):
                self.waiting.append(dataclasses.replace(steps, env=steps.env + first_stream))
            first_stream += len(seats.obs)
        for seats, own in (*seen.items(), *first_seen.items()):
            seats.move_on(own)
        for number, start in zip(ended, starts, strict=True):
            self.tables[number].begin(start)
            self._seeds[number] = self._draw_seed()
        self._has_chosen, self._in_step = False, True

    def _decide(self, seats: Seats, rows: Array) -> None:
        if self._has_chosen:
            return
        if seats in self._learners:
            seats.explore(rows)
        else:
            seats.play(rows, [np.random.default_rng(self._draw_seed())] * len(rows))

    def _episodes(
        self, ended: Sequence[int], turns: Sequence[Sequence[Turn]]
    ) -> dict[Seats, dict[int, Episode]]:
        """Each is reported once, with the last step of one of its players."""
        episodes: dict[Seats, dict[int, Episode]] = {seats: {} for seats in self._learners}
        for number in ended:
            for turn in turns[number]:
                seats = self.seating[number][turn.seat]
                row = number * seats.width + seats.places[turn.seat]
                if seats in episodes and seats.is_playing[row]:
                    episodes[seats][row] = self._episode(self.tables[number], turn.info)
                    break
        return episodes

    def _episode(self, table: Table, info: Mapping[str, Any]) -> Episode:
        numbers = episode_numbers(info, statistics.fmean(table.scores), table.length)
        if self._game.is_competitive:
            # One player's gain is another's loss, so their mean says nothing.
            del numbers["return"]
        for player, score in zip(self._game.players, table.scores, strict=True):
            numbers[f"return_{player.name}"] = score
        return Episode(numbers, {})

    def state(self) -> State:
        return {
            "players": [table.state(ask_simulator=self._in_step) for table in self.tables],
            "seats": [seats.state() for seats in (*self._learners, *self._rivals)],
            "waiting": [stored_steps.saved(steps) for steps in self.waiting],
            "seeds": list(self._seeds),
            "has_chosen": self._has_chosen,
        }

    def restore(self, state: State) -> str | None:
        pairs = zip(self.tables, state["players"], strict=True)
        arrived, doubts = zip(*[table.restore(saved) for table, saved in pairs], strict=True)
        for seats, saved in zip((*self._learners, *self._rivals), state["seats"], strict=True):
            seats.load_state(saved)
        self.show_first_turns([number for number in self._numbers if not arrived[number]])
        self.waiting = [stored_steps.loaded(saved) for saved in state["waiting"]]
        self._seeds, self._in_step = list(state["seeds"]), True
        self._has_chosen = state["has_chosen"] and all(arrived)
        return next(filter(None, doubts), None)

    def set_attributes(self, values: Mapping[str, Any]) -> None:
        for table in self.tables:
            table.set_attributes(dict(values))

    def moments(self) -> State:
        """Gymnasium's normalising wrappers do not take games."""
        return {}

    def load_moments(self, moments: State) -> None:
        pass
