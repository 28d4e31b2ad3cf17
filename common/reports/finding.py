"""Finds the runs under some folders, at any depth."""

import functools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from twinrl.common.runs import folder
from twinrl.common.runs.files import read_versioned_json
from twinrl.common.runs.metrics import METRICS
from twinrl.common.runs.search_record import SearchRecord
from twinrl.errors import UsageError

_SEARCH_RUN = re.compile(r"(trial|final)\d+_seed\d+")
_SearchIn = Callable[[Path], SearchRecord | None]


class Found(NamedTuple):
    """A run, or the place of one that a sweep has yet to start."""

    name: str
    path: Path
    #: The search that it belongs to, and that one's name.
    search: SearchRecord | None
    search_name: str

    @property
    def is_tuning(self) -> bool:
        """Whether a search chose among such runs, so that its score is no result."""
        return self.search is not None and self.path.resolve().name not in self.search.final_runs


def find_runs(roots: Sequence[Path]) -> list[Found]:
    """Each only once, however many of the `roots` hold it."""
    search_in, found = functools.cache(_read_search), dict[str, Found]()
    for root in roots:
        if not root.is_dir():
            raise UsageError(f"{root} is not a folder")
        if not (paths := sorted(set(_run_folders(root, search_in)))):
            raise UsageError(f"there are no runs in {root}")
        for path in paths:
            name = path.relative_to(root) if len(roots) == 1 and path != root else path
            # Resolved, so that a link to a search's trial does not make a result of it.
            parent = path.resolve().parent
            search_name = os.path.relpath(parent, root.resolve().parent)
            run = Found(name.as_posix(), path, search_in(parent), search_name)
            found.setdefault(os.path.abspath(path), run)
    return list(found.values())


def started_runs(roots: Sequence[Path]) -> list[Found]:
    """Those that have logged anything. A search's trials count only if they are named."""
    runs = [x for x in find_runs(roots) if (x.path / METRICS).exists()]
    return [x for x in runs if x.path in roots or not x.is_tuning]


def _read_search(path: Path) -> SearchRecord | None:
    # Users' own folders may have a file of that name too.
    if (path / folder.SEARCH).is_file() and any(map(_SEARCH_RUN.fullmatch, os.listdir(path))):
        return SearchRecord.load(path)
    return None


def _run_folders(root: Path, search_in: _SearchIn) -> Iterator[Path]:
    seen = set()
    for place, folders, files in os.walk(root, followlinks=True):
        path = Path(place)
        if (real := path.resolve()) in seen:
            folders.clear()
        elif folder.CONFIG in files and METRICS in files:
            folders.clear()
            yield path
        elif folder.SWEEP in files:
            yield from (
                path / x for x in read_versioned_json(path / folder.SWEEP, "trials")["trials"]
            )
        elif search := search_in(real):
            yield from (path / name for name in search.final_runs)
        seen.add(real)
        folders.sort()
