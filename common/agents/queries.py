"""What users ask an agent about: observations, masks and states, as environments give them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from twinrl.backends.tensor import Array
from twinrl.common.builder import Builder
from twinrl.common.core import masks
from twinrl.common.core.observations import Observations
from twinrl.common.envs.games.lineup import PlayerGroup
from twinrl.common.envs.spec import EnvironmentSpec
from twinrl.common.policies.policy import Policy
from twinrl.errors import UsageError


class ActorState:
    """What an agent remembers of the episodes in some environments. `act` moves it on, in place."""

    def __init__(self, num_envs: int, policy: Policy) -> None:
        if isinstance(num_envs, bool) or not isinstance(num_envs, int | np.integer) or num_envs < 1:
            raise UsageError(f"actor_state needs a number of environments, not {num_envs!r}")
        self._initial = policy.initial_state(num_envs)
        self._array = self._initial.copy()

    @property
    def array(self) -> Array:
        """A row for each environment. An exported policy takes the same array as its `state`."""
        return self._array

    @array.setter
    def array(self, given: Any) -> None:
        array = np.array(given, np.float32)
        if array.shape != self._array.shape:
            raise UsageError(f"this state has shape {self._array.shape}, not {array.shape}")
        if not np.isfinite(array).all():
            raise UsageError("a state must hold only finite numbers")
        self._array = array

    def reset(self, where: Any = True) -> None:
        """Start new episodes: in all environments, or in those whose flag in `where` is true."""
        rows = np.asarray(where)
        # Numbers could mean either flags or environments.
        if rows.dtype != bool or rows.shape not in ((), (len(self.array),)):
            raise UsageError(
                f"reset takes True or False for each of {len(self.array)} environments, "
                f"not {where!r}"
            )
        self.array = np.where(rows.reshape(-1, 1), self._initial, self.array)

    def __repr__(self) -> str:
        return f"ActorState(num_envs={len(self.array)}, width={self.array.shape[1]})"


class Query(NamedTuple):
    """A batch, encoded."""

    obs: Array
    mask: Array
    state: Array
    is_single: bool
    #: `obs`, or what a recurrent layer makes of it.
    policy_input: Callable[[], Array]

    def answer(self, batch: Array) -> Any:
        return batch[0] if self.is_single else batch


def read_query(
    builder: Builder,
    policy: Policy,
    obs: Any,
    mask: Any,
    state: ActorState | None,
    player: Any = None,
    needs_mask: bool = True,
    is_for_critic: bool = False,
) -> Query:
    env_spec, view, recurrence = builder.env_spec, builder.view, builder.recurrence
    if env_spec.group:
        if is_for_critic and env_spec.group.state is not None:
            raise UsageError("with --central-critic, values need more than a player's observation")
        obs = _with_seat(env_spec.group, obs, str(player), env_spec.observations.frames)
    if view and not is_for_critic:
        seen, is_single = view.observations.encode_batch(obs)
        batch = view.widen(seen)
    else:
        batch, is_single = env_spec.observations.encode_batch(obs)
    legal = _read_masks(env_spec, obs, mask, needs_mask, len(batch), is_single)
    before = _read_state(builder.name, policy.initial_state(len(batch)), state)
    return Query(
        batch,
        legal,
        before,
        is_single,
        lambda: recurrence.step(batch, before)[0] if recurrence else batch,
    )


def _with_seat(group: PlayerGroup, obs: Any, player: str, frames: int) -> Any:
    if isinstance(obs, list) and group.own.shape is None:
        return [_with_seat(group, one, player, frames) for one in obs]
    seen, is_single = Observations(group.own, frames).encode_batch(obs)
    shape = [len(seen)] * (not is_single) + [frames] * (frames > 1)
    return group.completed(obs, np.full(shape, group.names.index(player)))


def _read_masks(
    env_spec: EnvironmentSpec, obs: Any, mask: Any, is_needed: bool, rows: int, is_single: bool
) -> Array:
    if mask is None and env_spec.actions.choices:
        mask = _mask_in(env_spec, obs)
    if mask is None and is_needed and env_spec.needs_mask:
        raise UsageError(
            "this agent learns under action masks, and would choose illegal actions without "
            'one. Pass it, as in agent.act(obs, mask=info["action_mask"]) or '
            "mask=env.action_masks(), or give mask=True if every action is legal"
        )
    mask = None if mask is True else mask
    given = [mask] * rows if is_single or mask is None else masks.rows_of(mask)
    if len(given) != rows:
        raise UsageError(f"{rows} observations need as many masks, not {len(given)}")
    return np.array([env_spec.actions.legal(one) for one in given])


def _mask_in(env_spec: EnvironmentSpec, obs: Any) -> Any:
    key = masks.key_in_observations(env_spec.spaces.observation, env_spec.spaces.action)
    if key is None:
        return None
    mask = [one[key] for one in obs] if isinstance(obs, list) else obs[key]
    if env_spec.observations.frames == 1:
        return mask
    frame_axis = -1 - len(env_spec.spaces.observation[key].shape)  # type: ignore[index]
    return np.take(mask, -1, axis=frame_axis)


def _read_state(name: str, initial: Array, state: Any) -> Array:
    rows, width = initial.shape
    if state is None:
        if width:
            raise UsageError(
                f"this {name} is recurrent, so it needs a state. Make one with state = "
                f"agent.actor_state({'' if rows == 1 else rows}), pass state=state at every step, "
                "and call state.reset() when a new episode starts"
            )
        return initial
    if not isinstance(state, ActorState) or state.array.shape[1] != width:
        found = repr(state) if isinstance(state, ActorState) else f"a {type(state).__name__}"
        raise UsageError(f"state must come from this agent's actor_state(), but is {found}")
    if len(state.array) != rows:
        raise UsageError(
            f"the state is for {len(state.array)} environments, but the observations are "
            f"for {rows}; use agent.actor_state({rows})"
        )
    return state.array
