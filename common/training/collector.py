"""The source of steps in online training: a policy that plays in some environments."""

from collections.abc import Mapping

import numpy as np

from twinrl.backends.state import State, check_arrays
from twinrl.backends.tensor import Array
from twinrl.common.builder import Builder
from twinrl.common.core.protocols import Envs
from twinrl.common.core.steps import Steps
from twinrl.common.envs.opening import open_for_training
from twinrl.common.envs.simulators.local import LocalEnvs
from twinrl.common.envs.vectors.vector import VectorEnvs
from twinrl.common.policies.policy import EXPLORE, Policy
from twinrl.common.training.source import Source


class Collector(Source[Envs]):
    """Chooses a round's actions in one batch, before any of its steps is taken."""

    can_lend = True

    def __init__(self, builder: Builder, policy: Policy) -> None:
        super().__init__(builder)
        self._policy, self._stateless = policy, policy.initial_state(builder.config.num_envs)
        self._carry = (
            builder.keep("carry", Carry(self._stateless)) if self._stateless.size else None
        )
        #: Those of this round's decision, until their steps come back.
        self._extras: Mapping[str, Array] = {}

    def _make_envs(self) -> Envs:
        return open_for_training(self._env_spec, self._builder.config, self._draw_seed)

    def take(self, limit: int, whole_round: bool = False) -> Steps:
        """`whole_round` is for a clock that counts other collectors' steps too."""
        envs = self.open() if self._envs is None or self._parked else self._envs
        try:
            while not len(envs.pending):
                actions = self._decide(envs)
                # It is 0, unless a resume has lost the actions of a round that had begun.
                turn = self._clock.step % len(actions) if envs.take_turns and not whole_round else 0
                envs.send(actions[turn:])
            steps = envs.receive(limit)
        except BaseException:
            self._parked = envs.state()
            raise
        if self._extras:
            steps = steps.with_extras(**{name: x[steps.env] for name, x in self._extras.items()})
        if self._carry:
            before = self._carry.move_on(steps)
            # Only a recurrent layer is learnt from its states.
            steps = steps.with_extras(state=before) if self._builder.recurrence else steps
        return steps

    def _decide(self, envs: Envs) -> Array:
        obs, mask = envs.look()
        carry = self._carry
        if carry and self._may_have_restarted:
            carry.forget_restarted(envs)
            self._may_have_restarted = False
        state = carry.before if carry else self._stateless
        action, after, self._extras = self._policy.act(obs, mask, state, EXPLORE)
        if carry:
            carry.after = np.array(after, state.dtype)
        # A copy, since memories may hold on to it.
        return np.array(action)

    def state(self) -> State:
        extras = {name: np.array(x) for name, x in self._extras.items()}
        return super().state() | ({"extras": extras} if extras else {})

    def load_state(self, state: State) -> None:
        super().load_state(state)
        self._extras = state.get("extras", {})


class Carry:
    """Each environment's state of the policy. It moves on only when its step comes back.

    So an environment that sits a round out keeps its state, and so does one whose step fails.
    """

    def __init__(self, initial: Array) -> None:
        self._initial = initial
        #: Before each environment's next step, and after it.
        self.before, self.after = initial.copy(), initial.copy()

    def move_on(self, steps: Steps) -> Array:
        """Return the states from before these steps."""
        before, envs = self.before[steps.env], steps.env
        # A lost life is terminal but not last. The game goes on, and so does what is known of it.
        self.before[envs] = np.where(steps.last[:, None], self._initial[envs], self.after[envs])
        return before

    def forget_restarted(self, envs: Envs) -> None:
        """Before the first round after a `start` or a `restore`, which may begin new episodes."""
        if isinstance(envs, VectorEnvs):
            lengths = [envs.numbers_so_far(env)["length"] for env in range(envs.count)]
        elif isinstance(envs, LocalEnvs):
            lengths = [len(running.taken) for running in envs.running_episodes]
        else:
            # The others cannot be saved, so they all start again.
            lengths = [0] * len(self.before)
        is_new = np.equal(lengths, 0)
        self.before[is_new] = self._initial[is_new]

    def state(self) -> State:
        return {"before": self.before.copy(), "after": self.after.copy()}

    def load_state(self, state: State) -> None:
        check_arrays(state, dict.fromkeys(("before", "after"), self.before.shape))
        self.before, self.after = state["before"].copy(), state["after"].copy()
