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
        own = info_of(self._info, env)
        return {key: x for key, x in own.items() if key not in ("final_obs", "final_info")}


class StepInfos(Infos):
    """Those of the steps themselves. In same-step mode, an episode's last is under `final_info`."""

    def _of(self, env: int) -> dict[str, Any]:
        own = info_of(self._info, env)
        final: dict[str, Any] = own["final_info"] if "final_info" in own else super()._of(env)
        return final


def info_of(info: Mapping[str, Any], env: int) -> dict[str, Any]:
    """The column `_key` says which environments have `key`."""
    own = {}
    for key, column in info.items():
        present = info.get(f"_{key}")
        is_flags = str(key).startswith("_") and key[1:] in info
        if is_flags or (present is not None and not present[env]):
            continue
        if isinstance(column, Mapping):
            own[key] = info_of(column, env)
        else:
            is_column = isinstance(column, list | tuple) or np.ndim(column) > 0
            own[key] = column[env] if is_column else column
    return own


def columns_of(infos: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The reverse of `info_of`. The columns hold objects, so that no value is converted."""
    columns: dict[str, Any] = {}
    for env, info in enumerate(infos):
        for key, value in info.items():
            if key not in columns:
                columns[key] = np.full(len(infos), None, object)
                columns[f"_{key}"] = np.zeros(len(infos), bool)
            columns[key][env], columns[f"_{key}"][env] = value, True
    return columns
