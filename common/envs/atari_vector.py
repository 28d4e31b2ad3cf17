"""`Envs` over ale-py's vector environment, with the rules of `Atari`."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from ale_py import Action
from ale_py.vector_env import AtariVectorEnv

from twinrl.backends.state import State
from twinrl.backends.tensor import Array
from twinrl.common.core.steps import Episode, Steps
from twinrl.common.envs.atari import MAX_FRAMES, SIZES, with_fire
from twinrl.errors import UsageError


class AtariVectorEnvs:
    """Steps all the games at once and hands the rows out. It cannot save them."""

    take_turns = True

    def __init__(
        self,
        options: Mapping[str, Any],
        preprocess: str,
        count: int,
        threads: int,
        draw_seed: Callable[[], int],
    ) -> None:
        height, width = SIZES[preprocess]
        self._games = AtariVectorEnv(
            options["game"],
            count,
            num_threads=threads,
            max_num_frames_per_episode=options.get("max_num_frames_per_episode", MAX_FRAMES),
            repeat_action_probability=options["repeat_action_probability"],
            full_action_space=options.get("full_action_space", False),
            autoreset_mode="SameStep",
            img_height=height,
            img_width=width,
            reward_clipping=False,
            use_fire_reset=False,
        )
        actions = list(self._games.ale.get_action_set())
        self._firing = np.array([actions.index(_firing(move, actions)) for move in actions])
        self._mask = np.ones((count, len(actions)), bool)
        self.close: Callable[[], None] = self._games.close
        self._count = count
        self._draw_seed = draw_seed
        self.pending: Array = np.zeros(0)

    def start(self) -> None:
        self._reset([self._draw_seed() for _ in range(self._count)])

    def _reset(self, seeds: list[int]) -> None:
        self._seeds = seeds
        self._obs, info = self._games.reset(seed=np.array(seeds))
        self._lives = info["lives"]
        self._new_life = np.ones(self._count, bool)
        self._scores, self._lengths = np.zeros(self._count), np.zeros(self._count, int)

    def look(self) -> tuple[Array, Array]:
        return self._obs.copy(), self._mask.copy()

    def send(self, actions: Array) -> None:
        # After a resume in the middle of a round, the games before `turn` begin with a no-op.
        turn = self._count - len(actions)
        self._round = self._step_all(np.concatenate([np.zeros(turn, np.int64), actions]))
        self._scores[:turn], self._lengths[:turn] = 0, 0
        self.pending = actions

    def receive(self, limit: int) -> Steps:
        turn = self._count - len(self.pending)
        self.pending = self.pending[limit:]
        return self._round[turn : turn + limit]

    def _step_all(self, actions: Array) -> Steps:
        sent = np.where(self._new_life, self._firing[actions], actions)
        obs, rewards, terminated, truncated, info = self._games.step(sent)
        # A finished game has already restarted: its stack and its lives are the new game's.
        last, lives = terminated | truncated, info["lives"]
        life_lost = ~last & (lives > 0) & (lives < self._lives)
        next_obs = obs.copy()
        if last.any():
            next_obs[last] = info["final_obs"][last]
        first = self._lengths == 0
        steps = Steps(
            env=np.arange(self._count),
            obs=self._obs,
            mask=self._mask,
            action=actions,
            reward=rewards.astype(np.float64),
            next_obs=next_obs,
            next_mask=self._mask,
            first=first,
            terminal=terminated | life_lost,
            last=last,
            infos=[{"lives": count} for count in self._lives.tolist()],
            episodes=self._keep_score(rewards, last),
        )
        self._obs, self._lives, self._new_life = obs, lives, last | life_lost
        return steps

    def _keep_score(self, rewards: Array, last: Array) -> list[Episode | None]:
        self._scores += rewards
        self._lengths += 1
        episodes: list[Episode | None] = [None] * self._count
        for row in np.flatnonzero(last):
            numbers = {"return": self._scores.item(row), "length": self._lengths.item(row)}
            episodes[row] = Episode(numbers, {})
        self._scores[last], self._lengths[last] = 0, 0
        return episodes

    def state(self) -> State:
        return {"players": [{"seed": seed} for seed in self._seeds], "chosen": self.pending}

    def restore(self, state: State) -> str | None:
        self._reset([game["seed"] for game in state["players"]])
        return "the games in progress start again, since --vector-atari cannot save them"

    def set_attributes(self, values: Mapping[str, Any]) -> None:
        raise UsageError("--vector-atari has no attributes to set")

    def moments(self) -> State:
        return {}

    def load_moments(self, moments: State) -> None:
        """It has no wrappers."""


def _firing(move: Action, listed: list[Action]) -> Action:
    """Only a game's listed actions can be sent, so some moves give way to plain FIRE."""
    if with_fire(move) in listed:
        return with_fire(move)
    return Action.FIRE if Action.FIRE in listed else move
