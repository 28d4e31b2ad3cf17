"""Reads pickles of a few known classes as plain records. No class or function is ever looked up."""

import io
import pickle
from typing import Any

import numpy as np

from twinrl.backends.tensor import Array
from twinrl.errors import UsageError

_SPACES = ("Box", "Dict", "Discrete", "MultiBinary", "MultiDiscrete", "Tuple")
#: By the package that they are in.
_KNOWN = {
    "stable_baselines3": ("VecNormalize", "RunningMeanStd", "TrainFreq", "TrainFrequencyUnit"),
    "gymnasium": _SPACES,
    "gym": (*_SPACES, "RandomNumberGenerator", "_generator_ctor"),
    "collections": ("OrderedDict",),
    "numpy": (
        *("dtype", "ndarray", "scalar", "_reconstruct", "_frombuffer"),
        *("__generator_ctor", "__bit_generator_ctor", "__randomstate_ctor", "PCG64"),
        *("SeedSequence", "__pyx_unpickle_SeedSequence"),
    ),
}


class Record(dict[Any, Any]):
    """What would have been an object: what it was to be made from, and its state."""

    name = ""
    arguments: tuple[Any, ...]
    state: Any = None

    def __new__(cls, *arguments: Any) -> "Record":
        record = super().__new__(cls)
        record.arguments = arguments
        return record

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Reader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name not in _KNOWN.get(module.partition(".")[0], ()):
            raise UsageError(f"it names {module}.{name}, which such a file never needs")
        return type("Record", (Record,), {"name": name})


def read_records(data: bytes) -> Any:
    return _Reader(io.BytesIO(data)).load()


def as_array(value: Any) -> Array:
    """From a number, or from the record of one of NumPy's floats or arrays of floats."""
    if not isinstance(value, Record):
        return np.array(float(value))
    if value.name == "scalar":
        (dtype, data), shape, order = value.arguments, (), "C"
    elif value.name == "_frombuffer":
        data, dtype, shape, order = value.arguments
    else:
        _, shape, dtype, by_columns, data = value.state
        order = "F" if by_columns else "C"
    kind = {"f4": "<f4", "f8": "<f8"}[dtype.arguments[0]]
    layout: Any = order
    return np.frombuffer(data, kind).reshape(shape, order=layout)
