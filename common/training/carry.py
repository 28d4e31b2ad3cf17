"""Carries a recurrent policy's state from step to step, for each training environment."""

import numpy as np

from twinrl.backends.state import State, check_arrays
from twinrl.backends.tensor import Array
from twinrl.common.core.protocols import Envs, Recurrent
from twinrl.common.core.steps import Steps
from twinrl.common.envs.simulators.local import LocalEnvs
from twinrl.common.envs.vectors.vector import VectorEnvs


class Carry:
    """A state moves on only when its step comes back.

    So an environment that sits a round out keeps its state, and so does one whose step fails.
    """

    def __init__(self, recurrent: Recurrent, num_envs: int) -> None:
        self._recurrent = recurrent
        #: Each environment's state before its next step, and after it.
        self._before = np.zeros((num_envs, recurrent.width), np.float32)
        self._after = self._before.copy()

    def see(self, obs: Array) -> Array:
        """Return what the policy chooses this round's actions from."""
        features, self._after = self._recurrent.step(obs, self._before)
        return features

    def move_on(self, steps: Steps) -> Steps:
        """Return the steps, with the state from before each as the extra column "state"."""
        before = self._before[steps.env]
        # A lost life is terminal but not last. The game goes on, and so does what is known of it.
        self._before[steps.env] = np.where(steps.last[:, None], 0, self._after[steps.env])
        return steps.with_extras(state=before)

    def forget_restarted(self, envs: Envs) -> None:
        """Before the first round after a `start` or a `restore`, which may begin new episodes."""
        if isinstance(envs, VectorEnvs):
            lengths = [envs.numbers_so_far(env)["length"] for env in range(envs.count)]
        elif isinstance(envs, LocalEnvs):
            lengths = [len(running.taken) for running in envs.running_episodes]
        else:
            # The others cannot be saved, so they all start again.
            lengths = [0] * len(self._before)
        self._before[np.equal(lengths, 0)] = 0

    def state(self) -> State:
        return {"before": self._before.copy(), "after": self._after.copy()}

    def load_state(self, state: State) -> None:
        check_arrays(state, dict.fromkeys(("before", "after"), self._before.shape))
        self._before, self._after = state["before"].copy(), state["after"].copy()
