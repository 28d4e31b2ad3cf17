"""--collectors: how an agent is built again in each collector, to play and never to learn."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from twinrl.backends import Network, Update
from twinrl.backends.state import State, Stateful
from twinrl.common.agents import mistakes
from twinrl.common.agents.off_policy import least_memory
from twinrl.common.agents.source import source_of
from twinrl.common.core import seeding
from twinrl.common.core.protocols import Metrics
from twinrl.common.core.steps import Steps
from twinrl.common.envs.factories import FunctionFactory, RegisteredFactory
from twinrl.common.memory.rollout import Rollout
from twinrl.common.training.collector import Collector
from twinrl.common.training.crew import Crew
from twinrl.common.training.hosts import RayHosts
from twinrl.common.training.outpost import Job, Share
from twinrl.common.training.remote import RemoteCollector, Supply
from twinrl.common.training.statistics import Statistics
from twinrl.errors import UsageError

if TYPE_CHECKING:
    from twinrl.common.agents.agent import Agent


#: The methods through which an algorithm can explore in a way of its own.
_EXPLORING = ("explore", "exploring_values", "epsilon_greedy", "noisy_actions")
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


def remote_collector(agent: "Agent[Any]") -> RemoteCollector:
    _require_replicas(agent)
    # A user's algorithm may act on any network, such as a critic or a target.
    sends_all = source_of(type(agent)) is not None
    return RemoteCollector(
        env_spec=agent.env_spec,
        make_crew=lambda: _open_crew(agent),
        clock=agent.clock,
        num_envs=agent.config.num_envs,
        supply=Supply(lambda: _policy_of(agent, sends_all), agent.rounds_with_one_policy),
        means=agent.means,
        give_way=lambda: agent.loop.give_way(),
    )


def _require_replicas(agent: "Agent[Any]") -> None:
    """Refuse an algorithm that cannot act in one process and learn in another."""
    reasons = {
        "__init__": "has its own __init__, which a collector would not know how to call",
        "observe": "overrides observe, which may depend on how each action was chosen",
    }
    for method, reason in reasons.items():
        if _is_own(agent, method):
            raise UsageError(f"{agent.name} cannot use --collectors, since it {reason}")
    if _is_own(agent, "learn") and _is_own(agent, *_EXPLORING):
        problem = (
            f"{agent.name} cannot use --collectors, since it has its own learn and its own way to "
            "explore, and of what learn changes only networks and counts would reach them"
        )
        mistakes.refuse(UsageError(problem))


def _is_own(agent: "Agent[Any]", *methods: str) -> bool:
    """Whether an algorithm defines any of them, and not the classes that algorithms extend."""
    found = [getattr(agent, name) for name in methods if hasattr(agent, name)]
    return any(not getattr(x, "__module__", "").startswith("twinrl.common.") for x in found)


def _open_crew(agent: "Agent[Any]") -> Crew:
    config = agent.config
    if assigned := next((name for name in _EXPLORING if name in vars(agent)), None):
        raise UsageError(f"--collectors would not see an assigned {assigned}; use a subclass")
    job = Job.of(Recipe(agent))
    hosts = RayHosts(config.address, job, config.collectors)
    return Crew(hosts, job.recipe, config.collectors, config.num_envs, agent.env_spec.moments)


def _policy_of(agent: "Agent[Any]", all_networks: bool) -> State:
    networks = agent.parts(Network) if all_networks else agent.policy_networks
    return {
        "weights": {network.name: network.state() for network in networks},
        "updates": [update.count for update in agent.parts(Update)],
        "episodes": agent.statistics.episodes,
    }


class Recipe:
    """It holds objects in place of names, which another process might not be able to look up."""

    def __init__(self, agent: "Agent[Any]") -> None:
        config, factory = agent.config, agent.env_spec.traits.factory
        self._algorithm, self._spec = type(agent), None
        self._settings: dict[str, Any] = dataclasses.asdict(config) | _ONLY_PLAYING
        self._settings |= {
            "stored_environment": agent.env_spec.facts,
            "wrapper": list(factory.wrappers),
        }
        if getattr(config, "network", None):
            self._settings["network"] = agent.body(config.network)
        if isinstance(factory, FunctionFactory):
            self._settings["env"] = factory.function
        else:
            assert isinstance(factory, RegisteredFactory)
            self._settings["env"], self._spec = factory.spec.id, _portable(factory.spec)

    def __call__(self, share: Share) -> "Replica":
        if self._spec:
            gym.registry[self._spec.id] = self._spec
        settings: dict[str, Any] = self._settings | {"num_envs": len(share.envs)}
        with mistakes.opening_a_stored_run():
            return Replica(self._algorithm(**settings | least_memory(settings)), share.number)


def _portable(spec: EnvSpec) -> EnvSpec:
    """In a collector, `__main__` is another program."""
    if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
        creator: Any = load_env_creator(spec.entry_point)
        return dataclasses.replace(spec, entry_point=creator)
    return spec


class Replica:
    """It has generators of its own, and its own state of exploration, such as noise."""

    def __init__(self, agent: "Agent[Any]", number: int) -> None:
        assert isinstance(agent.collector, Collector)
        self._agent, self.collector = agent, agent.collector
        self._parts = {name: x for name, x in agent.named_parts.items() if _is_for_playing(x)}
        for name, part in self._parts.items():
            if isinstance(part, seeding.GeneratorState):
                own = seeding.generator(agent.config.seed, f"{name} of collector {number}")
                part.load_state(seeding.GeneratorState(own).state())
        if number:
            agent.env_spec.traits.factory.watch.leave_to_another()
        # That is where an algorithm resets its noise, or picks the next episode's head.
        self._must_absorb = _is_own(agent, "absorb") and _is_own(agent, *_EXPLORING)

    def load_policy(self, policy: State) -> None:
        agent = self._agent
        networks = {network.name: network for network in agent.parts(Network)}
        for name, weights in policy["weights"].items():
            networks[name].load_state(weights)
        for update, count in zip(agent.parts(Update), policy["updates"], strict=True):
            update.count = count
        agent.statistics.episodes = policy["episodes"]

    def play_round(self, step: int) -> tuple[Steps, Metrics]:
        agent = self._agent
        agent.clock.step = step
        with agent.backend.own_threads():
            steps = self.collector.take(agent.config.num_envs, whole_round=True)
            metrics = agent.means.take()
            if self._must_absorb:
                agent.clock.step += len(steps)
                agent.absorb(steps)
                # The learner absorbs them too, and it is the one to report and to store.
                agent.means.take()
                for rollout in agent.parts(Rollout):
                    rollout.clear()
        return steps, metrics

    def state(self) -> State:
        return {name: part.state() for name, part in self._parts.items()}

    def load_state(self, state: Mapping[str, State]) -> None:
        for name, part in self._parts.items():
            part.load_state(state[name])


def _is_for_playing(part: Stateful) -> bool:
    is_memory = any(x.__module__.startswith("twinrl.common.memory.") for x in type(part).__mro__)
    return not is_memory and not isinstance(part, Network | Update | Statistics)
