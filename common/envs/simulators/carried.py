"""What an environment carries from one episode to the next: saved if it can be, else checked."""

import os
import pickle
import tempfile
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import PurePath
from typing import Any

import gymnasium as gym

from twinrl.backends.state import State
from twinrl.common.core.plain import from_plain, storable
from twinrl.common.core.secrets import is_secret
from twinrl.common.envs.simulators.layers import by_name, has_state_dict, is_well_known, layers_of
from twinrl.common.envs.simulators.normalizers import Normalizers

#: These keep one Box2D world for all episodes, and the order of its contacts depends on its past.
_LASTING_WORLDS = ("gymnasium.envs.box2d.bipedal_walker", "gymnasium.envs.box2d.car_racing")
_NO_STATE = (
    *("env", "spec", "metadata", "render_mode", "_saved_kwargs", "_cached_spec"),
    # PettingZoo makes it when a first player leaves, and empties it when the last one has.
    "_skip_agent_selection",
)
#: Only this much of an attribute is compared, since it may be a whole dataset.
_MAX_BYTES = 2**23
_REMEDY = "If its steps depend on that, give it state_dict() and load_state_dict(state)"


class Carried:
    def __init__(self, env: Any) -> None:
        self._layers = layers = layers_of(env)
        if isinstance(layers[-1], gym.vector.SyncVectorEnv):
            layers += [layer for inner in layers[-1].envs for layer in layers_of(inner)]
        self.normalizers = Normalizers(env)
        self._keepers = by_name(layer for layer in layers if has_state_dict(layer))
        #: If not, its `state` is always empty.
        self.has_state = bool(self._keepers or self.normalizers)

    def state(self) -> State:
        kept = {
            name: storable(layer.state_dict(), f"{name}.state_dict()")
            for name, layer in self._keepers.items()
        }
        return kept | self.normalizers.state()

    def state_before_reset(self, seed: int) -> State:
        try:
            return self.state()
        except AttributeError:
            # Many environments have no attributes to save until their first reset.
            self._layers[0].reset(seed=seed)
            return self.state()

    def load_state(self, state: State) -> None:
        for name, layer in self._keepers.items():
            if name in state:
                layer.load_state_dict(from_plain(state[name]))
        self.normalizers.load_state(state)

    def checksums(self) -> dict[str, int | None]:
        """Of each attribute that no state covers. None stands for one that cannot be read."""
        unsaved = [x for x in self._layers if not has_state_dict(x) and not is_well_known(x)]
        found = _checksums(unsaved, self._layers)
        for layer in self._layers:
            if type(layer).__module__ in _LASTING_WORLDS:
                found[f"{type(layer).__name__}.world"] = None
        return found

    def all_checksums(self) -> dict[str, int | None]:
        return _checksums(self._layers, self._layers)

    def doubt(self, state: State, checksums: dict[str, int | None]) -> str | None:
        """Say why the environment may not be as it was when these two were taken."""
        if changed := state.keys() ^ self.state().keys():
            return f"only one of the environment and the checkpoint has a state of {min(changed)}"
        now = self.checksums()
        differing = [name for name, saved in checksums.items() if now.get(name) != saved]
        if differing:
            return f"{', '.join(differing[:3])} did not come back as it was. {_REMEDY}"
        unread = [name for name, checksum in now.items() if checksum is None]
        if unread:
            return f"{unread[0]} lasts between episodes, and can be neither saved nor compared"
        return None


def _checksums(layers: Iterable[Any], all_layers: list[Any]) -> dict[str, int | None]:
    return {
        f"{owner}.{name}": _Checksum(all_layers).of(value)
        for owner, layer in by_name(layers).items()
        for name, value in vars(layer).items()
        if name not in _NO_STATE and not (isinstance(value, str) and is_secret(name))
    }


class _Enough(Exception):
    pass


class _Checksum(pickle.Pickler):
    """Pickle knows how to walk any object. Its bytes are summed, never stored or loaded."""

    def __init__(self, layers: list[Any]) -> None:
        super().__init__(self, protocol=5)
        self._layers = {id(layer) for layer in layers}
        self._sum = self._size = 0
        self._temporary = tempfile.gettempdir() + os.sep

    def of(self, value: Any) -> int | None:
        # Fast mode ignores which equal objects are one object, but cannot follow a cycle.
        for fast in (True, False):
            self.fast, self._sum, self._size = fast, 0, 0
            with suppress(Exception):
                with suppress(_Enough):
                    self.dump(value)
                return self._sum
        return None

    def persistent_id(self, value: Any) -> Any:
        if id(value) in self._layers or callable(value) or isinstance(value, gym.Space):
            return "no state"
        # Each copy has its own, as when it writes out a model for MuJoCo to read.
        if isinstance(value, str | PurePath) and str(value).startswith(self._temporary):
            return "a temporary file"
        # The order of a set differs between processes.
        return str(sorted(map(repr, value))) if isinstance(value, set | frozenset) else None

    def write(self, data: Any) -> None:
        view = pickle.PickleBuffer(data).raw()[: _MAX_BYTES - self._size]
        self._sum, self._size = zlib.crc32(view, self._sum), self._size + len(view)
        if self._size == _MAX_BYTES:
            raise _Enough
