"""An agent's answers outside training: actions, probabilities and values."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from twinrl.backends.tensor import Array, Spec, Tensor
from twinrl.common.agents.actor_state import ActorState
from twinrl.common.agents.recurrence import Recurrence
from twinrl.common.agents.rows import choose_by_rows, is_overridden
from twinrl.common.core import masks
from twinrl.common.envs.spec import EnvironmentSpec
from twinrl.common.runs.export import Inputs
from twinrl.errors import UsageError


class Acting(ABC):
    """The part of `Agent` that acts. Users give it what environments give them."""

    name: ClassVar[str]
    env_spec: EnvironmentSpec
    #: For `act` alone, so that sampling never changes training.
    _acting_rng: np.random.Generator
    #: The part of the policy that remembers, if it has one.
    recurrence: Recurrence | None = None
    #: Whether a state's value is that of its best legal action.
    values_need_masks: ClassVar[bool] = False

    @property
    def policy_input(self) -> Spec:
        """A row of the `obs` that hooks get: an encoded observation, or the recurrence's output."""
        return Spec((self.recurrence.size,)) if self.recurrence else self.env_spec.observations.spec

    # What an algorithm defines, for batches of those.

    @abstractmethod
    def exported(self, obs: Tensor) -> dict[str, Tensor]:
        """What an exported policy computes."""

    @abstractmethod
    def exploit(self, obs: Array, mask: Array, rngs: Sequence[np.random.Generator]) -> Array:
        """Choose the best action for each row of `obs` and `mask`.

        Given `rngs`, with a generator for each row, choose as in evaluation.
        """

    def sample_actions(self, obs: Array, mask: Array, rng: np.random.Generator) -> Array:
        raise UsageError(
            f"the policy of {self.name} is deterministic, so act cannot sample from it"
        )

    def probabilities_of(self, obs: Array, mask: Array) -> list[Array]:
        """For each discrete choice, the (batch, options) probabilities of `sample_actions`."""
        raise UsageError(f"{self.name} gives no probabilities")

    def values_of(self, obs: Array, mask: Array) -> Array:
        raise UsageError(f"{self.name} gives no state values")

    def without_bonus(self, values: Tensor, mask: Tensor | None = None) -> Tensor:
        """Take from each action's value what the learner has added to its reward."""
        return values

    @abstractmethod
    def reward_scale(self) -> float:
        """From the units that values are learnt in to the task's own."""

    def policy(self, obs: Array, mask: Array, rng: np.random.Generator | None) -> Any:
        """Choose one action for `obs` and `mask`: as in evaluation, or with no `rng` the best one.

        If it is overridden, it takes the place of `exploit`.
        """
        return self.exploit(obs[None], mask[None], [] if rng is None else [rng])[0]

    def _exploit(self, obs: Array, mask: Array, rngs: Sequence[np.random.Generator]) -> Array:
        if is_overridden(self.policy, Acting.policy):
            return choose_by_rows(self.policy, obs, mask, rngs)
        return self.exploit(obs, mask, rngs)

    # What an export holds.

    def export_inputs(self, named: bool) -> Inputs:
        return Inputs(
            self.env_spec.observations, self.env_spec.spaces.observation, named, self._state_width
        )

    def _whole_policy(self, obs: Tensor, *state: Tensor) -> dict[str, Tensor]:
        if not self.recurrence:
            return self._in_task_units(self.exported(obs))
        features, after = self.recurrence.traced_step(obs, *state)
        return self._in_task_units(self.exported(features)) | {"next_state": after}

    def _in_task_units(self, outputs: dict[str, Tensor]) -> dict[str, Tensor]:
        if "q_values" not in outputs:
            return outputs
        values, scale = self.without_bonus(outputs["q_values"]), self.reward_scale()
        return outputs | {"q_values": values if scale == 1 else values * scale}

    # What users call.

    def actor_state(self, num_envs: int = 1) -> ActorState:
        """A recurrent agent's state for new episodes in `num_envs` environments."""
        return ActorState(num_envs, self._state_width)

    def act(
        self, obs: Any, mask: Any = None, *, sample: bool = False, state: ActorState | None = None
    ) -> Any:
        """Return the best legal action, or a sample of the policy. A batch gives a batch.

        Args:
            obs: One observation as the environment gives it, a list of them, or a batch.
            mask: The legal actions, or True if all are. An agent that learns under masks needs it,
                unless the observation holds one.
            sample: Whether to sample the policy. That never changes training.
            state: For a recurrent agent, the result of `actor_state`. It is advanced in place,
                which no other method does.
        """
        query = self._query(obs, mask, state)
        if sample:
            actions = self.sample_actions(query.obs, query.mask, self._acting_rng)
        else:
            actions = self._exploit(query.obs, query.mask, [])
        if state and query.next_state is not None:
            state.array = query.next_state
        decoder = self.env_spec.actions
        return decoder.decode(actions)[0] if query.is_single else decoder.decode_batch(actions)

    def action_probabilities(
        self, obs: Any, mask: Any = None, *, state: ActorState | None = None
    ) -> Any:
        """How likely `act` is to sample each action. Several choices give a list, one for each.

        `obs`, `mask` and `state` are as in `act`.
        """
        if not self.env_spec.actions.choices:
            raise UsageError(
                f"{self.env_spec.id} has continuous actions, which have no probabilities"
            )
        query = self._query(obs, mask, state)
        found = [query.answer(x) for x in self.probabilities_of(query.obs, query.mask)]
        return found[0] if self.env_spec.is_discrete else found

    def state_values(self, obs: Any, mask: Any = None, *, state: ActorState | None = None) -> Any:
        """The expected discounted return. `obs`, `mask` and `state` are as in `act`."""
        query = self._query(obs, mask, state, self.values_need_masks)
        return query.answer(
            self.state_values_of(query.obs, query.mask) * np.float32(self.reward_scale())
        )

    def state_values_of(self, obs: Array, mask: Array) -> Array:
        """As `values_of`, without any bonus."""
        return self.values_of(obs, mask)

    @property
    def _state_width(self) -> int:
        return self.recurrence.width if self.recurrence else 0

    def _query(
        self, obs: Any, mask: Any, state: ActorState | None, needs_mask: bool = True
    ) -> "Query":
        query = Query.read(self.env_spec, obs, mask, needs_mask)
        seen, next_state = self._see(query.obs, state)
        return query._replace(obs=seen, next_state=next_state)

    def _see(self, obs: Array, state: ActorState | None) -> tuple[Array, Array | None]:
        """Return the `policy_input` for encoded observations, and any state after them."""
        if state is not None:
            self._check_state(state, len(obs))
        if not self.recurrence:
            return obs, None
        if state is None:
            count = "" if len(obs) == 1 else len(obs)
            raise UsageError(
                f"this {self.name} is recurrent, so it needs a state. Make one with state = "
                f"agent.actor_state({count}), pass state=state at every step, and call "
                "state.reset() when a new episode starts"
            )
        return self.recurrence.step(obs, state.array)

    def _check_state(self, state: Any, rows: int) -> None:
        if not isinstance(state, ActorState) or state.array.shape[1] != self._state_width:
            found = repr(state) if isinstance(state, ActorState) else f"a {type(state).__name__}"
            raise UsageError(f"state must come from this agent's actor_state(), but is {found}")
        if len(state.array) != rows:
            raise UsageError(
                f"the state is for {len(state.array)} environments, but the observations are "
                f"for {rows}; use agent.actor_state({rows})"
            )


