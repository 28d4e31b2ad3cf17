"""Collectors without processes. A Ray actor takes seconds to start, which few tests can afford."""

import copy

from twinrl.common.distributed.worker import Worker


class InThisProcess:
    """In the place of `RayHosts` or `LocalHost`. Requests and replies are the real ones."""

    def __init__(self, *arguments):
        self._outposts = {}

    def start(self, numbers):
        self._outposts |= {number: Worker() for number in numbers}

    def share(self, policy):
        return copy.deepcopy(policy)

    def send(self, number, request, policy):
        return self._outposts[number].call(request, policy)

    def receive(self, calls, give_way):
        give_way()
        return calls

    def close(self):
        for outpost in self._outposts.values():
            outpost.close()
