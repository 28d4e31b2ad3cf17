"""A dataset of arrays with one row a step: an .npz or HDF5 file, or a dict from Python."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager

import numpy as np

from twinrl.backends.tensor import Array
from twinrl.common.core.values import BadValue, shown
from twinrl.common.datasets.dataset import Dataset, Rows, rows_in_a_piece
from twinrl.common.datasets.guessing import guess_spaces
from twinrl.common.datasets.table import Column, StepTable
from twinrl.common.envs.traits import Spaces

log = logging.getLogger(__name__)


class ArrayDataset(Dataset):
    def __init__(
        self,
        name: str,
        open_arrays: Callable[[], AbstractContextManager[Mapping[str, Column]]],
        place: Callable[[int], str] = "row {:,}".format,
    ) -> None:
        self.name, self._open_arrays, self._place = name, open_arrays, place
        with self._table() as table:
            self.size = table.size

    @contextmanager
    def _table(self) -> Iterator[StepTable]:
        with self._open_arrays() as arrays:
            try:
                yield StepTable(arrays)
            except BadValue as error:
                raise self.refusal(str(error)) from error

    def guess_spaces(self, kinds: Sequence[str]) -> Spaces:
        with self._table() as table:
            return guess_spaces(table, kinds)

    def rows(self, spaces: Spaces) -> Iterator[Rows]:
        with self._table() as table:
            # Those two are D4RL's notes.
            if unused := [x for x in table.unused if not x.startswith(("infos/", "metadata/"))]:
                log.warning(f"warning: these columns are not used: {shown(unused)}")
            yield from self._pieces(table, spaces)

    def _pieces(self, table: StepTable, spaces: Spaces) -> Iterator[Rows]:
        observations = table.leaves("observations", spaces.observation)
        actions = table.leaves("actions", spaces.action)
        has_next = "next_observations" in table
        given_next = table.leaves("next_observations", spaces.observation) if has_next else []
        count, begins, breaks = rows_in_a_piece(spaces.observation), True, 0
        for start in range(0, table.size, count):
            own, ahead = slice(start, start + count), slice(start, start + count + 1)
            size = min(count, table.size - start)

            def place(row: int, start: int = start) -> str:
                return self._place(start + row)

            terminal = self.flags("terminations", table["terminations"][own], place)
            last = terminal.copy()
            if "truncations" in table:
                last |= self.flags("truncations", table["truncations"][own], place)
            last[-1] |= start + size == table.size
            now = [column[ahead] for column in observations]
            masks = table["action_masks"][ahead] if "action_masks" in table else None
            if has_next:
                later = [column[own] for column in given_next]
                next_masks = None if masks is None else table["next_action_masks"][own]
                is_break = _breaks(now, later) & ~last
                breaks += np.count_nonzero(is_break)
                last |= is_break
            else:
                # Nothing counts after a termination, so the step's own observation will do.
                following = np.arange(size) + ~last
                later = [x[following] for x in now]
                next_masks = None if masks is None else masks[following]
            yield Rows(
                observations=[x[:size] for x in now],
                next_observations=later,
                actions=[column[own] for column in actions],
                rewards=self.numbers("rewards", table["rewards"][own]),
                first=np.append(begins, last[:-1]),
                terminal=terminal,
                last=last,
                place=place,
                masks=None if masks is None else masks[:size],
                next_masks=next_masks,
                unfinished=None if has_next else last & ~terminal,
            )
            begins = last[-1]
        if breaks and "truncations" in table:
            log.warning(
                f"warning: in {breaks:,} of the {table.size:,} rows of {self.name}, no episode "
                "ends, and yet next_observations is not the observation of the next row. They "
                "count as truncations. Unless the rows were shuffled, the columns are misaligned"
            )


def _breaks(now: Sequence[Array], later: Sequence[Array]) -> Array:
    """Which rows do not lead to the next. `now` has one row more, unless the dataset ends."""
    found = np.zeros(len(later[0]), bool)
    for observed, reached in zip(now, later, strict=True):
        count = len(observed) - 1
        # Other shapes are refused when the rows are encoded.
        if count and observed[0].size == reached[0].size:
            pair = observed[1:], reached[:count]
            ahead, behind = (x.reshape(count, -1).astype(np.float32) for x in pair)
            found[:count] |= (ahead != behind).any(axis=1)
    return found
