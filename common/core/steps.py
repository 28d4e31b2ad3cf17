"""The record that passes from environments to whatever learns from them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from twinrl.backends.tensor import Array


class Episode(NamedTuple):
    #: Its "return" (the raw score), its "length", and the environment's own statistics.
    numbers: dict[str, float]
    #: JSON values that show how it ended, to be kept if it sets a record.
    snapshot: dict[str, Any]


class Transition(NamedTuple):
    """One row of `Steps`, for an algorithm that overrides `observe`."""

    obs: Array
    mask: Array
    info: dict[str, Any]
    action: Any
    reward: float
    next_obs: Array
    next_mask: Array
    first: bool
    terminal: bool
    last: bool
    env: int
    episode: Episode | None = None
    ends_round: bool = False
    next_info: dict[str, Any] | None = None


@dataclass(slots=True)
class Steps:
    """Steps of different environments, a row for each. Nothing may write into its arrays."""

    #: Which environment took the step.
    env: Array
    obs: Array
    #: Which actions were legal. It is all true for continuous actions.
    mask: Array
    #: A number from 0, or a vector: see actions.py.
    action: Array
    reward: Array
    #: At the end of an episode, its own last observation.
    next_obs: Array
    next_mask: Array
    #: The step begins an episode.
    first: Array
    #: Nothing after the step counts towards its value, so a target must not bootstrap.
    terminal: Array
    #: The step ends an episode, by termination or by truncation.
    last: Array
    #: The `info` that came with `obs`.
    infos: Sequence[dict[str, Any]]
    #: The episode that the step ended, or None.
    episodes: Sequence[Episode | None]
    #: An algorithm's own columns.
    extras: Mapping[str, Any] = field(default_factory=dict)
    #: The last row ends a round. Only environments that can sit a round out need to say so.
    ends_round: bool = False
    #: The `info` that came with `next_obs`. A source that has none leaves it empty.
    next_infos: Sequence[dict[str, Any]] = ()

    def __len__(self) -> int:
        return len(self.env)

    def __getitem__(self, rows: slice) -> "Steps":
        return Steps(
            env=self.env[rows],
            obs=self.obs[rows],
            mask=self.mask[rows],
            action=self.action[rows],
            reward=self.reward[rows],
            next_obs=self.next_obs[rows],
            next_mask=self.next_mask[rows],
            first=self.first[rows],
            terminal=self.terminal[rows],
            last=self.last[rows],
            infos=self.infos[rows],
            episodes=self.episodes[rows],
            extras={name: column[rows] for name, column in self.extras.items()},
            ends_round=self.ends_round and rows.indices(len(self))[1] == len(self),
            next_infos=self.next_infos[rows],
        )

    def with_extras(self, **columns: Any) -> "Steps":
        return replace(self, extras={**self.extras, **columns})

    def transitions(self) -> Iterator[Transition]:
        for row in range(len(self)):
            yield Transition(
                obs=self.obs[row],
                mask=self.mask[row],
                info=self.infos[row],
                action=self.action[row],
                reward=self.reward.item(row),
                next_obs=self.next_obs[row],
                next_mask=self.next_mask[row],
                first=self.first.item(row),
                terminal=self.terminal.item(row),
                last=self.last.item(row),
                env=self.env.item(row),
                episode=self.episodes[row],
                ends_round=self.ends_round and row == len(self) - 1,
                next_info=self.next_infos[row] if self.next_infos else None,
            )

    @classmethod
    def of(cls, step: Transition, **extras: Any) -> "Steps":
        return cls(
            env=np.array([step.env]),
            obs=np.array([step.obs]),
            mask=np.array([step.mask]),
            action=np.array([step.action]),
            reward=np.array([step.reward], np.float64),
            next_obs=np.array([step.next_obs]),
            next_mask=np.array([step.next_mask]),
            first=np.array([step.first], bool),
            terminal=np.array([step.terminal], bool),
            last=np.array([step.last], bool),
            infos=[step.info],
            episodes=[step.episode],
            extras={name: [value] for name, value in extras.items()},
            ends_round=step.ends_round,
            next_infos=[step.next_info or {}],
        )
