"""What leads back to any moment of an episode: what was carried into it, its seed and actions."""

from abc import ABC, abstractmethod
from typing import Any

from twinrl.backends.state import State

_RESTARTED = (
    "the episode in progress starts again, since the same seed and actions did not lead to the "
    "same observation"
)


class EpisodeRecord(ABC):
    """It is apart from the simulator, so a run can be saved even after that has failed."""

    #: The beginning of the episode, with its `seed` and what was `carried` into it.
    start: Any

    def __init__(self, simulator: Any) -> None:
        self.simulator = simulator
        self.taken: list[Any] = []
        #: The attributes that had been set from outside when the episode began.
        self._attributes: State = {}
        #: Those that have been set since, each time with the number of steps taken by then.
        self._changes: list[tuple[int, State]] = []

    @abstractmethod
    def reset(self, seed: int) -> None: ...

    @abstractmethod
    def _position(self) -> State:
        """The "seed", the "actions", and what shows whether they have led here again."""

    @abstractmethod
    def _replay(self, actions: Any) -> bool:
        """Take the actions again. Return False if one cannot be taken now."""

    @abstractmethod
    def _is_at(self, state: State) -> bool: ...

    def _settle_changes(self) -> None:
        """As a new episode begins."""
        while self._changes:
            self._attributes = self._attributes | self._changes.pop(0)[1]

    def set_attributes(self, values: State) -> None:
        self.simulator.attributes.set(values)
        self._changes.append((len(self.taken), values))

    def state(self, ask_simulator: bool = True) -> State:
        optional = {"carried": self.start.carried, **self._attribute_state()}
        if ask_simulator:
            carried = self.simulator.carried
            optional |= {"now": carried.state(), "checksums": carried.checksums()}
        return self._position() | {name: value for name, value in optional.items() if value}

    def _attribute_state(self) -> State:
        both = {"attributes": self._attributes, "changes": list(self._changes)}
        return {name: value for name, value in both.items() if value}

    def restore(self, state: State) -> tuple[bool, str | None]:
        """Return to the saved moment, or else start its episode again.

        Return whether it arrived, and any reason why it may not be as it was.
        """
        carried = state.get("carried", {})
        self._restart(state)
        arrived = self._replay_with_changes(state) and self._is_at(state)
        # Something other than its steps may have changed it since the episode began.
        self.simulator.carried.load_state(state.get("now", {}))
        if not arrived:
            self.reset(state["seed"])
            return False, _RESTARTED
        return True, self.simulator.carried.doubt(carried, state.get("checksums", {}))

    def _restart(self, state: State) -> None:
        """Go back to the beginning of the saved episode."""
        self._attributes, self._changes = state.get("attributes", {}), []
        if self._attributes:
            # They may not exist before a first reset.
            self.simulator.reset(state["seed"])
        self.simulator.attributes.return_to(self._attributes)
        self.simulator.carried.load_state(state.get("carried", {}))
        self.reset(state["seed"])

    def _replay_with_changes(self, state: State) -> bool:
        arrived, actions = True, state["actions"]
        for taken, values in state.get("changes", []):
            arrived = arrived and self._replay(actions[len(self.taken) : taken])
            self.set_attributes(values)
        return arrived and self._replay(actions[len(self.taken) :])
