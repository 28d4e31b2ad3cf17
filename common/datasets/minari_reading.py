"""A Minari dataset, in any format that Minari reads."""

import functools
import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from twinrl.backends.tensor import Array
from twinrl.common.core import masks
from twinrl.common.core.goals import has_goals
from twinrl.common.core.leaves import take_apart
from twinrl.common.core.values import BadValue
from twinrl.common.datasets.dataset import Dataset, Rows, rows_in_a_piece
from twinrl.common.datasets.joining import joined
from twinrl.common.datasets.minari_folder import EPISODES, OWN, from_minari, read_metadata, waiting
from twinrl.common.datasets.minari_hdf5 import read_episodes
from twinrl.common.datasets.recorded_env import NORMALIZERS, RecordedEnv, recorded_env
from twinrl.common.envs.traits import EPSILON, Spaces
from twinrl.common.envs.vectors.infos import Infos
from twinrl.errors import UsageError

log = logging.getLogger(__name__)

_SPACES = ("observation_space", "action_space")
#: HDF5 keeps about 20 kB for each episode that it has read, until its file is closed.
_EPISODES_AT_A_TIME = 100
_DAMAGE = (OSError, LookupError, ValueError, TypeError, AttributeError, AssertionError)


class MinariDataset(Dataset):
    def __init__(self, name: str, folder: Path, chosen: Any = None) -> None:
        """`chosen` is Minari's own object, which may hold only some of the episodes."""
        self.name, self._folder, self._chosen = name, folder, chosen
        self._metadata = metadata = read_metadata(folder)
        self.size = int(metadata["total_steps"] if chosen is None else chosen.total_steps)
        if self.size < 1:
            raise self.refusal("it has no steps")
        self._declares_spaces = all(key in metadata for key in _SPACES)
        with self._reading():
            if OWN in metadata:
                self.spaces = Spaces.recorded_in(metadata[OWN])
                self.moments, self.epsilon = map(metadata[OWN].get, (NORMALIZERS, EPSILON))
            elif self._declares_spaces:
                read = from_minari("serialization").deserialize_space
                self.spaces = Spaces(*(read(metadata[key]) for key in _SPACES))
            spec = json.loads(metadata.get("env_spec") or "{}")
            self.frame_skip = (spec.get("kwargs") or {}).get("frameskip")
        self.is_a_recording = OWN in metadata
        wrappers = [spec.get("additional_wrappers"), metadata.get(OWN, {}).get("environment")]
        self.is_normalized = bool((self.moments or {}).get("obs_rms"))
        self.is_normalized |= "NormalizeObservation" in str(wrappers)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except BadValue as error:
            raise self.refusal(str(error)) from error
        except UsageError:
            raise
        except (ImportError, NotImplementedError) as error:
            raise self.refusal(str(error)) from error
        except _DAMAGE as error:
            raise self.refusal(f"it is damaged or lacks a column ({error!r})") from error

    def environment(self, for_evaluation: bool) -> RecordedEnv | None:
        with self._reading():
            return recorded_env(self._metadata, for_evaluation)

    def _storage(self, spaces: Spaces) -> Any:
        if self._declares_spaces:
            return from_minari("dataset.minari_storage").MinariStorage.read(self._folder / "data")
        # To find the spaces, Minari would run whatever the recorded environment names.
        kind = from_minari("dataset._storages").get_minari_storage(self._metadata["data_format"])
        return kind(self._folder / "data", *spaces)

    def _episodes(self, spaces: Spaces) -> Iterator[Mapping[str, Any]]:
        numbers = range(self._metadata["total_episodes"])
        if self._chosen is not None:
            numbers = self._chosen.episode_indices
        if self._metadata["data_format"] == "hdf5":
            own = self.spaces or spaces
            # The rewards for other goals may depend on any entry of the infos.
            keys = None if has_goals(own.observation) else masks.KEYS
            read = functools.partial(read_episodes, self._folder / EPISODES, own, keys)
        else:
            read = self._storage(spaces).get_episodes
        for start in range(0, len(numbers), _EPISODES_AT_A_TIME):
            yield from read(numbers[start : start + _EPISODES_AT_A_TIME])

    def rows(self, spaces: Spaces) -> Iterator[Rows]:
        if waiting(self._folder):
            log.warning(
                f"warning: the newest episodes of {self.name} are not read, since their recording "
                "is still going or was killed; the next record --append adds them"
            )
        count, total = rows_in_a_piece(spaces.observation), 0
        with self._reading():
            episodes = (self._pieces(episode, spaces, count) for episode in self._episodes(spaces))
            for rows in joined(chain.from_iterable(episodes), count):
                total += len(rows.rewards)
                yield rows
        if total != self.size:
            raise self.refusal(f"it holds {total:,} steps, but its metadata counts {self.size:,}")

    def _pieces(self, episode: Mapping[str, Any], spaces: Spaces, count: int) -> Iterator[Rows]:
        title, infos = f"episode {episode['id']}", episode.get("infos") or {}
        rewards = self.numbers(f"rewards of {title}", episode["rewards"])
        size = len(rewards)

        def aligned(name: str, values: Sequence[Any], rows: int) -> list[Array]:
            for value in values:
                if len(value) != rows:
                    raise self.refusal(
                        f"{name} of {title} has {len(value):,} rows, but its {size:,} rewards "
                        f"need {rows:,}"
                    )
            return [np.asarray(value) for value in values]

        def place(row: int, start: int = 0) -> str:
            return f"step {start + row:,} of {title}"

        seen = take_apart(spaces.observation, episode["observations"], "observations")
        seen = aligned("observations", seen, size + 1)
        actions = aligned("actions", take_apart(spaces.action, episode["actions"], "actions"), size)
        terminal, truncated = (
            self.flags(name, aligned(name, [episode[name]], size)[0], place)
            for name in ("terminations", "truncations")
        )
        legal = aligned("action_mask", [infos[x] for x in masks.KEYS if x in infos], size + 1)
        each_info: Sequence[dict[str, Any]] = ()
        if has_goals(spaces.observation):
            each_info = Infos(_with_rows(infos, size + 1), range(size + 1))
        last = terminal | truncated
        last[-1:] = True
        first = np.append(True, last[:-1])
        for start in range(0, size, count):
            stop = min(start + count, size)
            own, later = slice(start, stop), slice(start + 1, stop + 1)
            yield Rows(
                observations=[x[own] for x in seen],
                next_observations=[x[later] for x in seen],
                actions=[x[own] for x in actions],
                rewards=rewards[own],
                first=first[own],
                terminal=terminal[own],
                last=last[own],
                place=functools.partial(place, start=start),
                masks=legal[0][own] if legal else None,
                next_masks=legal[0][later] if legal else None,
                infos=each_info[own],
                next_infos=each_info[later],
            )


def _with_rows(infos: Mapping[str, Any], rows: int) -> dict[str, Any]:
    """The columns that have a row for each observation."""
    return {
        key: _with_rows(column, rows) if isinstance(column, Mapping) else column
        for key, column in infos.items()
        if isinstance(column, Mapping) or np.shape(column)[:1] == (rows,)
    }
