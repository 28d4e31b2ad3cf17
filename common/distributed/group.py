"""All of a run's collectors, called together. One that dies is replaced, and its work redone."""

import logging
import pickle
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from twinrl.backends.state import State
from twinrl.common.core import stored_steps
from twinrl.common.core.protocols import Metrics
from twinrl.common.core.steps import Steps
from twinrl.common.distributed import rounds
from twinrl.common.distributed.hosts import Lost
from twinrl.common.distributed.worker import Beginning, Played, Reply, Request, Share
from twinrl.common.envs.simulators.workers import unless_failed
from twinrl.errors import UsageError

log = logging.getLogger(__name__)

#: A collector that dies this often over one request is taken to be killed by its own environment.
_LIVES = 4


class Hosts(Protocol):
    """The processes of numbered collectors, each with a `Worker`."""

    def start(self, numbers: Sequence[int]) -> None: ...

    def share(self, policy: State) -> Any:
        """Return what `send` takes as its `policy`."""

    def send(self, number: int, request: Request, policy: Any) -> Any: ...

    def receive(self, calls: Sequence[Any], give_way: Callable[[], None]) -> list[bytes | Lost]:
        """The answers to calls of `send`. It calls `give_way` now and then while it waits."""

    def close(self) -> None: ...


class WorkerGroup:
    """It holds every collector's latest state, so its own is whole whatever happens to them."""

    def __init__(
        self, hosts: Hosts, recipe: bytes, count: int, num_envs: int, moments: State
    ) -> None:
        self.close = hosts.close
        #: Steps that have been played, and have yet to be taken.
        self.played: Steps | None = None
        self._hosts, self._recipe, self._moments = hosts, recipe, moments
        parts = np.array_split(np.arange(num_envs), count)
        self._shares = [Share(k, range(x[0], x[-1] + 1)) for k, x in enumerate(parts)]
        self._everyone = range(count)
        self._states: list[bytes | None] = [None] * count
        #: The collectors that are where `_states` says, and those that have `_policy` too.
        self._in_step: set[int] = set()
        self._informed: set[int] = set()
        self._policy: State | None = None
        self._shared_policy: Any = None
        self._warned_of: set[str] = set()

    def start(self) -> None:
        self._begin([None] * len(self._shares), None)

    def restore(self, state: State) -> None:
        """Collectors warn by themselves if they cannot return exactly."""
        played = stored_steps.loaded(state["played"]) if "played" in state else None
        self._begin([pickle.dumps(own) for own in state["players"]], played)

    def _begin(self, states: list[bytes | None], played: Steps | None) -> None:
        if len(states) != len(self._shares):
            raise UsageError(
                f"the checkpoint has {len(states)} collectors, but the run's config.json has "
                f"{len(self._shares)} (was that edited?)"
            )
        self._hosts.start(self._everyone)
        self._states, self.played = states, played
        self._in_step.clear()
        self._call("report", None)

    def play(self, policy: State, steps: range, give_way: Callable[[], None]) -> list[Metrics]:
        """Fill `played` with a round for each of `steps`, and return what the policy reported."""
        if policy is not self._policy:
            self._policy, self._shared_policy = policy, self._hosts.share(policy)
            self._informed.clear()
        results: list[Played] = self._call("play", steps, give_way)
        self.played = rounds.joined([result.steps for result in results], len(steps))
        by_round = zip(*(result.metrics for result in results), strict=True)
        return [metrics for together in by_round for metrics in together if metrics]

    def set_attributes(self, values: Mapping[str, Any]) -> None:
        self._call("set_attributes", dict(values))

    def moments(self) -> State:
        return self._moments

    def load_moments(self, moments: State) -> None:
        self._call("load_moments", moments)

    def state(self) -> State:
        players = [pickle.loads(state) for state in self._states if state]
        return {"players": players} | (
            {"played": stored_steps.saved(self.played)} if self.played else {}
        )

    def _call(
        self, method: str, argument: Any, give_way: Callable[[], None] = lambda: None
    ) -> list[Any]:
        """It counts only once all have answered. After an error, they go back to before it."""
        in_step, self._in_step = self._in_step, set()
        replies: dict[int, Reply] = {}
        for life in range(1, _LIVES + 1):
            asked = [k for k in self._everyone if k not in replies]
            calls = [self._send(k, method, argument, k in in_step) for k in asked]
            lost = {}
            for number, answer in zip(asked, self._hosts.receive(calls, give_way), strict=True):
                if isinstance(answer, Lost):
                    lost[number] = answer
                else:
                    replies[number] = self._read(answer)
            if not lost:
                break
            self._replace(lost, is_hopeless=life == _LIVES)
            in_step = set()
        self._states = [replies[k].state for k in self._everyone]
        self._moments, self._in_step = replies[0].moments, set(self._everyone)
        return [replies[k].result for k in self._everyone]

    def _send(self, number: int, method: str, argument: Any, is_in_step: bool) -> Any:
        beginning = None
        if not is_in_step:
            state = self._states[number]
            beginning = Beginning(self._recipe, self._shares[number], self._moments, state)
            self._informed.discard(number)
        policy = None if number in self._informed else self._shared_policy
        self._informed.add(number)
        return self._hosts.send(number, Request(method, argument, beginning), policy)

    def _read(self, answer: bytes) -> Reply:
        reply = Reply.unpack(answer)
        for warning in reply.warnings:
            if warning not in self._warned_of:
                self._warned_of.add(warning)
                log.warning(warning)
        unless_failed(reply.result)
        return reply

    def _replace(self, lost: Mapping[int, Lost], is_hopeless: bool) -> None:
        first = min(lost)
        if is_hopeless:
            raise ChildProcessError(
                f"collector {first} has died {_LIVES} times in a row. Ray says: {lost[first]}"
            )
        for number in lost:
            log.warning(f"warning: collector {number} has died, and a new one takes its place")
        # Whether these successors return exactly is news, whatever was said of earlier ones.
        self._warned_of.clear()
        self._hosts.start(list(lost))
