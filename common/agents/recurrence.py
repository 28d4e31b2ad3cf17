"""The part of a policy that remembers: hidden layers, and then a recurrent cell.

The rest of the policy has no state. It is given the cell's output in place of the observation.
"""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, cast

from twinrl.backends import Function, Layers, Network, Spec, Tensor
from twinrl.backends.tensor import Array
from twinrl.common.core.batches import in_batches, rounded_size
from twinrl.common.nets.recurrent import CELLS, RecurrentConfig
from twinrl.common.training.carry import Carry
from twinrl.errors import UsageError

if TYPE_CHECKING:
    from twinrl.common.agents.agent import Agent

Torso = Callable[[Layers, Tensor], Tensor]

#: A user's own version of these would take the cell's output for an observation, or lose the state.
_STATELESS_HOOKS = ("explore", "exploit", "policy", "observe")


class Recurrence:
    """`torso` maps a batch of encoded observations to the (batch, features) that the cell takes."""

    def __init__(self, agent: "Agent[Any]", torso: Torso) -> None:
        kind, obs = agent.config.recurrent, agent.env_spec.observations.spec
        self._cell_type, self._name, self._torso = CELLS[kind], kind, torso
        self._num_envs = agent.config.num_envs
        #: Of the cell's output, which is also the first columns of a state.
        self.size: int = agent.config.recurrent_size
        #: Of a state.
        self.width = self.size * self._cell_type.num_parts
        state = Spec((self.width,))
        self.network = agent.make_network("recurrent", self._forward, obs, state)
        inputs = {"obs": obs.batched(), "state": state.batched()}
        self._next_state = Function(
            agent.backend,
            lambda obs, state: self.network(obs, state),
            inputs,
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


def add_recurrence(agent: "Agent[Any]", torso: Torso) -> Recurrence | None:
    """If the settings ask for one, make it, and have the collector carry its state."""
    if not isinstance(agent.config, RecurrentConfig) or not agent.config.recurrent:
        return None
    _refuse_stateless_hooks(agent)
    recurrence = Recurrence(agent, torso)
    agent.collector.carry = agent.keep("carry", Carry(recurrence, agent.config.num_envs))
    return recurrence


def _refuse_stateless_hooks(agent: "Agent[Any]") -> None:
    for hook in _STATELESS_HOOKS:
        if not getattr(agent, hook).__module__.startswith("twinrl."):
            raise UsageError(
                f"{agent.name} cannot be --recurrent, since it has its own {hook}, "
                "which is given no state"
            )
