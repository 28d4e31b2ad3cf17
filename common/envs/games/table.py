"""One copy of a game, and the episode that it is in."""

from collections.abc import Sequence
from typing import Any

from twinrl.backends.state import State
from twinrl.common.core.digests import digest
from twinrl.common.core.plain import from_plain, storable
from twinrl.common.envs.games.game import Game, Opening, Turn
from twinrl.common.envs.simulators.episode_record import EpisodeRecord


class Table(EpisodeRecord):
    simulator: Game
    start: Opening

    def __init__(self, game: Game, openings: int = 0) -> None:
        super().__init__(game)
        #: The most random moves that an episode begins with.
        self.openings = openings
        #: The turns of the players that are to move. There are none once the episode is over.
        self.movers: list[Turn] = []
        #: Each seat's return so far.
        self.scores: list[float] = []

    @property
    def length(self) -> int:
        """The moves of all the players."""
        return sum(map(len, self.taken))

    def reset(self, seed: int) -> None:
        self.begin(self.simulator.reset(seed, self.openings))

    def begin(self, start: Opening) -> None:
        self._settle_changes()
        self.start, self.movers, self.scores = start, start.turns, list(start.scores)
        self.taken = []

    def record(self, moves: Sequence[Any], turns: Sequence[Turn]) -> None:
        self.taken.append(moves)
        self.movers = [turn for turn in turns if not turn.last]
        for turn in turns:
            self.scores[turn.seat] += turn.reward

    def _position(self) -> State:
        return {
            "seed": self.start.seed,
            "actions": storable(self.taken, "an action"),
            "shown": digest([(turn.seat, turn.obs, turn.mask) for turn in self.movers]),
            "scores": list(self.scores),
        }

    def _replay(self, actions: Any) -> bool:
        for moves in from_plain(actions):
            if len(moves) != len(self.movers):
                return False
            try:
                self.record(moves, self.simulator.step(moves))
            except Exception:
                # Games refuse a move that is illegal now with errors of every kind.
                return False
        return True

    def _is_at(self, state: State) -> bool:
        now = self._position()
        return all(now[name] == state[name] for name in ("shown", "scores"))
