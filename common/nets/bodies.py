"""Finds the network that the `network` setting names, and tells one from another."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from twinrl.backends import Backend, Function, Layers, Network, Spec, Tensor
from twinrl.backends.imported.network import ImportedNetwork
from twinrl.backends.tensor import Array, Shape
from twinrl.common.core import naming, seeding
from twinrl.common.core.observations import Observations
from twinrl.common.nets.attention import attention
from twinrl.common.nets.board_lines import board_lines
from twinrl.common.nets.impala import impala
from twinrl.common.nets.torsos import Body, HiddenLayers, NetworkConfig
from twinrl.errors import UsageError

#: What --network takes besides module:function.
NAMED: dict[str, Body] = {"impala": impala, "attention": attention, "board-lines": board_lines}


def find_body(given: Any) -> Body:
    """`given` is a name, or the network itself."""
    body = given
    if isinstance(given, str):
        body = NAMED.get(given) or naming.find(given, "network")
    if hasattr(body, "forward") and hasattr(body, "state_dict"):
        raise UsageError(f"the network {name_of(given)} is a torch module; use twinrl.from_torch")
    if not callable(body):
        raise UsageError(f"the network {given} is not a function; name it as module:function")
    found: Body = body
    return found


def name_of(body: Any) -> str:
    if isinstance(body, str):
        return body
    return f"<{body.name}>" if isinstance(body, ImportedNetwork) else naming.name_of(body)


def sample_of(
    body: Body, config: NetworkConfig, observations: Observations, backend: Backend
) -> list[float]:
    """A few numbers that it computes from made-up weights and inputs, whatever its training."""

    def forward(layers: Layers, obs: Tensor) -> Tensor:
        return HiddenLayers(layers, config, observations, body).features(obs, ())

    def made_up(purpose: str, shape: Shape) -> Array:
        return seeding.generator(0, purpose).uniform(-1, 1, shape).astype(np.float32)

    spec, rng = Spec(observations.spec.shape).batched(), np.random.default_rng(0)
    network = Network(backend, "sample", forward, [spec], rng)
    weights = {}
    for key, parameter in network.parameters.items():
        values = made_up(key, parameter.shape)
        # A buffer may be a variance.
        weights[key] = values / values.size**0.25 if parameter.trainable else 1 + values / 2
    network.load_state(weights)
    function = Function(backend, lambda obs: network(obs), {"obs": spec}, rng)
    features = function(obs=made_up("inputs", spec.resolve(2))).ravel()
    sample: list[float] = np.nan_to_num(made_up("sums", (8, len(features))) @ features).tolist()
    return sample


def samples_agree(first: Sequence[float] | None, second: Sequence[float] | None) -> bool:
    """Up to the backends' rounding."""
    if first is None or second is None:
        return True
    return math.dist(first, second) <= 1e-3 * math.hypot(*first) + 1e-6
