"""The source of steps under --collectors: copies of the policy that play in other processes."""

from collections.abc import Callable
from typing import NamedTuple, NoReturn

from twinrl.backends.state import State
from twinrl.common.core.clock import Clock, steps_until
from twinrl.common.core.steps import Steps
from twinrl.common.envs.spec import EnvironmentSpec
from twinrl.common.training.crew import Crew
from twinrl.common.training.keeper import Keeper
from twinrl.common.training.statistics import Means
from twinrl.errors import UsageError

#: About the most that the observations of one request take, from all collectors together.
_BYTES_AT_ONCE = 32 * 2**20


class Supply(NamedTuple):
    """How collectors come by the policy."""

    #: Its weights, and the counts that its schedules follow, as they are now.
    policy: Callable[[], State]
    #: They keep one for this many rounds.
    rounds: Callable[[], int]


class RemoteCollector(Keeper[Crew]):
    """The learner and the collectors take turns, so timing decides nothing.

    The policy is renewed at fixed steps. Requests are also cut wherever the loop is to pause, so
    that callbacks reach the environments in time, but that changes no step.
    """

    def __init__(
        self,
        env_spec: EnvironmentSpec,
        make_crew: Callable[[], Crew],
        clock: Clock,
        num_envs: int,
        supply: Supply,
        means: Means,
        give_way: Callable[[], None],
    ) -> None:
        super().__init__(env_spec, make_crew, clock)
        self._num_envs, self._supply = num_envs, supply
        self._means, self._give_way = means, give_way
        #: What the collectors play by. The learner may have moved on since.
        self._policy: State | None = None

    def take(self, limit: int) -> Steps:
        crew = self.open()
        if not crew.played:
            self._play(crew, limit)
        assert crew.played
        count = min(limit, self._num_envs - crew.played.env.item(0))
        steps, crew.played = crew.played[:count], crew.played[count:]
        self.note_masks(steps)
        return steps

    def _play(self, crew: Crew, limit: int) -> None:
        step, width, kept_for = self._clock.step, self._num_envs, self._supply.rounds()
        if self._policy is None or step // width % kept_for == 0:
            self._policy = self._supply.policy()
        fitting = max(_BYTES_AT_ONCE // (2 * self._env_spec.example.nbytes * width), 1)
        rounds = min(steps_until(kept_for, step // width), -(-limit // width), fitting)
        steps = range(step, step + rounds * width, width)
        for metrics in crew.play(self._policy, steps, self._give_way):
            self._means.add(metrics)

    def note_new_weights(self) -> None:
        self._policy = None

    def lending(self) -> NoReturn:
        raise UsageError(
            f"evaluation needs a copy of {self.name} beside those of --collectors, and none can "
            "be made. Give an --eval-env, or --evaluate-interval 0"
        )

    def state(self) -> State:
        return super().state() | {"policy": self._policy}

    def load_state(self, state: State) -> None:
        super().load_state(state)
        self._policy = state["policy"]
