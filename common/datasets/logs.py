"""A log with a row for each step, in a CSV or Parquet file or a DataFrame, as a dataset."""

import fnmatch
import functools
import glob
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from twinrl.backends.tensor import Array
from twinrl.common.core.extras import require_extra
from twinrl.common.core.settings import flag, suggestion
from twinrl.common.core.values import BadValue, first_row, shown
from twinrl.common.datasets.arrays import ArrayDataset
from twinrl.errors import UsageError

SUFFIXES = (".csv", ".tsv", ".txt", ".csv.gz", ".parquet")
#: The column that each setting but that of the episodes fills.
_FILLS = {
    "obs_columns": "observations",
    "action_columns": "actions",
    "reward_column": "rewards",
    "terminated_column": "terminations",
    "truncated_column": "truncations",
}
#: 1,234 may be a thousand.
_WITH_THOUSANDS = r"\s*[-+]?[1-9]\d{0,2},\d{3}\s*"
# No column's name begins with a line break.
_IS_BLANK, _EPISODE = "\nis blank", "\nepisode"
_ABOUT_THE_HEADER = ". If that is not its header, give every row as many cells as the header has"

#: For each setting that was given, the names of its columns.
Names = Mapping[str, Sequence[str]]


def read_log(given: Any, name: str, names: Names) -> ArrayDataset:
    require_extra("duckdb", "a table needs")
    if hasattr(given, "columns"):
        return _read(name, names, frame=given)
    status = Path(name).stat()
    return _read_file(name, tuple(names.items()), status.st_mtime_ns, status.st_size)


@functools.lru_cache(maxsize=1)
def _read_file(name: str, names: tuple[Any, ...], *_version: int) -> ArrayDataset:
    """An agent needs it for its spaces, and again for its steps."""
    return _read(name, dict(names))


forget_log = _read_file.cache_clear


def _read(name: str, names: Names, frame: Any = None) -> ArrayDataset:
    import duckdb

    try:
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
            database.execute("SET enable_progress_bar = false")
            if frame is not None:
                database.register("frame", frame)
                table = database.table("frame")
            elif name.lower().endswith(".parquet"):
                table = database.read_parquet(glob.escape(name))
            else:
                # As text, since a type that is guessed from the first rows would round later ones.
                # Without comment="", a row that begins with # would be dropped.
                table = database.read_csv(
                    glob.escape(name), header=True, all_varchar=True, comment=""
                )
                table = _below_titles(table, names.get("action_columns", ["*"])[0])
            arrays, rows = _steps(table, _matched(names, table.columns))
    except (duckdb.Error, BadValue) as error:
        reason = str(error).partition("\n\nPossible")[0]
        raise UsageError(f"cannot use the dataset {name}: {reason}") from error
    return ArrayDataset(name, lambda: nullcontext(arrays), lambda step: _place(rows[step]))


def _named(pattern: str, columns: Sequence[str]) -> list[str]:
    """As in SQL, the case of letters does not count."""
    exact = [x for x in columns if x.lower() == pattern.lower()]
    return exact or [x for x in columns if fnmatch.fnmatchcase(x.lower(), pattern.lower())]


def _below_titles(table: Any, pattern: str) -> Any:
    """A spreadsheet pads a title with empty cells, so that it looks like the header."""
    rows = [] if _named(pattern, table.columns) else table.limit(20).fetchall()
    for number, row in enumerate(rows, 1):
        header = [(cell or old).strip() for cell, old in zip(row, table.columns, strict=True)]
        if _named(pattern, header):
            pairs = zip(map(_quoted, table.columns), map(_quoted, header), strict=True)
            return table.limit(2**62, offset=number).project(", ".join(map(" AS ".join, pairs)))
    return table


def _matched(names: Names, columns: Sequence[str]) -> Names:
    """A name may have wildcards."""
    for setting in ("obs_columns", "action_columns"):
        if setting not in names:
            raise BadValue(
                f"a table needs {flag(setting)}; it has the columns {', '.join(columns)}"
            )
    found: dict[str, list[str]] = {setting: [] for setting in names}
    for setting, patterns in names.items():
        for pattern in patterns:
            matches = _named(pattern, columns)
            if not matches or (len(matches) > 1 and not setting.endswith("s")):
                raise BadValue(
                    f"{flag(setting)} names {pattern!r}, which is not one of its columns "
                    f"{shown(columns)}{suggestion(pattern, columns) or _ABOUT_THE_HEADER}"
                )
            found[setting] += matches
    return found


