"""Weights as `nnabla.save_parameters` writes them, read and written with h5py alone."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import h5py
import numpy as np

from twinrl.backends import Network
from twinrl.backends.network import named_weights
from twinrl.backends.state import check_arrays
from twinrl.backends.tensor import Array, Shape
from twinrl.errors import UsageError


def h5_names(networks: Sequence[Network]) -> dict[str, str]:
    """nnabla's name for each parameter: `q_func/fc1/weight` is `q_func/fc1/affine/W` there."""
    names = {}
    for network in networks:
        for key, parameter in network.parameters.items():
            layer, _, leaf = key.rpartition("/")
            weight = network.parameters.get(f"{layer}/weight")
            names[parameter.name] = parameter.name
            if weight is not None and leaf in ("weight", "bias"):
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


def write_h5(path: Path, networks: Sequence[Network]) -> None:
    names = h5_names(networks)
    arrays = named_weights(networks)
    with h5py.File(path, "w") as file:
        for index, (name, array) in enumerate(arrays.items()):
            dataset = file.create_dataset(names[name], data=array)
            dataset.attrs.update({"need_grad": True, "index": index})
