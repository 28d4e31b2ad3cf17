"""Weights as safetensors files, in the backend-neutral layout."""

import json
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from twinrl.backends import Network
from twinrl.backends.network import named_weights
from twinrl.backends.state import check_arrays
from twinrl.backends.tensor import Array
from twinrl.common.core.habits import refuse_model_zip
from twinrl.common.core.writing import write_atomically
from twinrl.common.runs.files import FORMAT_VERSION, NOTES, check_version, require_utf8
from twinrl.errors import NonFiniteError, UsageError

LATEST, BEST = "model.safetensors", "best.safetensors"
#: In the metadata of what `Agent.save` writes: the part of a config.json that builds the agent.
DESCRIPTION = "twinrl_agent"


def save_weights(
    path: Path, networks: Sequence[Network], metadata: dict[str, str], notes: Mapping[str, Any]
) -> None:
    arrays = named_weights(networks)
    if name := _first_non_finite(arrays):
        raise NonFiniteError(f"{name} is not finite, so {path} was not written")
    metadata = {"format_version": str(FORMAT_VERSION), "crc32": _checksum(arrays), **metadata}
    metadata[NOTES] = json.dumps(notes)
    write_atomically(path, safetensors.numpy.save(arrays, metadata))


def weights_in(path: Path, best: bool = False) -> Path:
    """The file that is meant by a run folder, or by a file."""
    require_utf8(path)
    refuse_model_zip(path)
    if not path.is_dir():
        if best:
            raise UsageError(f"only a run folder has best weights, and {path} is not one")
        return path
    if best and not (path / BEST).exists():
        raise UsageError(f"{path} has no {BEST}, which is written after each evaluation")
    return path / (BEST if best else LATEST)


class Stamp(NamedTuple):
    """When weights were saved and, for a run's best, what they scored then."""

    step: int | None = None
    score: float | None = None


def read_stamp(path: Path) -> Stamp:
    """Files that are missing, damaged or from elsewhere have an empty one."""
    with suppress(UsageError, KeyError, ValueError), _opened(path) as file:
        metadata = file.metadata() or {}
        score = float(metadata["eval_return"]) if "eval_return" in metadata else None
        return Stamp(int(metadata["step"]), score)
    return Stamp()


def holds_weights_of(path: Path, networks: Sequence[Network]) -> bool:
    with suppress(UsageError):
        return _checksum(_read_safetensors(path)) == _checksum(named_weights(networks))
    return False


def checksum_of(path: Path) -> str:
    """The same for the same weights, however their notes are written."""
    return (
        str(zlib.crc32(path.read_bytes())) if _is_h5(path) else _checksum(_read_safetensors(path))
    )


def read_notes(path: Path) -> dict[str, Any]:
    """The oldest files have none, and neither have those from elsewhere."""
    try:
        if _is_h5(path):
            from twinrl.common.runs.nnabla_h5 import read_h5_notes

            text = read_h5_notes(path)
        else:
            with _opened(path) as file:
                text = (file.metadata() or {}).get(NOTES)
        return dict(json.loads(text or "{}"))
    except (TypeError, ValueError) as error:
        raise UsageError(f"cannot load {path}: {error}") from error


def read_description(path: Path) -> dict[str, Any] | None:
    """Only the files of `Agent.save` have one."""
    if _is_h5(path) or not path.is_file():
        return None
    try:
        with _opened(path) as file:
            text = (file.metadata() or {}).get(DESCRIPTION)
        found = None if text is None else dict(json.loads(text))
    except (TypeError, ValueError) as error:
        raise UsageError(f"cannot load {path}: {error}") from error
    kinds = {"algorithm": str, "settings": dict, "environment": dict}
    if found is not None and not all(isinstance(found.get(k), x) for k, x in kinds.items()):
        raise UsageError(f"cannot load {path}: the description of its agent is damaged")
    return found


def load_weights(
    path: Path,
    networks: Sequence[Network],
    adopt: Callable[[dict[str, Array]], dict[str, Array]] | None = None,
) -> None:
    """Load all of the networks, or none of them.

    `adopt` turns another algorithm's arrays into those of some of the networks.
    """
    shapes = {p.name: p.shape for net in networks for p in net.parameters.values()}
    try:
        if _is_h5(path):
            from twinrl.common.runs.nnabla_h5 import h5_names, read_h5

            names = h5_names(networks)
            found = read_h5(path, {names[name]: shape for name, shape in shapes.items()})
            arrays = {name: found[names[name]] for name in shapes}
        else:
            arrays = _read_safetensors(path)
            arrays = named_weights(networks) | adopt(arrays) if adopt else arrays
            check_arrays(arrays, shapes)
    except UsageError as error:
        raise UsageError(f"cannot load {path}: {error}") from error
    if name := _first_non_finite(arrays):
        raise UsageError(f"{name} in {path} is not finite")
    for network in networks:
        network.load_state({key: arrays[p.name] for key, p in network.parameters.items()})


def _is_h5(path: Path) -> bool:
    return path.suffix.lower() in (".h5", ".hdf5")


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            yield file
    except (OSError, TypeError, safetensors.SafetensorError) as error:
        raise UsageError(f"it cannot be read as safetensors weights ({error})") from error


def _read_safetensors(path: Path) -> dict[str, Array]:
    with _opened(path) as file:
        metadata = file.metadata() or {}
        check_version(metadata.get("format_version", FORMAT_VERSION), path)
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    if metadata.get("crc32") not in (None, _checksum(arrays)):
        raise UsageError("it is damaged: its weights do not match their checksum")
    return arrays


def _checksum(arrays: dict[str, Array]) -> str:
    return str(zlib.crc32(b"".join(arrays[name].tobytes() for name in sorted(arrays))))


def _first_non_finite(arrays: dict[str, Array]) -> str | None:
    return next((name for name, array in arrays.items() if not np.isfinite(array).all()), None)
