"""Asks an environment what each action would leave behind, before chance has its turn."""

import numpy as np

from twinrl.backends.tensor import Array
from twinrl.common.core.values import BadValue, as_numbers, require_finite, shown
from twinrl.common.envs.simulators.outputs import blaming
from twinrl.common.envs.spec import EnvironmentSpec
from twinrl.errors import UsageError


def afterstates_of(env_spec: EnvironmentSpec, obs: Array) -> tuple[Array, Array]:
    """For `obs` of `env_spec`, return encoded (batch, actions, ...) afterstates, and rewards."""
    method, observations = env_spec.traits.afterstates, env_spec.observations
    if method is None:
        raise UsageError(
            f"{env_spec.id} has no method afterstates(observations), or has a wrapper around it "
            "that changes observations, actions or rewards; see docs/2048.md"
        )
    rows = len(obs), env_spec.num_actions
    with blaming(env_spec.id, "in afterstates"):
        boards, rewards = _checked(method(observations.decode(obs)), rows, env_spec)
        encoded = observations.encode_rows(boards.reshape(-1, *boards.shape[2:]), rewards.size)
        return encoded.reshape(*rows, *obs.shape[1:]), require_finite(rewards, "a reward is")


def _checked(
    result: object, rows: tuple[int, int], env_spec: EnvironmentSpec
) -> tuple[Array, Array]:
    wanted = (*rows, *(env_spec.spaces.observation.shape or ())), rows
    if isinstance(result, tuple | list) and len(result) == 2:
        boards, rewards = map(as_numbers, result)
        if boards is not None and rewards is not None:
            if (boards.shape, rewards.shape) == wanted:
                return boards, rewards.astype(np.float32)
            result = boards.shape, rewards.shape
    raise BadValue(
        f"afterstates must return boards and rewards of the shapes {wanted}, not {shown(result)}"
    )
