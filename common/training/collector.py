"""The source of steps in online training: a policy that plays in some environments."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from twinrl.backends.tensor import Array
from twinrl.common.core.clock import Clock
from twinrl.common.core.protocols import Envs
from twinrl.common.core.steps import Steps
from twinrl.common.envs.spec import EnvironmentSpec
from twinrl.common.training.keeper import Keeper

log = logging.getLogger(__name__)


class Collector(Keeper[Envs]):
    """Chooses a round's actions in one batch, before any of its steps is taken."""

    def __init__(
        self,
        env_spec: EnvironmentSpec,
        make_envs: Callable[[], Envs],
        explore: Callable[[Array, Array], Array],
        clock: Clock,
    ) -> None:
        super().__init__(env_spec, make_envs, clock)
        self._explore = explore
        self._has_warned_of_lending = False

    def take(self, limit: int, whole_round: bool = False) -> Steps:
        """`whole_round` is for a clock that counts other collectors' steps too."""
        envs = self.open()
        try:
            while not len(envs.pending):
                obs, mask = self._look(envs)
                # It is 0, unless a resume has lost the actions of a round that had begun.
                turn = self._clock.step % len(obs) if envs.take_turns and not whole_round else 0
                envs.send(np.asarray(self._explore(obs, mask))[turn:])
            steps = envs.receive(limit)
        except BaseException:
            self._parked = envs.state()
            raise
        self.note_masks(steps)
        return self.carry.move_on(steps) if self.carry else steps

    def _look(self, envs: Envs) -> tuple[Array, Array]:
        """What the policy chooses a round's actions from, and the masks."""
        obs, mask = envs.look()
        if not self.carry:
            return obs, mask
        if self._may_have_restarted:
            self.carry.forget_restarted(envs)
            self._may_have_restarted = False
        return self.carry.see(obs), mask

    @contextmanager
    def lending(self) -> Iterator[Envs]:
        """For an evaluation that has no environment of its own."""
        envs = self.open()
        self._parked = envs.state()
        yield envs
        doubt = self._return_to_parked(envs)
        if doubt and not self._has_warned_of_lending:
            self._has_warned_of_lending = True
            log.warning(
                f"warning: evaluation had to borrow {self.name}, and afterwards {doubt}. "
                "Give an eval_env, so that evaluation does not disturb training."
            )
