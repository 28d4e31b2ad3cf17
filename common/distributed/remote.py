"""The source of steps under --collectors: copies of the policy that play in other processes."""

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
from twinrl.common.distributed.group import WorkerGroup
from twinrl.common.distributed.hosts import RayHosts
from twinrl.common.distributed.worker import Job
from twinrl.common.envs.factories import FunctionFactory, RegisteredFactory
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
    """The learner and the workers take turns, so timing decides nothing.

    The policy is renewed at fixed steps. Requests are also cut wherever the trainer is to pause, so
    that callbacks reach the environments in time, but that changes no step.
    """

    def __init__(self, builder: Builder, policy: Policy, make_policy: MakePolicy) -> None:
        super().__init__(builder)
        config = builder.config
        self._policy, self._make_policy, self._num_envs = policy, make_policy, config.num_envs
        #: The workers keep one policy for this many rounds.
        self._rounds: int = config.collector_steps if config.replays else config.rollout_rounds
        #: What they play by. The learner may have moved on since.
        self._sent: State | None = None

    def _make_envs(self) -> WorkerGroup:
        config, job = self._builder.config, Job.of(_Recipe(self._builder, self._make_policy))
        hosts = RayHosts(config.address, job, config.collectors)
        return WorkerGroup(
            hosts, job.recipe, config.collectors, config.num_envs, self._env_spec.moments
        )

    def take(self, limit: int) -> Steps:
        group = self.open()
        if not group.played:
            self._play(group, limit)
        assert group.played
        count = min(limit, self._num_envs - group.played.env.item(0))
        steps, group.played = group.played[:count], group.played[count:]
        return steps

    def _play(self, group: WorkerGroup, limit: int) -> None:
        clock, width = self._clock, self._num_envs
        if self._sent is None or clock.step // width % self._rounds == 0:
            weights = {network.name: network.state() for network in self._policy.networks}
            self._sent = {
                "weights": weights,
                "updates": [clock.updates],
                "episodes": clock.episodes,
            }
        fitting = max(_BYTES_AT_ONCE // (2 * self._env_spec.example.nbytes * width), 1)
        rounds = min(steps_until(self._rounds, clock.step // width), -(-limit // width), fitting)
        steps = range(clock.step, clock.step + rounds * width, width)
        for metrics in group.play(self._sent, steps, self.give_way):
            self._builder.log(metrics)

    def note_new_weights(self) -> None:
        self._sent = None

    def describe(self) -> list[str]:
        return [
            f"{self._builder.config.collectors} collectors play in {self._num_envs} environments, "
            f"and get new weights every {self._rounds * self._num_envs:,} steps"
        ]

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
