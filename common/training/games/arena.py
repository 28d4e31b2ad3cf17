"""Copies of a game, with a policy in each seat. In a round, whoever is to move in each moves."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from twinrl.backends.tensor import Array
from twinrl.common.envs.games.game import Opening, Turn
from twinrl.common.envs.games.table import Table
from twinrl.common.envs.simulators.workers import call_each
from twinrl.common.training.games.seats import Member, Seats, Seen

#: Who plays all of a game's players: a policy for each group of them.
Entrant: TypeAlias = Sequence[Member]


class Arena:
    def __init__(self, tables: Sequence[Table]) -> None:
        self.tables = tables
        #: For each table, who is in each seat.
        self.seating: list[Sequence[Seats]] = [() for _ in tables]

    def by_seats(self, turns: Iterable[tuple[int, Sequence[Turn]]]) -> dict[Seats, dict[int, Turn]]:
        """Sort the turns of the numbered tables by who has them, and then by row."""
        found: dict[Seats, dict[int, Turn]] = defaultdict(dict)
        for number, own in turns:
            for turn in own:
                seats = self.seating[number][turn.seat]
                found[seats][number * seats.width + seats.places[turn.seat]] = turn
        return found

    def encode(self, numbers: Sequence[int], turns: Iterable[Sequence[Turn]]) -> dict[Seats, Seen]:
        found = self.by_seats(zip(numbers, turns, strict=True))
        return {seats: seats.encode(own) for seats, own in found.items()}

    def choose(
        self, numbers: Sequence[int], decide: Callable[[Seats, Array], object]
    ) -> list[list[Any]]:
        """Return the moves for the numbered tables. `decide` has some rows choose theirs."""
        movers = [self.tables[number].movers for number in numbers]
        moves: dict[tuple[int, int], Any] = {}
        for seats, turns in self.by_seats(zip(numbers, movers, strict=True)).items():
            decide(seats, rows := np.array(list(turns)))
            for (row, turn), move in zip(turns.items(), seats.moves(rows), strict=True):
                moves[row // seats.width, turn.seat] = move
        return [
            [moves[number, turn.seat] for turn in own]
            for number, own in zip(numbers, movers, strict=True)
        ]

    def step(self, numbers: Sequence[int], moves: Sequence[list[Any]]) -> list[list[Turn]]:
        """Only the games move, and not yet their tables."""
        games = [self.tables[number].simulator for number in numbers]
        return call_each(games, "step", [(own,) for own in moves])

    def reset(self, numbers: Sequence[int], seeds: Sequence[int]) -> list[Opening]:
        tables = [self.tables[number] for number in numbers]
        arguments = [(seed, table.openings) for seed, table in zip(seeds, tables, strict=True)]
        return call_each([table.simulator for table in tables], "reset", arguments)

    def show_first_turns(self, numbers: Sequence[int]) -> None:
        """For tables that have begun new episodes, wherever their last ones were."""
        for number in numbers:
            for seats in self.seating[number]:
                seats.forget(number)
        for seats, seen in self.encode(numbers, (self.tables[x].movers for x in numbers)).items():
            seats.move_on(seen)


def seating_of(all_seats: Iterable[Seats]) -> list[Seats]:
    """Who is in each seat, if these play all of them."""
    by_seat = {seat: seats for seats in all_seats for seat in seats.places}
    return [by_seat[seat] for seat in sorted(by_seat)]


def with_side(side: Sequence[int], own: Sequence[Seats], others: Sequence[Seats]) -> list[Seats]:
    """The seating of `others`, but for the seats of one `side`."""
    return [(own if seat in side else others)[seat] for seat in range(len(own))]
