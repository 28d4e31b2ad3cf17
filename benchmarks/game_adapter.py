"""What it costs to turn a game's turns into steps, as a share of the game's own time.

Both sides play the same episodes in the same copies. The game alone is run by PettingZoo's usual
loop. Choosing the moves is timed on neither side.
"""

import pkgutil
import statistics
import time
from collections.abc import Sequence
from typing import Any

from pettingzoo import AECEnv

from twinrl.algorithms.ppo import PPO

GAMES = (
    "pettingzoo.classic.tictactoe_v3:env",
    "pettingzoo.classic.connect_four_v3:env",
    "mpe2.simple_spread_v3:parallel_env",
)
ROUNDS, REPEATS = 100, 7


class Bare:
    def __init__(self, name: str, seed: int) -> None:
        self._env = pkgutil.resolve_name(name)()
        self.reset(seed)

    def reset(self, seed: int) -> None:
        self._env.reset(seed=seed)
        if isinstance(self._env, AECEnv):
            self._turns = iter(self._env.agent_iter())
            self._until_a_move()

    def _until_a_move(self) -> bool:
        for _ in self._turns:
            _, _, terminated, truncated, _ = self._env.last()
            if not (terminated or truncated):
                return True
            self._env.step(None)
        return False

    def step(self, moves: Sequence[Any]) -> bool:
        """Return whether the episode goes on."""
        if isinstance(self._env, AECEnv):
            self._env.step(moves[0])
            return self._until_a_move()
        self._env.step(dict(zip(self._env.agents, moves, strict=True)))
        return bool(self._env.agents)


def measure(name: str) -> tuple[float, float]:
    """Microseconds for a move: in the game alone, and what twinrl adds."""
    arena = PPO(name, openings=0).source.open()
    bare = [Bare(name, table.start.seed) for table in arena.tables]
    decide, choosing = arena._decide, [0.0]

    def timed_decide(*arguments: Any) -> None:
        start = time.process_time()
        decide(*arguments)
        choosing[0] += time.process_time() - start

    arena._decide, results = timed_decide, []
    for _ in range(REPEATS):
        whole = alone = choosing[0] = count = 0
        for _ in range(ROUNDS):
            records, start = [table.taken for table in arena.tables], time.process_time()
            arena.play_round()
            middle = time.process_time()
            for game, taken, table in zip(bare, records, arena.tables, strict=True):
                if not game.step(taken[-1]):
                    game.reset(table.start.seed)
            whole, alone = whole + middle - start, alone + time.process_time() - middle
            count += sum(len(taken[-1]) for taken in records)
            arena.waiting.clear()
        results.append((alone / count, (whole - choosing[0] - alone) / count))
    own, added = (1e6 * statistics.median(column) for column in zip(*results, strict=True))
    return own, added


if __name__ == "__main__":
    for name in GAMES:
        own, added = measure(name)
        print(f"{name}: {own:.0f} µs a move, and {added:.0f} more ({added / own:.0%})")