def _steps(table: Any, names: Names) -> tuple[dict[str, Any], Array]:
    """The columns of a dataset with each episode's rows together, and each step's row."""
    numeric = list(dict.fromkeys(x for setting in _FILLS for x in names.get(setting, ())))
    (episode,) = names.get("episode_column", [None])
    cells = _cells(table, numeric, episode, decimal_point=".")
    if (wrong := _first_wrong(cells, numeric)) and _has_decimal_commas(table, numeric):
        cells = _cells(table, numeric, episode, decimal_point=",")
        wrong = _first_wrong(cells, numeric)
    if wrong or (wrong := _first_wrong(cells, [episode] if episode else [], _EPISODE)):
        raise BadValue(_describe(table, *wrong))
    rows = np.flatnonzero(~cells[_IS_BLANK])
    ends = np.zeros(len(rows), bool)
    if episode and len(rows):
        _, firsts, kinds = np.unique(cells[_EPISODE][rows], return_index=True, return_inverse=True)
        order = np.argsort(firsts[kinds], kind="stable")
        rows, ends[:-1] = rows[order], np.diff(kinds[order]) != 0
    arrays: dict[str, Any] = {name: np.zeros(len(rows), np.float32) for name in _FILLS.values()}
    for setting in _FILLS.keys() & names.keys():
        arrays[_FILLS[setting]] = _Columns([cells[x] for x in names[setting]], rows)
    for setting in names.keys() & {"terminated_column", "truncated_column"}:
        flags = cells[names[setting][0]]
        if np.any(is_other := (flags != 0) & (flags != 1) & ~cells[_IS_BLANK]):
            raise BadValue(_describe(table, first_row(is_other), names[setting][0], "1 or 0"))
    arrays["truncations"] = arrays["truncations"][:].reshape(-1).astype(bool) | ends
    return arrays, rows


def _cells(table: Any, numeric: Sequence[str], episode: str | None, decimal_point: str) -> Any:
    """An array for each column, with NaN for a cell that is empty or no number."""
    types = dict(zip(table.columns, map(str, table.types), strict=True))
    selected = []
    for name in numeric:
        cell = _quoted(name)
        number = f"try_cast({cell} AS FLOAT)"
        if types[name] == "VARCHAR":
            text = cell if decimal_point == "." else f"translate({cell}, ',.', '.,')"
            truth = f"CASE lower(trim({cell})) WHEN 'true' THEN 1 WHEN 'false' THEN 0 END"
            number = f"coalesce(try_cast({text} AS FLOAT), {truth})"
        selected.append(f"coalesce({number}, 'nan'::FLOAT) AS {cell}")
    if episode:
        # A hash takes less memory than a name. Its top 53 bits fit in a double.
        label = f"trim({_quoted(episode)}::VARCHAR)"
        number = f"CASE WHEN {label} <> '' THEN hash({label}) >> 11 END"
        selected.append(f"coalesce(({number})::DOUBLE, 'nan'::DOUBLE) AS {_quoted(_EPISODE)}")
    is_blank = " AND ".join(f"{_quoted(name)} ISNULL" for name in table.columns)
    return table.project(", ".join([*selected, f"{is_blank} AS {_quoted(_IS_BLANK)}"])).fetchnumpy()


def _has_decimal_commas(table: Any, numeric: Sequence[str]) -> bool:
    signs = [
        f"(regexp_full_match({cell}, '\\s*[-+]?\\d*,\\d+([eE][-+]?\\d+)?\\s*') "
        f"AND NOT regexp_full_match({cell}, '{_WITH_THOUSANDS}'))"
        for cell in (f"{_quoted(name)}::VARCHAR" for name in numeric)
    ]
    return table.limit(10_000).filter(" OR ".join(signs)).limit(1).fetchone() is not None


def _first_wrong(cells: Any, names: Sequence[str], key: str = "") -> tuple[int, str] | None:
    found = ((~np.isfinite(cells[key or name]) & ~cells[_IS_BLANK], name) for name in names)
    return min(((first_row(wrong), name) for wrong, name in found if wrong.any()), default=None)


def _describe(table: Any, row: int, name: str, wanted: str = "a finite number") -> str:
    (text,) = table.project(f"{_quoted(name)}::VARCHAR").limit(1, offset=row).fetchone()
    where = f"at {_place(row)}, the column {name}"
    if text is None:
        return f"{where} is empty"
    hint = ". Write numbers without separators of thousands" if "," in text else ""
    return f"{where} holds {shown(text)}, which is not {wanted}{hint}"


def _place(row: int) -> str:
    return f"row {row + 1:,} below the header"


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


class _Columns:
    """Some columns side by side, with their rows in another order. It copies only what is read."""

    dtype = np.dtype(np.float32)

    def __init__(self, columns: Sequence[Array], rows: Array) -> None:
        self._columns, self._rows = columns, rows
        self.shape = len(rows), len(columns)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, steps: slice) -> Array:
        return np.stack([column[self._rows[steps]] for column in self._columns], axis=1)
