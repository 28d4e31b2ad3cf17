"""Standardises observations by their running moments."""

import numpy as np

from twinrl.backends import Layers, Network, Tensor, ops
from twinrl.backends.layers import filled
from twinrl.backends.tensor import Array
from twinrl.common.core.moments import EPS, LIMIT, merge_observations


def normalizer(layers: Layers, x: Tensor) -> Tensor:
    """A network that is never trained. So its moments are saved and exported with the weights."""
    layers.parameter("count", (1,), filled(0))
    mean = layers.parameter("mean", (1, *x.shape[1:]), filled(0))
    variance = layers.parameter("variance", (1, *x.shape[1:]), filled(1))
    return ops.clip(ops.stop_gradient((x - mean) * (1 / ops.sqrt(variance + EPS))), -LIMIT, LIMIT)


def fit_normalizer(network: Network, batch: Array, scale: float) -> None:
    moments = network.state()
    merged = merge_observations(moments | {"count": float(moments["count"][0])}, batch, scale)
    network.load_state(merged | {"count": np.array([merged["count"]])})
