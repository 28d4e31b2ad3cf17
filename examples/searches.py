"""Judges runs of tictactoe_v3 and connect_four_v3 by searches.

python examples/searches.py logs/tictactoe logs/connect_four
"""

import functools
import sys
from collections import Counter
from collections.abc import Callable

import numpy as np

import twinrl

#: From `obs` and `player=` to an action, as an agent's `act`.
Actor = Callable[..., int]
#: The cells of the player who is to move, and then those of the other, as bits.
Board = tuple[int, int]

_TRIPLES = [0o007, 0o070, 0o700, 0o111, 0o222, 0o444, 0o421, 0o124]
_COLUMNS, _ROWS = 7, 6
#: Each column has a spare bit on top, so that no line runs from one column into the next.
_HEIGHT = _ROWS + 1


def lost_lines(act: Actor) -> int:
    """In how many lines of tic-tac-toe it loses, in both seats together."""

    @functools.cache
    def losses(board: Board, player: str, is_its_turn: bool) -> int:
        mover, other = board
        if any(other & line == line for line in _TRIPLES):
            return int(is_its_turn)
        free = [cell for cell in range(9) if not (mover | other) >> cell & 1]
        if is_its_turn and free:
            planes = np.array([[x >> cell & 1 for x in board] for cell in range(9)], np.int8)
            obs = {"observation": planes.reshape(3, 3, 2), "action_mask": 1 - planes.sum(axis=1)}
            free = [act(obs, player=player)]
        return sum(losses((other, mover | 1 << cell), player, not is_its_turn) for cell in free)

    return losses((0, 0), "player_1", True) + losses((0, 0), "player_2", False)


def has_four(cells: int) -> bool:
    for step in (1, _HEIGHT - 1, _HEIGHT, _HEIGHT + 1):
        pairs = cells & cells >> step
        if pairs & pairs >> 2 * step:
            return True
    return False


def drops(board: Board) -> dict[int, Board]:
    """The board after a move in each column that has room."""
    (mover, other), after = board, {}
    for column in range(_COLUMNS):
        height = ((mover | other) >> column * _HEIGHT & 0b111111).bit_length()
        if height < _ROWS:
            after[column] = other, mover | 1 << column * _HEIGHT + height
    return after


def negamax(board: Board, plies: int) -> int:
    """For the player who is to move. A sooner win counts for more, and the unknown for 0."""
    if has_four(board[1]):
        return -1 - plies
    if not plies:
        return 0
    return max((-negamax(after, plies - 1) for after in drops(board).values()), default=0)


def searched_move(board: Board, plies: int, rng: np.random.Generator) -> int:
    values = {column: -negamax(after, plies - 1) for column, after in drops(board).items()}
    return int(rng.choice([column for column, x in values.items() if x == max(values.values())]))


def observation_of(board: Board) -> dict[str, np.ndarray]:
    """As connect_four_v3 gives it, with the top row first."""
    places = np.arange(_COLUMNS) * _HEIGHT + np.arange(_ROWS)[::-1, None]
    planes = (np.array(board, np.int64) >> places[:, :, None] & 1).astype(np.int8)
    return {"observation": planes, "action_mask": 1 - planes[0].sum(axis=1, dtype=np.int8)}


def against_search(act: Actor, games: int = 200, plies: int = 4, opening: int = 4) -> Counter[str]:
    """Connect Four, in each seat by turns, after an `opening` of so many random moves."""
    results: Counter[str] = Counter()
    for game in range(games):
        rng, seat, board, moves = np.random.default_rng(game // 2), game % 2, (0, 0), 0
        while not has_four(board[1]) and (options := drops(board)):
            if moves < opening:
                column = int(rng.choice(list(options)))
            elif moves % 2 == seat:
                column = act(observation_of(board), player=f"player_{seat}")
            else:
                column = searched_move(board, plies, rng)
            board, moves = options[column], moves + 1
        ending = "lost" if moves % 2 == seat else "won"
        results[ending if has_four(board[1]) else "drew"] += 1
    return results


if __name__ == "__main__":
    for run in sys.argv[1:]:
        agent = twinrl.load(run)
        if agent.env_spec.num_actions == _COLUMNS:
            print(f"{run}: against a 4-ply search, it {dict(against_search(agent.act))}")
        else:
            print(f"{run}: it loses in {lost_lines(agent.act)} lines of play")
