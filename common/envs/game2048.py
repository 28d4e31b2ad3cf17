"""The game 2048, registered as `twinrl/2048-v0`."""

import functools
import itertools
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias

import cv2
import gymnasium as gym
import numpy as np

from twinrl.backends.tensor import Array
from twinrl.common.envs.traits import Hints
from twinrl.errors import UsageError

#: Tiles as their base-2 logarithms, with 0 for an empty cell.
Cells: TypeAlias = tuple[int, ...]

UP, RIGHT, DOWN, LEFT = range(4)
#: An empty cell, and the tiles from 2 to 131,072, the largest that a 4x4 board can reach.
KINDS = 18
MILESTONES = {"largest_tile": "largest tile"}

_GRID = np.arange(16).reshape(4, 4)
# For each action, the cells as four lines that start at the wall towards which tiles slide.
_LINES = [_GRID.T, _GRID[:, ::-1], _GRID[::-1].T, _GRID]
_TO_LINES = [itemgetter(*lines.flat) for lines in _LINES]
_FROM_LINES = [itemgetter(*np.argsort(lines, axis=None)) for lines in _LINES]
_ONE_HOT = np.eye(KINDS, dtype=np.uint8)
TILE_VALUES = np.array([0] + [2**power for power in range(1, KINDS)])


@functools.cache
def slide_line(line: Cells) -> tuple[Cells, Cells]:
    """Slide towards the front. Return the new line, and the tiles that merging made."""
    waiting = [tile for tile in line if tile]
    result, merged = [], []
    while waiting:
        tile = waiting.pop(0)
        if waiting and waiting[0] == tile:
            tile = waiting.pop(0) + 1
            merged.append(tile)
        result.append(tile)
    return (*result, *[0] * (len(line) - len(result))), tuple(merged)


def slide(cells: Cells, action: int) -> tuple[Cells, Cells]:
    """Return the board after a move but before its new tile, and the tiles that merging made."""
    lines = _TO_LINES[action](cells)
    result: Cells = ()
    merged: Cells = ()
    for start in (0, 4, 8, 12):
        line, made = slide_line(lines[start : start + 4])
        result += line
        merged += made
    return _FROM_LINES[action](result), merged


class Moves(NamedTuple):
    """What each of the four moves does to each of some boards, before its new tile."""

    #: (boards, 4, 16)
    cells: Array
    #: The sum of the merged tiles, and that of their logarithms: (boards, 4).
    points: Array
    powers: Array


def all_moves(cells: Array) -> Moves:
    """`slide` for (boards, 16) cells and every action at once."""
    table, order = _line_table(), np.reshape(_LINES, (4, 16))
    numbers = cells[:, order].reshape(-1, 4, 4, 4) @ KINDS ** np.arange(3, -1, -1)
    lines = table.cells.take(numbers, axis=0).reshape(-1, 64)
    back = order.argsort(axis=1) + 16 * np.arange(4)[:, None]
    gains = (column.take(numbers).sum(axis=2) for column in (table.points, table.powers))
    return Moves(lines[:, back], *gains)


@functools.cache
def _line_table() -> Moves:
    """Every line after its slide, at the number that has the line's cells as its digits."""
    lines = itertools.product(range(KINDS), repeat=4)
    slid, merged = zip(*map(slide_line.__wrapped__, lines), strict=True)
    points = [sum(2**tile for tile in tiles) for tiles in merged]
    # No game can merge two of the largest tile.
    cells = np.minimum(slid, KINDS - 1).astype(np.uint8)
    return Moves(cells, np.array(points), np.array([sum(tiles) for tiles in merged]))


