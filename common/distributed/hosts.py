"""The Ray actors that collectors run in: where they start, and how their answers come back."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from twinrl.backends.state import State
from twinrl.common.core.extras import require_extra
from twinrl.common.core.limits import usable_cpus
from twinrl.common.distributed import cluster
from twinrl.common.distributed.worker import (
    SECONDS_BETWEEN_LOOKS,
    SECONDS_TO_CLOSE,
    Job,
    Lost,
    Request,
    Worker,
)
from twinrl.errors import UsageError


class _Connection:
    """A process has one, so all the runs in it share it. The last to leave ends it."""

    def __init__(self) -> None:
        self._users = 0
        self._stack = ExitStack()
        #: None unless twinrl made the connection.
        self.address: str | None = None

    @contextmanager
    def shared(self, address: str | None, collectors: int = 1) -> Iterator[Any]:
        require_extra("ray", "--collectors needs")
        if "ray" in sys.modules and sys.modules["ray"].is_initialized():
            self._require_same(address)
        else:
            with cluster.starting_deaf_processes() if cluster.is_local(address) else ExitStack():
                self._stack.enter_context(cluster.connected(address, _tuning(collectors)))
            self.address = address or cluster.LOCAL
        self._users += 1
        try:
            yield sys.modules["ray"]
        finally:
            self._users -= 1
            if not self._users:
                self.address = None
                self._stack.close()

    def _require_same(self, address: str | None) -> None:
        joined = sys.modules["ray"].get_runtime_context().gcs_address
        if address not in (None, self.address, joined):
            raise UsageError(
                f"--address is {address}, but this process has joined the Ray at {joined} already"
            )


def _tuning(collectors: int) -> dict[str, str]:
    return {
        # At Ray's own low priority, one busy process beside them would starve the collectors.
        "RAY_worker_niceness": "0",
        # Ray warns of a leak once it has four times as many workers as this.
        "RAY_worker_maximum_startup_concurrency": str(max(usable_cpus(), collectors // 2 + 2)),
    }


connection = _Connection()


class _Actor(Worker):
    def __init__(self, job: Job, variables: dict[str, str]) -> None:
        cluster.hear_sigterm()
        os.environ.update(variables)
        job.move_in()


class RayHosts:
    """They reserve no cores, so one that replaces another never waits for room."""

    def __init__(self, address: str | None, job: Job, count: int) -> None:
        self._stack = ExitStack()
        self._ray = ray = self._stack.enter_context(connection.shared(address, count))
        self._actor_type, self._job = ray.remote(num_cpus=0)(_Actor), ray.put(job)
        context = ray.get_runtime_context()
        # As a sweep's trial, it has been given cores on its own node and on no other.
        is_task = context.worker.mode == ray.WORKER_MODE
        self._only_node = context.get_node_id() if is_task else None
        is_on_this_machine = is_task or connection.address == cluster.LOCAL
        self._variables = cluster.home_variables() if is_on_this_machine else {}
        self._actors: dict[int, Any] = {}
        self._nodes: dict[int, str] = {}

    def start(self, numbers: Sequence[int]) -> None:
        """Give each of these collectors a new process, where the fewest share a core."""
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        for number in self._actors.keys() & numbers:
            self._ray.kill(self._actors.pop(number))
            del self._nodes[number]
        cores, counts = self._cores_of_nodes(), Counter(self._nodes.values())
        for number in numbers:
            node = min(cores, key=lambda node: (counts[node] + 1) / cores[node])
            counts[node] += 1
            # Were it soft, Ray would put an actor that reserves nothing on a node at random.
            place = NodeAffinitySchedulingStrategy(node, soft=False)
            placed = self._actor_type.options(scheduling_strategy=place)
            self._actors[number] = placed.remote(self._job, self._variables)
            self._nodes[number] = node

    def _cores_of_nodes(self) -> dict[str, float]:
        if self._only_node:
            return {self._only_node: 1}
        alive = [node for node in self._ray.nodes() if node["Alive"]]
        cores = {node["NodeID"]: node["Resources"].get("CPU", 0) for node in alive}
        # A node that offers no cores, such as the learner's, is the last resort.
        return {node: count for node, count in cores.items() if count} or dict.fromkeys(cores, 1)

    def share(self, policy: State) -> Any:
        """Each node fetches it once, however many collectors it has."""
        return self._ray.put(policy)

    def send(self, number: int, request: Request, policy: Any) -> Any:
        return self._actors[number].call.remote(request, policy)

    def receive(self, calls: Sequence[Any], give_way: Callable[[], None]) -> list[bytes | Lost]:
        waiting = list(calls)
        while waiting := self._unanswered(waiting, SECONDS_BETWEEN_LOOKS):
            give_way()
        with suppress(self._ray.exceptions.RayError):
            return list(self._ray.get(list(calls)))
        return [self._answer(call) for call in calls]

    def _unanswered(self, calls: list[Any], seconds: float) -> list[Any]:
        return list(self._ray.wait(calls, num_returns=len(calls), timeout=seconds)[1])

    def _answer(self, call: Any) -> bytes | Lost:
        try:
            return bytes(self._ray.get(call))
        except self._ray.exceptions.RayError as error:
            return Lost(str(error))

    def close(self) -> None:
        # At the program's exit Ray may have gone first, and a call would start it again.
        with self._stack, suppress(self._ray.exceptions.RayError):
            if self._actors and self._ray.is_initialized():
                closing = [actor.close.remote() for actor in self._actors.values()]
                self._unanswered(closing, SECONDS_TO_CLOSE)
                for actor in self._actors.values():
                    self._ray.kill(actor)
