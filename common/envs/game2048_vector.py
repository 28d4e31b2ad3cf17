"""Many games of 2048 as one array, for `gymnasium.make_vec("twinrl/2048-v0", n)`."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from twinrl.backends.tensor import Array
from twinrl.common.envs.game2048 import TILE_VALUES, Game2048, all_moves
from twinrl.errors import UsageError


class Vector2048(VectorEnv[Array, Array, Array]):
    """It has the rules and keywords of `Game2048`. A finished game restarts in its next step."""

    metadata = {"render_modes": [], "autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012
    twinrl_hints = Game2048.twinrl_hints

    def __init__(
        self,
        num_envs: int = 1,
        observation: str = "one_hot",
        reward: str = "score",
        max_episode_steps: int | None = None,
    ) -> None:
        if num_envs < 1:
            raise UsageError(f"2048 needs at least one game, not {num_envs}")
        self._game = game = Game2048(observation, reward)
        self.num_envs, self._most_moves = num_envs, max_episode_steps or np.inf
        self.single_observation_space = game.observation_space
        self.single_action_space = game.action_space
        self.observation_space = batch_space(game.observation_space, num_envs)
        self.action_space = batch_space(game.action_space, num_envs)
        self.symmetries = game.symmetries
        self._rows = np.arange(num_envs)
        self._cells = np.zeros((num_envs, 16), np.uint8)
        self._scores, self._lengths = np.zeros((2, num_envs), np.int64)
        self._ended = np.zeros(num_envs, bool)

    def afterstates(self, observations: Array) -> tuple[Array, Array]:
        return self._game.afterstates(observations)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self._restart(self._rows)
        return self._observe()

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, dict[str, Any]]:
        playing = ~self._ended
        self._cells = self._moves.cells[self._rows, actions]
        self._scores += self._moves.points[self._rows, actions]
        self._lengths += 1
        rewards = self._game.rewards_of(self._moves)[self._rows, actions] * playing
        self._add_tiles(np.flatnonzero(self._legal[self._rows, actions] & playing))
        if not playing.all():
            self._restart(np.flatnonzero(self._ended))
        obs, info = self._observe()
        terminated, truncated = ~self._legal.any(axis=1), self._lengths >= self._most_moves
        self._ended = terminated | truncated
        return obs, rewards.astype(np.float64), terminated, truncated, info

    def state_dict(self) -> dict[str, Any]:
        arrays = {"cells": self._cells, "scores": self._scores, "lengths": self._lengths}
        copies = {name: x.copy() for name, x in (arrays | {"ended": self._ended}).items()}
        return copies | {"generator": self.np_random.bit_generator.state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._cells, self._ended = state["cells"].copy(), state["ended"].copy()
        self._scores, self._lengths = state["scores"].copy(), state["lengths"].copy()
        self.np_random.bit_generator.state = state["generator"]
        self._look_ahead()

    def _restart(self, games: Array) -> None:
        for array in (self._cells, self._scores, self._lengths, self._ended):
            array[games] = 0
        self._add_tiles(games)
        self._add_tiles(games)

    def _add_tiles(self, games: Array) -> None:
        empty_so_far = (self._cells[games] == 0).cumsum(axis=1)
        passed_over = self.np_random.integers(empty_so_far[:, -1])
        places = (empty_so_far > passed_over[:, None]).argmax(axis=1)
        self._cells[games, places] = np.where(self.np_random.random(len(games)) < 0.9, 1, 2)

    def _look_ahead(self) -> None:
        self._moves = all_moves(self._cells)
        self._legal = (self._moves.cells != self._cells[:, None]).any(axis=2)

    def _observe(self) -> tuple[Array, dict[str, Any]]:
        self._look_ahead()
        tiles = TILE_VALUES[self._cells]
        totals = {"largest_tile": tiles.max(axis=1), "tile_sum": tiles.sum(axis=1)}
        info = {
            "action_mask": self._legal.astype(np.int8),
            "board": tiles.reshape(-1, 4, 4),
            "statistics": {"score": self._scores.copy(), **totals},
        }
        return self._game.observations_of(self._cells), info