class Query(NamedTuple):
    """What a user asks about: observations and masks, one or a batch."""

    obs: Array
    mask: Array
    is_single: bool
    next_state: Array | None = None

    @classmethod
    def read(cls, env_spec: EnvironmentSpec, obs: Any, mask: Any, needs_mask: bool) -> "Query":
        batch, is_single = env_spec.observations.encode_batch(obs)
        if mask is None and env_spec.actions.choices:
            mask = _mask_in(env_spec, obs)
        if mask is None and needs_mask and env_spec.needs_mask:
            raise UsageError(
                "this agent learns under action masks, and would choose illegal actions without "
                'one. Pass it, as in agent.act(obs, mask=info["action_mask"]) or '
                "mask=env.action_masks(), or give mask=True if every action is legal"
            )
        mask = None if mask is True else mask
        given = [mask] * len(batch) if is_single or mask is None else masks.rows_of(mask)
        if len(given) != len(batch):
            raise UsageError(f"{len(batch)} observations need as many masks, not {len(given)}")
        return cls(batch, np.array([env_spec.actions.legal(one) for one in given]), is_single)

    def answer(self, batch: Array) -> Any:
        return batch[0] if self.is_single else batch


def _mask_in(env_spec: EnvironmentSpec, obs: Any) -> Any:
    key = masks.key_in_observations(env_spec.spaces.observation, env_spec.spaces.action)
    if key is None:
        return None
    mask = [one[key] for one in obs] if isinstance(obs, list) else obs[key]
    if env_spec.observations.frames == 1:
        return mask
    frame_axis = -1 - len(env_spec.spaces.observation[key].shape)  # type: ignore[index]
    return np.take(mask, -1, axis=frame_axis)
