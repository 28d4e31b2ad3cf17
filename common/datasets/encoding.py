"""Turns a dataset's rows into checked `Steps`, as one environment would have given them."""

import functools
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from twinrl.backends.tensor import Array
from twinrl.common.core import masks
from twinrl.common.core.actions import Actions, is_continuous
from twinrl.common.core.leaves import Space, leaves, put_together, squeezed, subscripts
from twinrl.common.core.observations import Observations
from twinrl.common.core.steps import Steps
from twinrl.common.core.values import AtRow, BadValue, first_row, require_finite, shown
from twinrl.common.datasets.dataset import Dataset, Rows
from twinrl.common.envs.traits import Spaces

_LEARNT_FROM = ("obs", "next_obs", "action", "reward", "terminal", "last", "mask", "next_mask")


class Reading:
    """One pass over a dataset. Its attributes describe what has been read."""

    def __init__(
        self,
        dataset: Dataset,
        observations: Observations,
        actions: Actions,
        convert: Callable[[Rows], Rows] | None = None,
    ) -> None:
        self._convert = convert
        self.dataset, self._observations, self._actions = dataset, observations, actions
        self._mask_key = masks.key_in_observations(observations.space, actions.space)
        #: The last frames of the episode that the previous piece was cut in.
        self._earlier: Array | None = None
        self.steps = self.episodes = 0
        #: How many actions were outside their bounds.
        self.clipped = 0
        self.total_reward = 0.0
        self.has_masks = False
        self._checksums = dict.fromkeys(_LEARNT_FROM, 0)

    @property
    def checksum(self) -> str:
        """Of all that is learnt from, and so the same for the same steps in any file."""
        return "".join(f"{x:08x}" for x in self._checksums.values())

    @property
    def summary(self) -> str:
        left_out = self.dataset.size - self.steps
        text = (
            f"{self.dataset.name}: {self.dataset.size:,} steps in {self.episodes:,} episodes, "
            f"whose mean return is {self.total_reward / self.episodes:.6g}"
        )
        reason = "truncated steps are left out, for want of next_observations"
        return f"{text}; {left_out:,} {reason}" if left_out else text

    def __iter__(self) -> Iterator[Steps]:
        spaces = Spaces(self._observations.space, self._actions.space)
        held: tuple[Steps, Array] | None = None
        for rows in self.dataset.rows(spaces):
            steps = self._encode(self._convert(rows) if self._convert else rows)
            self.episodes += int(np.count_nonzero(rows.last))
            self.total_reward += steps.reward.sum()
            if rows.unfinished is None:
                yield self._counted(steps)
                continue
            # A step ends its episode if the next is left out, which the next piece may show.
            if held:
                yield from self._finished(*held, rows.unfinished[0])
            held = steps, rows.unfinished
        if held:
            yield from self._finished(*held, False)

    def _finished(self, steps: Steps, unfinished: Array, is_next: bool) -> Iterator[Steps]:
        steps.last = steps.last | np.append(unfinished[1:], is_next)
        kept = ~unfinished
        if count := int(np.count_nonzero(kept)):
            columns = {name: getattr(steps, name)[kept] for name in (*_LEARNT_FROM, "first")}
            yield self._counted(_steps(count, infos=[{}] * count, **columns))

    def _counted(self, steps: Steps) -> Steps:
        self.steps += len(steps)
        for name, so_far in self._checksums.items():
            column = np.ascontiguousarray(getattr(steps, name))
            self._checksums[name] = zlib.crc32(column.data, so_far)
        return steps

    def _encode(self, rows: Rows) -> Steps:
        naming = functools.partial(self._naming, rows)
        with naming("observations"):
            frames = self._frames(rows.observations)
        with naming("next_observations"):
            next_frames = self._frames(rows.next_observations)
        with naming("actions"):
            action = self._actions.encode(self._clipped(_shaped(self._actions.space, rows.actions)))
        with naming("rewards"):
            reward = rows.rewards.astype(np.float64)
            require_finite(reward.astype(np.float32), "a reward is")
        with naming("action_masks"):
            mask = self._masks(rows.masks, rows.observations)
            next_mask = self._masks(rows.next_masks, rows.next_observations)
            self._require_legal(action, mask)
        obs = self._stacked(frames, rows.first)
        return _steps(
            len(reward),
            obs=obs,
            mask=mask,
            action=action,
            reward=reward,
            next_obs=self._observations.with_frames(next_frames, obs),
            next_mask=next_mask,
            first=rows.first,
            terminal=rows.terminal,
            last=rows.last,
            infos=rows.infos or [{}] * len(reward),
            next_infos=rows.next_infos,
        )

    @contextmanager
    def _naming(self, rows: Rows, column: str) -> Iterator[None]:
        try:
            # What float32 cannot hold becomes infinite, and is refused as such.
            with np.errstate(over="ignore"):
                yield
        except AtRow as error:
            place = f"at {rows.place(error.row)}, " if "row" in vars(error) else ""
            raise self.dataset.refusal(f"{place}in {column}, {error}") from error

    def _clipped(self, columns: list[Array]) -> list[Array]:
        """Logs hold what a policy asked for, and the environment then clips it."""
        inside, outside = [], np.zeros(len(columns[0]), bool)
        for (_, leaf), column in zip(leaves(self._actions.space), columns, strict=True):
            if is_continuous(leaf):
                given = require_finite(column, "an action holds")
                column = given.clip(leaf.low, leaf.high)
                is_moved = ~np.isclose(column, given, rtol=1e-6, atol=0)
                outside |= is_moved.reshape(len(given), -1).any(axis=1)
            inside.append(column)
        self.clipped += int(np.count_nonzero(outside))
        return inside

    def _frames(self, columns: Sequence[Array]) -> Array:
        space = self._observations.space
        batch = put_together(space, iter(_shaped(space, columns)))
        return self._observations.encode_rows(batch, len(columns[0]))

    def _stacked(self, frames: Array, first: Array) -> Array:
        depth = self._observations.frames
        if depth == 1:
            return frames
        earlier = frames[:0] if self._earlier is None else self._earlier
        joined = np.concatenate([earlier, frames])
        rows = np.arange(len(earlier), len(joined))
        starts = np.maximum.accumulate(np.where(first, rows, 0))
        self._earlier = joined[max(starts[-1], len(joined) - depth + 1) :]
        by_age = (joined[np.maximum(rows - back, starts)] for back in reversed(range(depth)))
        return self._observations.stacks_of(*by_age)

    def _masks(self, given: Array | None, observations: Sequence[Array]) -> Array:
        actions, count = self._actions, len(observations[0])
        if given is None and self._mask_key:
            given = put_together(self._observations.space, iter(observations))[self._mask_key]
        if given is None or not actions.choices:
            return np.broadcast_to(actions.all_legal, (count, actions.size))
        self.has_masks = True
        # Few masks are distinct, and each is read just as an environment's is.
        flat = np.ascontiguousarray(given).reshape(count, -1)
        as_bytes = flat.view(f"V{flat[0].nbytes}").reshape(-1)
        _, distinct, kinds = np.unique(as_bytes, return_index=True, return_inverse=True)
        legal: Array = np.array([actions.legal(flat[row]) for row in distinct])[kinds]
        return legal

    def _require_legal(self, action: Array, mask: Array) -> None:
        if self.has_masks and np.any(wrong := ~mask[np.arange(len(mask)), action]):
            raise BadValue("the mask forbids the action that was taken").at(first_row(wrong))


def _steps(count: int, **columns: Any) -> Steps:
    return Steps(env=np.zeros(count, np.int64), episodes=[None] * count, **columns)


def _shaped(space: Space, columns: Sequence[Array]) -> list[Array]:
    """Axes of length 1 may come and go, as in a column of shape (steps, 1)."""
    shaped = []
    for (path, leaf), column in zip(leaves(space), columns, strict=True):
        shape, found = leaf.shape or (), column.shape[1:]
        if column.dtype.kind not in "biuf":
            raise BadValue(f"a row{subscripts(path)} holds {column.dtype}, not numbers")
        if squeezed(found) != squeezed(shape):
            raise BadValue(
                f"a row{subscripts(path)} has shape {found}, but {shown(leaf)} needs {shape}"
            )
        shaped.append(column.reshape(len(column), *shape))
    return shaped
