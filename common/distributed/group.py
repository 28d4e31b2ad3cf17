"""All of a run's collectors, called together. One that dies is replaced, and its work redone."""

import logging
import pickle
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from twinrl.backends.state import State
from twinrl.backends.tensor import Array
from twinrl.common.core import stored_steps
from twinrl.common.core.protocols import Metrics
from twinrl.common.core.steps import Steps
from twinrl.common.distributed import rounds
from twinrl.common.distributed.worker import Beginning, Lost, Played, Reply, Request, Share
from twinrl.common.envs.simulators.workers import unless_failed
from twinrl.errors import UsageError

log = logging.getLogger(__name__)

#: A collector that dies this often over one request is taken to be killed by its own environment.
_LIVES = 4


class Hosts(Protocol):
    """The processes of numbered collectors, each with a `Worker` that answers calls in order."""

    def start(self, numbers: Sequence[int]) -> None: ...

    def share(self, policy: State) -> Any:
        """Return what `send` takes as its `policy`."""

    def send(self, number: int, request: Request, policy: Any) -> Any:
        """It does not wait, however many earlier calls have yet to be answered."""

    def receive(self, calls: Sequence[Any], give_way: Callable[[], None]) -> list[bytes | Lost]:
        """The answers to calls of `send`. It calls `give_way` now and then while it waits."""

    def close(self) -> None: ...


class Order(NamedTuple):
    """A round to play for each of `steps`, and the policy to play them by."""

    steps: range
    policy: State


class _PendingCall(NamedTuple):
    """Of a method of every collector."""

    method: str
    argument: Any
    policy: State | None
    #: What `Hosts.send` gave, by collector.
    tickets: dict[int, Any]


