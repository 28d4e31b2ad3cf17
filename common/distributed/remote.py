"""The source of steps under --collectors and --policy-lag: copies of the policy play elsewhere."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeAlias

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from twinrl.backends.state import State
from twinrl.common.builder import Builder
from twinrl.common.core.clock import steps_until
from twinrl.common.core.protocols import Metrics
from twinrl.common.core.steps import Steps
from twinrl.common.distributed.group import Order, WorkerGroup
from twinrl.common.distributed.hosts import RayHosts
from twinrl.common.distributed.local import LocalHost
from twinrl.common.distributed.worker import Job
from twinrl.common.envs.factories import FunctionFactory, RegisteredFactory
from twinrl.common.envs.opening import require_fit
from twinrl.common.policies.policy import Policy
from twinrl.common.training.source import Source

Log: TypeAlias = Callable[[Metrics], None]
#: From settings to a new policy, and what it was built with.
MakePolicy: TypeAlias = Callable[[dict[str, Any], Log], tuple[Builder, Policy]]

#: About the most that the observations of one request take, from all collectors together.
_BYTES_AT_ONCE = 32 * 2**20
#: A collector plays on one CPU thread, and leaves everything else to the learner.
_ONLY_PLAYING = {
    "collectors": 0,
    "address": None,
    "gpu": False,
    "device": 0,
    "threads": 1,
    "precision": "float32",
    "compile": False,
    "dataset": None,
    "eval_env": None,
}


class RemoteCollector(Source[WorkerGroup]):
    """Which weights play which steps is fixed in advance, so timing decides nothing.

    The policy is renewed at the start of each period. Without a lag it plays that very period, so
    the learner and the workers take turns. With one it plays a later period, while the learner
    works through the earlier ones.
    """

    def __init__(self, builder: Builder, policy: Policy, make_policy: MakePolicy) -> None:
        super().__init__(builder)
        config = builder.config
        self._policy, self._make_policy, self._width = policy, make_policy, config.num_envs
        self._lag: int = config.policy_lag
        rounds = config.collector_steps if config.replays else config.rollout_rounds
        #: In steps: a period, and the longest order.
        self._period: int = rounds * self._width
        fitting = _BYTES_AT_ONCE // (2 * self._env_spec.example.nbytes * self._width)
        self._longest: int = max(fitting, 1) * self._width
        #: The latest policy that they have been given. The learner may have moved on since.
        self._sent: State | None = None

    def _make_envs(self) -> WorkerGroup:
        builder, config = self._builder, self._builder.config
        require_fit(self._env_spec.traits, config)
        job = Job.of(_Recipe(builder, self._make_policy), config.collectors_flag)
        count = config.collectors
        hosts = RayHosts(config.address, job, count) if count else LocalHost(job)
        moments = self._env_spec.moments
        return WorkerGroup(hosts, job.recipe, count or 1, self._width, moments, builder.log)

    def take(self, limit: int) -> Steps:
        group = self.open()
        if not group.played or self._clock.step % self._period == 0:
            self._order(group, limit)
        if not group.played:
            group.collect(self.give_way)
        assert group.played
        count = min(limit, self._width - group.played.env.item(0))
        steps, group.played = group.played[:count], group.played[count:]
        return steps

    def _order(self, group: WorkerGroup, limit: int) -> None:
        step, width = self._clock.step, self._width
        start = group.orders[-1].steps.stop if group.orders else step + len(group.played or ())
        end = step + steps_until(self._period, step) + self._lag * self._period
        if not self._lag:
            # Where the trainer is to pause, a callback must reach the environments in time.
            end = min(end, step + -(-limit // width) * width, step + self._longest)
        if start < end and (self._sent is None or start % self._period == 0):
            self._sent = {
                "weights": {network.name: network.state() for network in self._policy.networks},
                "updates": [self._clock.updates],
                "episodes": self._clock.episodes,
            }
        while start < end:
            assert self._sent
            stop = min(end, start + self._longest, start + steps_until(self._period, start))
            group.orders.append(Order(range(start, stop, width), self._sent))
            start = stop
        group.send_orders()

    def note_new_weights(self) -> None:
        self._sent = None

    def describe(self) -> list[str]:
        count = self._builder.config.collectors
        who = f"{count} collectors play" if count > 1 else "another process plays"
        ahead = f" {self._lag * self._period:,} steps ahead of the learner" if self._lag else ""
        return [f"{who}{ahead}, with new weights every {self._period:,} steps"]

    def state(self) -> State:
        return super().state() | {"policy": self._sent}

    def load_state(self, state: State) -> None:
        super().load_state(state)
        self._sent = state["policy"]


class _Recipe:
    """It holds objects in place of names, which another process might not be able to look up."""

    def __init__(self, builder: Builder, make_policy: MakePolicy) -> None:
        env_spec, factory = builder.env_spec, builder.env_spec.traits.factory
        self._make_policy, self._spec = make_policy, None
        self._settings: dict[str, Any] = dataclasses.asdict(builder.config) | _ONLY_PLAYING
        self._settings |= {"stored_environment": env_spec.facts, "wrapper": list(factory.wrappers)}
        if builder.body:
            self._settings["network"] = builder.body
        if isinstance(factory, FunctionFactory):
            self._settings["env"] = factory.function
        else:
            assert isinstance(factory, RegisteredFactory)
            self._settings["env"], self._spec = factory.spec.id, _portable(factory.spec)

    def __call__(self, num_envs: int, log: Log) -> tuple[Builder, Policy]:
        if self._spec:
            gym.registry[self._spec.id] = self._spec
        return self._make_policy(self._settings | {"num_envs": num_envs}, log)


def _portable(spec: EnvSpec) -> EnvSpec:
    """In a collector, `__main__` is another program."""
    if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
        creator: Any = load_env_creator(spec.entry_point)
        return dataclasses.replace(spec, entry_point=creator)
    return spec
