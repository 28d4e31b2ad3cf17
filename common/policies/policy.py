"""What every policy is, and the one that gives another a memory."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

import numpy as np

from twinrl.backends import Network, Spec, Tensor
from twinrl.backends.tensor import Array
from twinrl.common.core.steps import Steps
from twinrl.common.nets.recurrence import Recurrence
from twinrl.errors import UsageError

NOTHING: Mapping[str, Any] = MappingProxyType({})


class Mode(NamedTuple):
    """Why a policy is asked to act.

    Attributes:
        kind: "explore" in training, where there is a row for each environment; "evaluate" in an
            evaluation; and "sample" or "best" for `act`.
        rngs: A generator for each row to evaluate, or one to sample. To explore there is none.
    """

    kind: Literal["explore", "evaluate", "sample", "best"]
    rngs: Sequence[np.random.Generator] = ()


EXPLORE, BEST = Mode("explore"), Mode("best")


class Decision(NamedTuple):
    """A policy's `action` and its next `state` for each row, and any columns of `extras`.

    The extras travel with the steps into the memory, and so reach preparers and losses.
    """

    action: Array
    state: Array
    extras: Mapping[str, Array] = NOTHING


class Policy(ABC):
    """Chooses actions, and knows nothing of learning. Define `act`.

    Attributes:
        extras: A `Spec` for a row of each column that `act` or `observe` adds to the steps.
        networks: All that a worker needs. The agent sets it to those that `make_policy` made.
    """

    extras: Mapping[str, Spec] = NOTHING
    networks: Sequence[Network] = ()

    def initial_state(self, count: int) -> Array:
        """The state with which `count` episodes begin. Without memory its width is 0."""
        return np.zeros((count, 0), np.float32)

    @abstractmethod
    def act(self, obs: Array, mask: Array, state: Array, mode: Mode) -> Decision:
        """Choose for each row of the encoded `obs`, its `mask` and its `state`, as `mode` says."""

    def observe(self, steps: Steps) -> Steps:
        """See the `steps` of training, as to reset noise, and return them with any extras.

        Under --collectors, each worker's copy sees its own steps, and the learner's sees all.
        """
        return steps

    def probabilities(self, obs: Array, mask: Array) -> list[Array] | None:
        """For each discrete choice, how likely a sample for `obs` and `mask` is each option."""
        return None

    def q_values(self, obs: Array, mask: Array) -> Array | None:
        """Each action's value for `obs` and `mask`, if the policy chooses by them."""
        return None

    def export(self, obs: Tensor) -> dict[str, Tensor]:
        """The named outputs that an exported file computes from `obs`."""
        raise UsageError(f"{type(self).__name__} cannot be exported, since it defines no export")


class PolicyWrapper(Policy):
    """Passes every call on to `policy`, which it keeps as `self.policy`. Override what differs."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.extras = {**policy.extras, **self.extras}

    def initial_state(self, count: int) -> Array:
        return self.policy.initial_state(count)

    def act(self, obs: Array, mask: Array, state: Array, mode: Mode) -> Decision:
        return self.policy.act(obs, mask, state, mode)

    def observe(self, steps: Steps) -> Steps:
        return self.policy.observe(steps)

    def probabilities(self, obs: Array, mask: Array) -> list[Array] | None:
        return self.policy.probabilities(obs, mask)

    def q_values(self, obs: Array, mask: Array) -> Array | None:
        return self.policy.q_values(obs, mask)

    def export(self, obs: Tensor) -> dict[str, Tensor]:
        return self.policy.export(obs)


class Recurrent(PolicyWrapper):
    """Only `act` takes observations. The other methods take what the recurrence made of them."""

    def __init__(self, policy: Policy, recurrence: Recurrence) -> None:
        if policy.initial_state(1).size:
            raise UsageError("--recurrent cannot be used with a policy that has a state of its own")
        super().__init__(policy)
        self._recurrence = recurrence

    def initial_state(self, count: int) -> Array:
        return np.zeros((count, self._recurrence.width), np.float32)

    def act(self, obs: Array, mask: Array, state: Array, mode: Mode) -> Decision:
        features, after = self._recurrence.step(obs, state)
        action, _, extras = self.policy.act(features, mask, state[:, :0], mode)
        return Decision(action, after, extras)