class Game2048(gym.Env[Array, int]):
    """Actions 0 to 3 slide up, right, down and left. An illegal move changes nothing.

    `observation` is "one_hot" for (4, 4, 18) bytes, or "log2" for (4, 4) logarithms. `reward` is
    "score" for the sum of the merged tiles, or "log2" for the sum of their logarithms.
    """

    metadata = {"render_modes": ["ansi", "rgb_array"], "render_fps": 8}  # noqa: RUF012
    twinrl_hints = Hints(preset="2048", snapshot=("board",))

    def __init__(
        self, observation: str = "one_hot", reward: str = "score", render_mode: str | None = None
    ) -> None:
        if observation not in ("one_hot", "log2") or reward not in ("score", "log2"):
            raise UsageError(
                '2048 takes observation "one_hot" or "log2", and reward "score" or "log2", '
                f"not {observation!r} and {reward!r}"
            )
        self._one_hot, self._log_reward = observation == "one_hot", reward == "log2"
        self.render_mode = render_mode
        self.action_space = gym.spaces.Discrete(4)  # type: ignore[assignment]
        if self._one_hot:
            self.observation_space = gym.spaces.Box(0, 1, (4, 4, KINDS), np.uint8)
        else:
            self.observation_space = gym.spaces.Box(0, KINDS - 1, (4, 4), np.float32)
        self.score = 0
        self.cells: Cells = (0,) * 16

    @property
    def symmetries(self) -> list[tuple[Array, Array]]:
        """The board's eight turns and mirror images, as `--symmetries` uses them."""
        positions = np.arange(16 * (KINDS if self._one_hot else 1)).reshape(16, -1)
        walls = [set(lines[:, 0]) for lines in _LINES]
        grids = [np.rot90(grid, turns).ravel() for grid in (_GRID, _GRID.T) for turns in range(4)]
        return [
            (positions[grid].ravel(), np.array([walls.index({*grid[[*wall]]}) for wall in walls]))
            for grid in grids
        ]

    def afterstates(self, observations: Array) -> tuple[Array, Array]:
        """For a batch, the board that each move leaves before its new tile, and what it pays."""
        cells = observations.argmax(axis=-1) if self._one_hot else observations.astype(np.intp)
        moves = all_moves(cells.reshape(-1, 16))
        return self.observations_of(moves.cells), self.rewards_of(moves)

    def observations_of(self, cells: Array) -> Array:
        grids = cells.reshape(*cells.shape[:-1], 4, 4)
        return _ONE_HOT.take(grids, axis=0) if self._one_hot else grids.astype(np.float32)

    def rewards_of(self, moves: Moves) -> Array:
        return moves.powers if self._log_reward else moves.points

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self.score = 0
        self.cells = self._with_new_tile(self._with_new_tile((0,) * 16))
        return self._observe()

    def step(self, action: int) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        cells, merged = slide(self.cells, action)
        if cells != self.cells:
            self.cells = self._with_new_tile(cells)
        points = sum(2**tile for tile in merged)
        self.score += points
        obs, info = self._observe()
        reward = float(sum(merged) if self._log_reward else points)
        return obs, reward, not info["action_mask"].any(), False, info

    def render(self) -> Any:
        board = TILE_VALUES[list(self.cells)].reshape(4, 4)
        if self.render_mode == "ansi":
            rows = ("".join(f"{tile or '.':>7}" for tile in row) for row in board)
            return "\n".join([f"score {self.score}", *rows])
        return _draw(board) if self.render_mode == "rgb_array" else None

    def _with_new_tile(self, cells: Cells) -> Cells:
        empty = [i for i, tile in enumerate(cells) if not tile]
        place = empty[int(self.np_random.random() * len(empty))]
        return (*cells[:place], 1 if self.np_random.random() < 0.9 else 2, *cells[place + 1 :])

    def _observe(self) -> tuple[Array, dict[str, Any]]:
        cells = self.cells
        grid = np.array(cells).reshape(4, 4)
        board = TILE_VALUES[grid]
        totals = {"largest_tile": 2 ** max(cells), "tile_sum": int(board.sum())}
        info = {
            "action_mask": np.array([slide(cells, a)[0] != cells for a in range(4)], np.int8),
            "board": board,
            "statistics": {"score": self.score, **totals},
        }
        return self.observations_of(grid.ravel()), info


def _draw(board: Array, cell: int = 96, gap: int = 8) -> Array:
    picture = np.full((4 * cell + gap, 4 * cell + gap, 3), (70, 78, 94), np.uint8)
    for (row, column), tile in np.ndenumerate(board):
        square = picture[
            row * cell + gap : (row + 1) * cell, column * cell + gap : (column + 1) * cell
        ]
        heat = min(np.log2(max(tile, 1)) / 11, 1)
        square[:] = (
            (250 - 20 * heat, 240 - 130 * heat, 220 - 200 * heat) if tile else (96, 105, 122)
        )
        if tile:
            font, scale = cv2.FONT_HERSHEY_DUPLEX, min(1.2, 3.6 / len(str(tile)))
            (width, height), _ = cv2.getTextSize(str(tile), font, scale, 2)
            corner = ((len(square) - width) // 2, (len(square) + height) // 2)
            cv2.putText(square, str(tile), corner, font, scale, (40, 34, 30), 2, cv2.LINE_AA)
    return picture
