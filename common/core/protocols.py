"""What the trainer knows of environments and of callbacks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol, TypeAlias

from twinrl.backends.state import State
from twinrl.backends.tensor import Array
from twinrl.common.core.steps import Steps

Metrics: TypeAlias = Mapping[str, Any]


class KeptEnvs(Protocol):
    """Training environments, apart from how they are stepped."""

    close: Callable[[], None]

    def start(self) -> None:
        """Begin new episodes. A resumed run calls `restore` instead."""

    def state(self) -> State: ...

    def restore(self, state: State) -> str | None:
        """Return to a state. If that may not have been exact, return a sentence that says why."""

    def set_attributes(self, values: Mapping[str, Any]) -> None:
        """Set them in every environment, now. They become part of `state`."""

    def moments(self) -> State:
        """The statistics of Gymnasium's normalising wrappers."""

    def load_moments(self, moments: State) -> None: ...


class Envs(KeptEnvs, Protocol):
    """Environments that reset themselves. In a round, each takes at most one step."""

    #: The actions of this round that have yet to come back as steps.
    pending: Array
    #: Each takes a step in every round, so the count of steps says whose turn it is.
    take_turns: bool

    def look(self) -> tuple[Array, Array]:
        """Every environment's observation, and its mask."""

    def send(self, actions: Array) -> None:
        """Give the actions for the rest of a round: those of the last environments."""

    def receive(self, limit: int) -> Steps:
        """Return the next steps of this round, at most `limit`.

        If this or `send` fails, `state` is still that after the last step that was returned.
        """


class Report(NamedTuple):
    step: int
    #: What this step has to report, which is usually nothing.
    metrics: dict[str, Any]


class Callback(ABC):
    """Something that the trainer calls, always at a moment when the run's state is whole."""

    #: It is called at each multiple of this many steps; for 0 never, and for None always.
    every: int | None = None
    #: It is called at the run's last step, whatever its interval.
    at_last_step = False
    #: It runs users' code, so a stop, a hang or an error may cut it short. Checkpoints note this
    #: name until it has finished, and it is called again when the run goes on.
    owed_as: str | None = None

    def start(self) -> None:  # noqa: B027
        """Called before the first step."""

    @abstractmethod
    def __call__(self, report: Report) -> Metrics | None:
        """One that has an interval may return metrics, which become a report of their own."""

    def end(self, finished: bool) -> None:  # noqa: B027
        """Called once the run has finished or has been stopped, but not after an error."""

    def fail(self, whole: bool) -> None:  # noqa: B027
        """Called in place of `end` after an error. `whole` says if the run's state is so."""


class Interrupted(Exception):
    """A callback gave way to a request to stop."""
