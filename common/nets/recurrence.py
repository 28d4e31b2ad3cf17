"""The part of a policy that remembers: hidden layers, and then a recurrent cell.

The rest of the policy has no state. It is given the cell's output in place of the observation.
"""

from collections.abc import Callable, Mapping
from typing import Any, cast

from twinrl.backends import Function, Layers, Network, Spec, Tensor
from twinrl.backends.tensor import Array
from twinrl.common.core.batches import in_batches, rounded_size
from twinrl.common.nets.recurrent import CELLS, RecurrentConfig
from twinrl.common.nets.torsos import Body


class Recurrence:
    """`torso` maps a batch of encoded observations to the (batch, features) that the cell takes."""

    def __init__(
        self, config: RecurrentConfig, obs: Spec, torso: Body, make_network: Callable[..., Network]
    ) -> None:
        assert config.recurrent
        self._cell_type, self._name, self._torso = CELLS[config.recurrent], config.recurrent, torso
        self._num_envs = config.num_envs
        #: Of the cell's output, which is also the first columns of a state.
        self.size = config.recurrent_size
        #: Of a state.
        self.width = self.size * self._cell_type.num_parts
        state = Spec((self.width,))
        self.network = make_network("recurrent", self._forward, obs, state)
        self._next_state = Function(
            self.network.backend,
            lambda obs, state: self.network(obs, state),
            {"obs": obs.batched(), "state": state.batched()},
            acts_on=self._num_envs,
        )

    def _forward(
        self, layers: Layers, obs: Tensor, state: Tensor, unroll: Mapping[str, Any] | None = None
    ) -> Any:
        cell = self._cell_type(layers, self._name, self.size)
        if unroll is None:
            return cell.step(self._torso(layers, obs), state)
        batch, time, *each = obs.shape
        features = self._torso(layers, obs.reshape(batch * time, *each))
        return cell.unroll(features.reshape(batch, time, -1), state, **unroll)

    def step(self, obs: Array, state: Array) -> tuple[Array, Array]:
        """Return the cell's output for a batch of observations, and the state after them."""
        size = len(obs) if len(obs) == self._num_envs else rounded_size(len(obs))
        after = in_batches(self._next_state, {"obs": obs, "state": state}, size)
        return after[:, : self.size].copy(), after

    def traced_step(self, obs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """As `step`, inside a graph."""
        after = self.network(obs, state)
        return after[:, : self.size], after

    def unroll(
        self,
        obs: Tensor,
        state: Tensor,
        first: Tensor | None = None,
        fresh: Tensor | None = None,
        network: Network | None = None,
    ) -> tuple[Tensor, Tensor]:
        """As `Cell.unroll`, from (batch, time, ...) observations. `network` may be a target."""
        both = (network or self.network)(obs, state, unroll={"first": first, "fresh": fresh})
        return cast("tuple[Tensor, Tensor]", both)