class WorkerGroup:
    """It holds every collector's latest state, so its own is whole whatever happens to them."""

    def __init__(
        self,
        hosts: Hosts,
        recipe: bytes,
        count: int,
        num_envs: int,
        moments: State,
        log: Callable[[Metrics], None],
    ) -> None:
        """`log` is given what the policy reports."""
        self.close = hosts.close
        #: Steps that have been played, and have yet to be taken.
        self.played: Steps | None = None
        #: What is to follow. A checkpoint holds the orders, so it never waits for their steps.
        self.orders: deque[Order] = deque()
        self._hosts, self._recipe, self._moments, self._log = hosts, recipe, moments, log
        parts = np.array_split(np.arange(num_envs), count)
        self._shares = [Share(k, range(x[0], x[-1] + 1)) for k, x in enumerate(parts)]
        self._everyone = range(count)
        self._states: list[bytes | None] = [None] * count
        #: Those that have been sent and not yet answered, oldest first.
        self._calls: deque[_PendingCall] = deque()
        #: The collectors that go on from `_states` through `_calls`, with their latest policies.
        self._in_step: dict[int, State | None] = {}
        self._shared: tuple[State | None, Any] = None, None
        self._warned_of: set[str] = set()

    def start(self) -> None:
        self._begin([None] * len(self._shares))

    def restore(self, state: State) -> None:
        """Collectors warn by themselves if they cannot return exactly."""
        self._begin([pickle.dumps(own) for own in state["players"]])
        self.played = stored_steps.loaded(state["played"]) if "played" in state else None
        self.orders += (Order(range(*x["steps"]), x["policy"]) for x in state.get("orders", ()))

    def _begin(self, states: list[bytes | None]) -> None:
        if len(states) != len(self._shares):
            raise UsageError(
                f"the checkpoint has {len(states)} collectors, but the run's config.json has "
                f"{len(self._shares)} (was that edited?)"
            )
        self._hosts.start(self._everyone)
        self._states, self.played, self.orders = states, None, deque()
        self._start_over()
        self._call("report", None)

    def send_orders(self) -> None:
        """The collectors work through them from now on."""
        while len(self._calls) < len(self.orders):
            self._send("play", *self.orders[len(self._calls)])

    def collect(self, give_way: Callable[[], None] = lambda: None) -> None:
        """Wait for the steps of the oldest order, and add them to `played`."""
        self.send_orders()
        results: list[Played] = self._receive(give_way)
        steps = rounds.joined([x.steps for x in results], len(self.orders.popleft().steps))
        self.played = rounds.joined([self.played, steps]) if self.played else steps
        self._latest_obs = steps.next_obs[-self._shares[-1].envs.stop :]
        for together in zip(*(result.metrics for result in results), strict=True):
            for metrics in together:
                self._log(metrics)

    def look(self) -> tuple[Array]:
        """The observations that the latest collected round reached."""
        return (self._latest_obs,)

    def set_attributes(self, values: Mapping[str, Any]) -> None:
        self._call("set_attributes", dict(values))

    def moments(self) -> State:
        return self._moments

    def load_moments(self, moments: State) -> None:
        self._call("load_moments", moments)

    def state(self) -> State:
        state: State = {"players": [pickle.loads(state) for state in self._states if state]}
        if self.played:
            state["played"] = stored_steps.saved(self.played)
        if self.orders:
            state["orders"] = [
                {"steps": [steps.start, steps.stop, steps.step], "policy": policy}
                for steps, policy in self.orders
            ]
        return state

    def _call(self, method: str, argument: Any) -> None:
        """It comes after all that has been ordered, however far that has been played by now."""
        while self.orders:
            self.collect()
        self._send(method, argument)
        self._receive(lambda: None)

    def _send(self, method: str, argument: Any, policy: State | None = None) -> None:
        self._calls.append(call := _PendingCall(method, argument, policy, {}))
        for number in self._everyone:
            self._send_to(number, call)

    def _send_to(self, number: int, call: _PendingCall) -> None:
        beginning = shared = None
        if number not in self._in_step:
            state = self._states[number]
            beginning = Beginning(self._recipe, self._shares[number], self._moments, state)
            self._in_step[number] = None
        if call.policy is not None and call.policy is not self._in_step[number]:
            if call.policy is not self._shared[0]:
                self._shared = call.policy, self._hosts.share(call.policy)
            self._in_step[number], shared = self._shared
        request = Request(call.method, call.argument, beginning)
        call.tickets[number] = self._hosts.send(number, request, shared)

    def _receive(self, give_way: Callable[[], None]) -> list[Any]:
        """The oldest call counts only once all have answered."""
        try:
            replies = [self._read(answer) for answer in self._answers(give_way)]
        except BaseException:
            self._start_over()
            raise
        self._calls.popleft()
        self._states, self._moments = [reply.state for reply in replies], replies[0].moments
        return [reply.result for reply in replies]

    def _start_over(self) -> None:
        """With their next call, the collectors go back to `_states`."""
        self._calls.clear()
        self._in_step.clear()

    def _answers(self, give_way: Callable[[], None]) -> list[bytes]:
        deaths = 0
        while True:
            answers = self._hosts.receive(list(self._calls[0].tickets.values()), give_way)
            if not (lost := {k: x for k, x in enumerate(answers) if isinstance(x, Lost)}):
                return [x for x in answers if not isinstance(x, Lost)]
            if (deaths := deaths + 1) == _LIVES:
                number, account = min(lost.items())
                raise ChildProcessError(
                    f"collector {number} has died {_LIVES} times in a row: {account}"
                )
            self._replace(list(lost))

    def _replace(self, numbers: Sequence[int]) -> None:
        for number in numbers:
            log.warning(f"warning: collector {number} has died, and a new one takes its place")
        # Whether these successors return exactly is news, whatever was said of earlier ones.
        self._warned_of.clear()
        self._hosts.start(numbers)
        for number in numbers:
            del self._in_step[number]
            for call in self._calls:
                self._send_to(number, call)

    def _read(self, answer: bytes) -> Reply:
        reply = Reply.unpack(answer)
        for warning in reply.warnings:
            if warning not in self._warned_of:
                self._warned_of.add(warning)
                log.warning(warning)
        unless_failed(reply.result)
        return reply
