"""An agent's answers outside training: actions, probabilities and values."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from twinrl.backends.tensor import Array
from twinrl.common.agents.rows import choose_by_rows, is_overridden
from twinrl.common.core import masks
from twinrl.common.envs.task import Task
from twinrl.errors import UsageError


class Acting(ABC):
    """The part of `Agent` that acts. Users give it what environments give them."""

    name: ClassVar[str]
    task: Task
    #: For `act` alone, so that sampling never changes training.
    _acting_rng: np.random.Generator

    # What an algorithm defines, for batches of encoded observations.

    @abstractmethod
    def exploit(self, obs: Array, mask: Array, rngs: Sequence[np.random.Generator]) -> Array:
        """Choose the best actions or, given a generator for each row, those of evaluation."""

    def sample_actions(self, obs: Array, mask: Array, rng: np.random.Generator) -> Array:
        raise UsageError(
            f"the policy of {self.name} is deterministic, so act cannot sample from it"
        )

    def probabilities_of(self, obs: Array, mask: Array) -> list[Array]:
        """For each discrete choice, the (batch, options) probabilities of `sample_actions`."""
        raise UsageError(f"{self.name} gives no probabilities")

    def values_of(self, obs: Array, mask: Array) -> Array:
        raise UsageError(f"{self.name} gives no state values")

    def policy(self, obs: Array, mask: Array, rng: np.random.Generator | None) -> Any:
        """Choose one action: as in evaluation, or with no `rng` the best one.

        If it is overridden, it takes the place of `exploit`.
        """
        return self.exploit(obs[None], mask[None], [] if rng is None else [rng])[0]

    def _exploit(self, obs: Array, mask: Array, rngs: Sequence[np.random.Generator]) -> Array:
        if is_overridden(self.policy, Acting.policy):
            return choose_by_rows(self.policy, obs, mask, rngs)
        return self.exploit(obs, mask, rngs)

    # What users call.

    def act(self, obs: Any, mask: Any = None, *, sample: bool = False) -> Any:
        """Return the best legal action, or a sample of the policy. A batch gives a batch."""
        query = Query.read(self.task, obs, mask)
        if sample:
            actions = self.sample_actions(query.obs, query.mask, self._acting_rng)
        else:
            actions = self._exploit(query.obs, query.mask, [])
        decoder = self.task.actions
        return decoder.decode(actions)[0] if query.is_single else decoder.decode_batch(actions)

    def action_probabilities(self, obs: Any, mask: Any = None) -> Any:
        """How likely `act` is to sample each action. Several choices give a list, one for each."""
        if not self.task.actions.choices:
            raise UsageError(f"{self.task.id} has continuous actions, which have no probabilities")
        query = Query.read(self.task, obs, mask)
        found = [query.answer(x) for x in self.probabilities_of(query.obs, query.mask)]
        return found[0] if self.task.is_discrete else found

    def state_values(self, obs: Any, mask: Any = None) -> Any:
        """The discounted return that it expects from one observation, or from each of a batch."""
        query = Query.read(self.task, obs, mask)
        return query.answer(self.values_of(query.obs, query.mask))


class Query(NamedTuple):
    """What a user asks about: observations and masks, one or a batch."""

    obs: Array
    mask: Array
    is_single: bool

    @classmethod
    def read(cls, task: Task, obs: Any, mask: Any) -> "Query":
        batch, is_single = task.observations.encode_batch(obs)
        if mask is None and task.actions.choices:
            mask = _mask_in(task, obs)
        given = [mask] * len(batch) if is_single or mask is None else masks.rows_of(mask)
        if len(given) != len(batch):
            raise UsageError(f"{len(batch)} observations need as many masks, not {len(given)}")
        return cls(batch, np.array([task.actions.legal(one) for one in given]), is_single)

    def answer(self, batch: Array) -> Any:
        return batch[0] if self.is_single else batch


def _mask_in(task: Task, obs: Any) -> Any:
    key = masks.key_in_observations(task.spaces.observation, task.spaces.action)
    if key is None:
        return None
    mask = [one[key] for one in obs] if isinstance(obs, list) else obs[key]
    if task.observations.frames == 1:
        return mask
    frame_axis = -1 - len(task.spaces.observation[key].shape)  # type: ignore[index]
    return np.take(mask, -1, axis=frame_axis)
