"""Several groups' learners and policies, which the trainer takes for one of each."""

import bisect
import dataclasses
import itertools
from collections.abc import Sequence

from twinrl.backends.state import State
from twinrl.common.core.steps import Steps
from twinrl.common.learners.learner import Learner
from twinrl.common.policies.policy import Policy


class Groups:
    """Each group has a clock of its own for its updates, whose `step` is that of the whole run."""

    def __init__(self, policies: Sequence[Policy], learners: Sequence[Learner]) -> None:
        self._policies, self._learners = policies, learners
        self.update = learners[0].update
        streams = [learner.config.num_envs for learner in learners]
        self._first_streams = list(itertools.accumulate(streams[:-1], initial=0))

    def observe(self, steps: Steps) -> Steps:
        """`add` shows them to their own policy."""
        return steps

    def steps_until_due(self) -> int:
        return min(learner.steps_until_due() for learner in self._learners)

    def add(self, steps: Steps) -> None:
        """They are all of one group."""
        self._keep_time()
        group = bisect.bisect(self._first_streams, steps.env[0]) - 1
        own = dataclasses.replace(steps, env=steps.env - self._first_streams[group])
        self._learners[group].add(self._policies[group].observe(own))

    def learn(self) -> None:
        for learner in self._learners:
            learner.learn()

    def describe(self) -> list[str]:
        return list(dict.fromkeys(x for learner in self._learners for x in learner.describe()))

    def _keep_time(self) -> None:
        first, *others = self._learners
        for learner in others:
            learner.clock.step, learner.clock.episodes = first.clock.step, first.clock.episodes

    def state(self) -> State:
        """The first group's builder keeps it, and so the parts of all the others."""
        return {"parts": [learner.builder.parts.state() for learner in self._learners[1:]]}

    def load_state(self, state: State) -> None:
        self._keep_time()
        for learner, parts in zip(self._learners[1:], state["parts"], strict=True):
            learner.builder.parts.load_state(parts)
            learner.clock.updates = learner.update.count
