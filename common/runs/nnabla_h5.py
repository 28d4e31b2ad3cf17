"""Weights as `nnabla.save_parameters` writes them, read and written with h5py alone."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from twinrl.backends import Network
from twinrl.backends.network import named_weights
from twinrl.backends.state import check_arrays
from twinrl.backends.tensor import Array, Shape
from twinrl.common.core.extras import require_extra
from twinrl.common.runs.files import NOTES
from twinrl.errors import UsageError

require_extra("h5py", "an .h5 file needs")
import h5py  # noqa: E402


def h5_names(networks: Sequence[Network]) -> dict[str, str]:
    """nnabla's name for each parameter: `q_func/fc1/weight` is `q_func/fc1/affine/W` there."""
    names = {}
    for network in networks:
        for key, parameter in network.parameters.items():
            layer, _, leaf = key.rpartition("/")
            weight = network.parameters.get(f"{layer}/weight")
            names[parameter.name] = parameter.name
            if weight is not None and weight.ndim in (2, 4) and leaf in ("weight", "bias"):
                kind = "conv" if weight.ndim == 4 else "affine"
                names[parameter.name] = (
                    f"{network.name}/{layer}/{kind}/{'W' if leaf == 'weight' else 'b'}"
                )
    return names


def read_h5(path: Path, shapes: Mapping[str, Shape]) -> dict[str, Array]:
    """Read exactly the named arrays. A target network's copies of them are passed over."""
    try:
        with h5py.File(path, "r") as file:
            names: list[str] = []
            file.visit(names.append)
            datasets = {
                name: file[name]
                for name in names
                if isinstance(file[name], h5py.Dataset)
                and not (name.startswith("target_") and name.removeprefix("target_") in shapes)
            }
            check_arrays(datasets, shapes)
            return {name: np.asarray(dataset, np.float32) for name, dataset in datasets.items()}
    except (OSError, TypeError) as error:
        raise UsageError(f"it is not a readable nnabla .h5 file ({error})") from error


def read_h5_notes(path: Path) -> str | None:
    try:
        with h5py.File(path, "r") as file:
            notes: str | None = file.attrs.get(NOTES)
            return notes
    except OSError as error:
        raise UsageError(f"it is not a readable nnabla .h5 file ({error})") from error


def write_h5(path: Path, networks: Sequence[Network], notes: Mapping[str, Any]) -> None:
    names, arrays = h5_names(networks), named_weights(networks)
    parameters = [parameter for network in networks for parameter in network.parameters.values()]
    with h5py.File(path, "w") as file:
        # nnabla passes over the root's attributes.
        file.attrs[NOTES] = json.dumps(notes)
        for index, parameter in enumerate(parameters):
            dataset = file.create_dataset(names[parameter.name], data=arrays[parameter.name])
            dataset.attrs.update({"need_grad": parameter.trainable, "index": index})
