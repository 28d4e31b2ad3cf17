"""The record that passes from environments to whatever learns from them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

from twinrl.backends.tensor import Array


class Episode(NamedTuple):
    #: Its "return" (the raw score), its "length", and the environment's own statistics.
    numbers: dict[str, float]
    #: JSON values that show how it ended, to be kept if it sets a record.
    snapshot: dict[str, Any]


@dataclass(slots=True)
class Steps:
    """Steps of different environments, a row for each. Nothing may write into its arrays.

    Attributes:
        env: Which environment took the step.
        obs: The encoded observation, with the `mask` of its legal actions.
        action: A number from 0, or a vector in [-1, 1].
        reward: The environment's reward.
        next_obs: What followed, with its `next_mask`. At an episode's end it is that episode's.
        first: The step begins an episode.
        terminal: Nothing after the step counts towards its value, so a target must not bootstrap.
        last: The step ends an episode, by termination or by truncation.
        infos: The `info` that came with `obs`. `next_infos` has that of `next_obs`, or is empty.
        episodes: For each step, the episode that it ended, or None.
        extras: An algorithm's own columns.
    """

    env: Array
    obs: Array
    mask: Array
    action: Array
    reward: Array
    next_obs: Array
    next_mask: Array
    first: Array
    terminal: Array
    last: Array
    infos: Sequence[dict[str, Any]]
    episodes: Sequence[Episode | None]
    extras: Mapping[str, Any] = field(default_factory=dict)
    #: The last row ends a round. Only environments that can sit a round out need to say so.
    ends_round: bool = False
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
        """The same steps with further `columns`, each of which has a row for each step."""
        return replace(self, extras={**self.extras, **columns})


#: The names of the attributes of `Steps` that are arrays.
ARRAYS = [column.name for column in fields(Steps) if column.type is Array]
