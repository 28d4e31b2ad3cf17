"""What every agent has: settings, a task, a backend, and the same few methods."""

import dataclasses
import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import gymnasium as gym
import numpy as np

from twinrl.backends import Backend, Function, Network, Spec, Tensor, get_backend
from twinrl.backends.state import State, Stateful
from twinrl.backends.tensor import Array
from twinrl.common.agents import resolution
from twinrl.common.agents.optimization import OptimizerConfig
from twinrl.common.agents.presets import NAMED_NETWORKS, Presets
from twinrl.common.agents.rows import RowLearner, choose_by_rows, is_overridden
from twinrl.common.agents.source import source_of
from twinrl.common.core import seeding
from twinrl.common.core.clock import Clock
from twinrl.common.core.parts import Parts
from twinrl.common.core.protocols import Callback, Learner, Metrics
from twinrl.common.core.steps import Steps, Transition
from twinrl.common.envs.catalog import TaskConfig, find_task
from twinrl.common.envs.task import Task
from twinrl.common.nets.torsos import Body, find_body, name_of
from twinrl.common.runs.export import export
from twinrl.common.runs.folder import RunFolder
from twinrl.common.runs.recorder import Contents, recorders
from twinrl.common.runs.weights import load_weights, save_weights
from twinrl.common.training.collector import Collector
from twinrl.common.training.evaluation import Evaluation, Evaluator, evaluate, play
from twinrl.common.training.loop import Loop
from twinrl.common.training.progress import Progress, showing_logs
from twinrl.common.training.signals import stopping_on_signals
from twinrl.common.training.statistics import Means, Statistics
from twinrl.errors import UsageError

log = logging.getLogger(__name__)

A = TypeVar("A", bound="Agent[Any]")
C = TypeVar("C", bound=OptimizerConfig)
S = TypeVar("S", bound=Stateful)
T = TypeVar("T")


