"""A vector environment's `info`, a dict of columns, as one dict for each environment."""

from collections.abc import Mapping, Sequence
from typing import Any, overload

import numpy as np


class Infos(Sequence[dict[str, Any]]):
    """Few algorithms read them, so each is made only when it is asked for."""

    def __init__(self, info: Mapping[str, Any], envs: Sequence[int]) -> None:
        self._info, self._envs = info, envs

    def __len__(self) -> int:
        return len(self._envs)

    @overload
    def __getitem__(self, rows: int) -> dict[str, Any]: ...

    @overload
    def __getitem__(self, rows: slice) -> "Infos": ...

    def __getitem__(self, rows: int | slice) -> "dict[str, Any] | Infos":
        if isinstance(rows, slice):
            return type(self)(self._info, self._envs[rows])
        return self._of(self._envs[rows])

    def _of(self, env: int) -> dict[str, Any]:
        return info_of(self._info, env)


class StepInfos(Infos):
    """Those of the steps themselves. In same-step mode, an episode's last is under `final_info`."""

    def _of(self, env: int) -> dict[str, Any]:
        own = info_of(self._info, env)
        final: dict[str, Any] = own.get("final_info", own)
        return final


def info_of(info: Mapping[str, Any], env: int) -> dict[str, Any]:
    """The column `_key` says which environments have `key`."""
    own = {}
    for key, column in info.items():
        present = info.get(f"_{key}")
        if str(key).startswith("_") or (present is not None and not present[env]):
            continue
        if isinstance(column, Mapping):
            own[key] = info_of(column, env)
        else:
            is_column = isinstance(column, list | tuple) or np.ndim(column) > 0
            own[key] = column[env] if is_column else column
    return own
