"""Reads a file of torch's tensors, and nothing else that such a file may hold."""

import io

import torch

from twinrl.backends.tensor import Array
from twinrl.errors import UsageError


def read_tensors(data: bytes) -> dict[str, Array]:
    try:
        found = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
        return {name: x.detach().double().numpy() for name, x in (found or {}).items()}
    except Exception as error:
        # torch's own message advises a way of loading that would run the file.
        raise UsageError("its weights are damaged, or hold more than tensors") from error