class Agent(ABC, Generic[C]):
    """Keywords are the algorithm's flags, with underscores. They override its preset.

    It assembles the parts of training, and is itself the loop's `Learner`. It alone holds the
    config; parts are given the values that they need.
    """

    name: ClassVar[str]
    config_type: type[C]
    presets: ClassVar[Presets]
    #: The action spaces that it takes: "discrete", and "bounded" or "unbounded" Boxes.
    action_kinds: ClassVar[Sequence[str]] = ("discrete",)
    #: Inherited settings that mean nothing to it, and so are left out of its --help.
    unused_settings: ClassVar[Sequence[str]] = ()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # An inherited name would pass a user's variant off as the original, in plots and reports.
        cls.name = vars(cls).get("name", cls.__name__.lower())

    def __init__(
        self, env: str | None = None, *, backend: str | Backend = "torch", **settings: Any
    ) -> None:
        # A network function given from Python. The config can hold only its name.
        self._own_network = settings.get("network") if callable(settings.get("network")) else None
        if self._own_network:
            settings["network"] = name_of(self._own_network)
        settings["backend"] = backend if isinstance(backend, str) else backend.name
        self.config, self.task = self.resolve(settings if env is None else settings | {"env": env})
        if isinstance(backend, str):
            gpu = self.config.device if self.config.gpu else None
            backend = get_backend(backend, gpu, self.config.threads, self.config.precision)
        self.backend = backend
        self._parts = Parts()
        self._networks: list[Network] = []
        self._targets: list[tuple[Network, Network]] = []
        self._loaded_from: str | None = None
        self._preset_lr_duration = None if "lr_duration" in settings else self.config.lr_duration
        self._assemble_loop()
        self._fit_schedule()
        self.build()

    @classmethod
    def resolve(
        cls, settings: Mapping[str, Any], make_task: Callable[[TaskConfig], Task] = find_task
    ) -> tuple[C, Task]:
        """Apply the algorithm's defaults, then a preset, then `settings`."""
        task = make_task(resolution.task_config(cls.name, cls.config_type, cls.presets, settings))
        task.require_actions(cls.action_kinds, cls.name)
        return resolution.whole_config(cls.name, cls.config_type, cls.presets, settings, task), task

    def _assemble_loop(self) -> None:
        moves = self.task.num_actions if self.task.is_discrete else 0
        starts = self.generator("episode starts")
        self.clock, self.means = Clock(), Means()
        self.statistics = self.keep("statistics", Statistics(moves, self.config.num_envs))
        self.collector = Collector(
            make_envs=lambda: self.task.open(self.config, lambda: seeding.draw_seed(starts)),
            explore=lambda obs, mask: self.explore(obs, mask),
            clock=self.clock,
        )
        self.loop = self.keep("loop", Loop(self.collector, self.clock, self.statistics, self.means))

    def _fit_schedule(self) -> None:
        """Stretch the preset's fall in learning rate over a longer run that has yet to start."""
        if self._preset_lr_duration and self.config.final_lr_scale < 1 and self.step == 0:
            duration = max(self._preset_lr_duration, self.config.final_step)
            self.config = dataclasses.replace(self.config, lr_duration=duration)

    # What an algorithm defines.

    def build(self) -> None:
        self.build_policy()
        self.build_learner()

    @abstractmethod
    def build_policy(self) -> None:
        """Make what acting needs: networks, and functions compiled from them."""

    @abstractmethod
    def build_learner(self) -> None:
        """Make what only learning needs: the memory, targets and updates."""

    @abstractmethod
    def explore(self, obs: Array, mask: Array) -> Array:
        """Choose an action for each training environment, given a batch with a row for each."""

    @abstractmethod
    def exploit(self, obs: Array, mask: Array, rngs: Sequence[np.random.Generator]) -> Array:
        """Choose the best actions or, given a generator for each row, those of evaluation."""

    @abstractmethod
    def steps_until_due(self) -> int:
        """How many steps `absorb` may be given before `learn` must be called."""

    @abstractmethod
    def absorb(self, steps: Steps) -> None:
        """Store steps. `self.step` and `self.statistics` count them already."""

    @abstractmethod
    def learn(self) -> Iterable[Metrics]:
        """Do whatever is due at this step, and yield numbers whose means are to be logged."""

    @abstractmethod
    def exported(self, obs: Tensor) -> dict[str, Tensor]:
        """What an exported policy computes from a batch of encoded observations."""

    def log_setup(self) -> None:
        """Say what a user should know as training starts."""
        config = self.config
        place = f"GPU {config.device}" if config.gpu else f"CPU threads: {config.threads}"
        log.info(f"{self.name} on {config.env}: {config.backend}, {place}, preset {config.preset}")
        if self.backend.precision != config.precision:
            log.warning(
                f"{self.backend.name} has no {config.precision} on this hardware, "
                f"so updates are in {self.backend.precision}"
            )
        config.log_lr_schedule()

    # The same, a row at a time. An algorithm that overrides one of these is fed through it.

    def observe(self, transition: Transition, **extras: Any) -> None:
        """Take in one step, and learn if that is due."""
        self.absorb(Steps.of(transition, **extras))
        for metrics in self.learn():
            self.means.add(metrics)

    def policy(self, obs: Array, mask: Array, rng: np.random.Generator | None) -> Any:
        """Choose one action: as in evaluation, or with no `rng` the best one."""
        return self.exploit(obs[None], mask[None], [] if rng is None else [rng])[0]

    def as_learner(self) -> Learner:
        return RowLearner(self.observe) if is_overridden(self.observe, Agent.observe) else self

    def _exploit(self, obs: Array, mask: Array, rngs: Sequence[np.random.Generator]) -> Array:
        if is_overridden(self.policy, Agent.policy):
            return choose_by_rows(self.policy, obs, mask, rngs)
        return self.exploit(obs, mask, rngs)

    # What it builds with. Parts made or kept this way belong to the agent's state.

    def keep(self, name: str, part: S) -> S:
        return self._parts.keep(name, part)

    def parts(self, kind: type[T]) -> list[T]:
        return self._parts.of_type(kind)

    def generator(self, purpose: str) -> np.random.Generator:
        return self._parts.generator(self.config.seed, purpose)

    def make_network(self, name: str, forward: Callable[..., Tensor], *inputs: Spec) -> Network:
        rng = seeding.generator(self.config.seed, f"weights {name}")
        specs = [spec.batched() for spec in inputs]
        network = self.keep(name, Network(self.backend, name, forward, specs, rng))
        self._networks.append(network)
        return network

    def make_target(self, source: Network) -> Network:
        target = self.keep(f"target_{source.name}", source.copy(f"target_{source.name}"))
        self._targets.append((target, source))
        return target

    def move_targets(self, tau: float) -> None:
        for target, source in self._targets:
            target.follow(source, tau)

    def compile(
        self, function: Callable[[Tensor], Any], rng: np.random.Generator | None = None
    ) -> Function:
        """Compile a function of a batch of observations. `rng` draws its noise."""
        inputs = {"obs": self.task.observations.spec.batched()}
        return Function(self.backend, lambda obs: function(obs), inputs, rng)

    def body(self, name: str | None) -> Body | None:
        """The user's own network, given the `network` setting."""
        if self._own_network or not name:
            return self._own_network
        return find_body(NAMED_NETWORKS.get(name, name))

    # What users call.

    @property
    def step(self) -> int:
        """Environment steps taken in training so far."""
        return self.clock.step

    def make_env(self, render_mode: str | None = None) -> gym.Env[Any, Any]:
        """Return a new environment whose observations `act` takes."""
        return self.task.make(render_mode)

    def act(self, obs: Any, mask: Any = None) -> Any:
        """Return the best legal action for one observation, or an array of them for a batch."""
        batch, single = self.task.observations.encode_batch(obs)
        masks = [mask] * len(batch) if single or mask is None else list(mask)
        if len(masks) != len(batch):
            raise UsageError(f"{len(batch)} observations need as many masks, not {len(masks)}")
        legal = np.array([self.task.actions.legal(one) for one in masks])
        actions = self.task.actions.decode(self._exploit(batch, legal, []))
        return actions[0] if single else np.array(actions)

    def evaluate(self, episodes: int | None = None, seed: int | None = None) -> Evaluation:
        given = {"evaluate_episodes": episodes, "seed": seed}
        changes: dict[str, Any] = {k: value for k, value in given.items() if value is not None}
        return evaluate(self.task, self._exploit, dataclasses.replace(self.config, **changes))

    def train(
        self,
        final_step: int | None = None,
        *,
        logdir: str | os.PathLike[str] | None = None,
        quiet: bool = False,
    ) -> None:
        """Train on from the current step. Files are written only if `logdir` is given."""
        if final_step is not None:
            self.config = dataclasses.replace(self.config, final_step=final_step)
            self._fit_schedule()
        with showing_logs(quiet), ExitStack() as stack:
            # An environment that cannot be made must fail before anything is written.
            self.collector.open()
            run = None if logdir is None else stack.enter_context(RunFolder.create(Path(logdir)))
            self.train_in(run, quiet)

    def close(self) -> None:
        """Close the training environments. It can still act, evaluate, save and export."""
        self.collector.close()

    def __enter__(self: A) -> A:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the weights as a safetensors file that either backend can load."""
        save_weights(Path(path), self._networks, {"algorithm": self.name, "step": str(self.step)})

    def load(self, path: str | os.PathLike[str]) -> None:
        """Take the weights of a run folder, a safetensors or an nnabla .h5 file.

        Target networks become copies.
        """
        load_weights(Path(path), self._networks)
        self.move_targets(1)
        self._loaded_from = os.path.abspath(path)

    def export(self, path: str | os.PathLike[str], format: str) -> None:
        """Write the policy as "onnx", "torch", "nnp" or "nnb", or the weights as "h5"."""
        inputs = {"obs": self.task.observations.spec}
        export(Path(path), format, self.exported, inputs, self.parts(Network))

    # What commands call.

    def train_in(self, run: RunFolder | None, quiet: bool) -> None:
        """Run the loop with its callbacks, for a new run folder, a resumed one, or none."""
        config, loop = self.config, self.loop
        callbacks: list[Callback] = []
        self.log_setup()
        with ExitStack() as stack:
            if not quiet:
                progress = Progress(config, self.step, self.statistics.episodes)
                callbacks.append(stack.enter_context(closing(progress)))
            if run:
                log.info(f"run folder: {run.path}")
                run.start(self.description())
                stack.enter_context(stopping_on_signals(loop))
                contents = Contents(self.save, self.statistics.report, self._checkpoint)
                callbacks += recorders(run, contents, self.clock, config)
            # After the recorders, so that a run that is killed during it has lost nothing.
            callbacks.append(Evaluator(config.evaluate_interval, self._evaluate_unless_stopped))
            loop.run(config, self.as_learner(), callbacks)

    def _evaluate_unless_stopped(self) -> Evaluation:
        return evaluate(self.task, self._exploit, self.config, self.loop.give_way_to_a_stop)

    def evaluate_in(self, env: gym.Env[Any, Any], watch: Callable[[], None] | None) -> Evaluation:
        """Evaluate in one given environment, calling `watch` after each step."""
        return play([self.task.lane(env)], self._exploit, self.config, watch)

    def state(self) -> State:
        return self._parts.state()

    def load_state(self, state: State) -> None:
        self._parts.load_state(state)

    def _checkpoint(self) -> State:
        return {"agent": self.state()}

    def load_checkpoint(self, checkpoint: State) -> None:
        self.load_state(checkpoint["agent"])
        self.clock.seconds = checkpoint["seconds"]

    def description(self) -> dict[str, Any]:
        """What config.json records about this agent."""
        return {
            "algorithm": self.name,
            "source": source_of(type(self)),
            "settings": dataclasses.asdict(self.config),
            "environment": self.task.facts,
            "loaded_from": self._loaded_from,
        }
