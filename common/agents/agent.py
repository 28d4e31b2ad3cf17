"""What every agent has: settings, a task, a backend, and the same few methods."""

import copy
import dataclasses
import functools
import inspect
import logging
import os
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from twinrl.backends import Backend, Network, get_backend
from twinrl.backends.imported.network import TracedNetwork
from twinrl.backends.state import State
from twinrl.backends.tensor import Array
from twinrl.common.agents import loading, resolution
from twinrl.common.agents.callbacks import UsersCallback, as_callbacks
from twinrl.common.agents.constructor import Constructor
from twinrl.common.agents.copying import rebuilt
from twinrl.common.agents.exploration import starts_at_random
from twinrl.common.agents.optimization import OptimizerConfig
from twinrl.common.agents.presets import Presets
from twinrl.common.agents.replicas import remote_collector
from twinrl.common.agents.rows import RowLearner, is_overridden
from twinrl.common.agents.running import Stretch, why_it_ended
from twinrl.common.agents.saving import Saving
from twinrl.common.agents.source import contents_of, source_of
from twinrl.common.agents.steering import Steering
from twinrl.common.agents.unheeded import refuse_unheeded
from twinrl.common.core import seeding
from twinrl.common.core.clock import Clock
from twinrl.common.core.plain import stored_settings
from twinrl.common.core.protocols import Envs, Learner, Metrics
from twinrl.common.core.steps import Steps, Transition
from twinrl.common.envs.catalog import find_env_spec
from twinrl.common.envs.opening import make_for_user, open_for_training
from twinrl.common.envs.spec import EnvironmentSpec
from twinrl.common.envs.traits import Spaces
from twinrl.common.runs.folder import RunFolder
from twinrl.common.runs.trackers import require_tracker
from twinrl.common.training.collector import Collector
from twinrl.common.training.episodes import Evaluation, Player
from twinrl.common.training.evaluation import evaluate
from twinrl.common.training.history import History
from twinrl.common.training.loop import Loop
from twinrl.common.training.progress import showing_logs
from twinrl.common.training.remote import RemoteCollector
from twinrl.common.training.statistics import Means, Statistics
from twinrl.errors import UsageError

log = logging.getLogger(__name__)

A = TypeVar("A", bound="Agent[Any]")
C = TypeVar("C", bound=OptimizerConfig)


class Agent(Constructor, Saving, Generic[C]):
    """The base of every algorithm. Keywords are its flags, with underscores.

    It assembles the parts of training, and is itself the loop's `Learner`. It alone holds the
    config; parts are given the values that they need.
    """

    config_type: type[C]
    config: C
    presets: ClassVar[Presets]
    #: The action spaces that it takes: "discrete", "bounded" or "unbounded" Boxes, and "composite".
    action_kinds: ClassVar[Sequence[str]] = ("discrete",)
    #: Inherited settings that mean nothing to it, and so are left out of its --help.
    unused_settings: ClassVar[Sequence[str]] = ()
    #: Commands turn it off, since what `train` returns would only fill their memory.
    keeps_history = True
    #: Whether it has a buffer that --dataset can fill.
    takes_datasets: ClassVar[bool] = False
    loop_type: ClassVar[type[Loop]] = Loop

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # An inherited name would pass a user's variant off as the original, in plots and reports.
        cls.name = vars(cls).get("name", cls.__name__.lower())

    def _set_up(self, env: Any, backend: str | Backend, settings: dict[str, Any]) -> None:
        self._given = settings if env is None else settings | {"env": env}
        self._given["backend"] = backend if isinstance(backend, str) else backend.name
        #: The settings that the user gave, and not a stored run.
        self.chosen = set() if "stored_environment" in settings else set(self._given)
        self.config, self.env_spec = self.resolve(self._given)
        if isinstance(backend, str):
            config = self.config
            gpu = config.device if config.gpu else None
            backend = get_backend(backend, gpu, config.threads, config.precision, config.compile)
        self.backend = backend
        #: The file that its weights came from, and that file's notes.
        self.loaded_from: str | None = None
        self.loaded_notes: dict[str, Any] = {}
        #: Of the weights that it loaded, and of its dataset once that has been read.
        self.loaded_checksum: str | None = None
        self.dataset_checksum: str | None = None
        self._acting_rng = seeding.generator(self.config.seed, "acting")
        self.refuse_unheeded()
        self._assemble()

    def refuse_unheeded(self) -> None:
        config = self.config
        refuse_unheeded(type(self), config, self.env_spec, self.chosen)
        if "precision" in self.chosen and self.backend.precision != config.precision:
            raise UsageError(
                f"--precision {config.precision} has no effect, since {self.backend.name} does "
                "not have it on this hardware"
            )

    @classmethod
    def resolve(
        cls, settings: Mapping[str, Any], make_env_spec: resolution.EnvSpecMaker = find_env_spec
    ) -> tuple[C, EnvironmentSpec]:
        """Apply the algorithm's defaults, then a preset, then `settings`."""
        if settings.get("dataset") is not None and not cls.takes_datasets:
            raise UsageError(
                f"{cls.name} learns only from its own play, so it takes no --dataset. Use bc, "
                "td3_bc, iql or cql, or an agent that replays transitions, such as dqn or sac"
            )
        algorithm = resolution.Algorithm(cls.name, cls.presets, cls.action_kinds)
        return resolution.resolve(algorithm, cls.config_type, settings, make_env_spec)

    @classmethod
    def fixed_settings(cls) -> dict[str, Any]:
        """Those that it sets under every preset."""
        return {}

    def _assemble(self) -> None:
        self._start_without_parts()
        self._preset_lr_duration = None if "lr_duration" in self._given else self.config.lr_duration
        self.env_spec.needs_next_masks = self.values_need_masks
        self._assemble_loop()
        self._fit_schedule(self.config.final_step)
        self.build()
        self._refuse_untrained_networks()

    def _assemble_loop(self) -> None:
        moves = self.env_spec.num_actions if self.env_spec.is_discrete else 0
        self._draw_seed = functools.partial(seeding.draw_seed, self.generator("episode starts"))
        self.clock, self.means = Clock(), Means()
        self.statistics = self.keep("statistics", Statistics(moves, self.config.num_envs))
        self.collector = self._make_collector()
        loop = self.loop_type(self.collector, self.clock, self.statistics, self.means)
        self.loop = self.keep("loop", loop)
        self.steering = Steering(self)

    def _make_collector(self) -> Collector | RemoteCollector:
        if self.config.collectors:
            return remote_collector(self)
        return Collector(
            env_spec=self.env_spec,
            make_envs=self.open_envs,
            explore=lambda obs, mask: self.explore(obs, mask),
            clock=self.clock,
        )

    def rounds_with_one_policy(self) -> int:
        """How many steps each environment of a collector takes before that gets new weights."""
        return getattr(self.config, "collector_steps", 1)

    def open_envs(self) -> Envs:
        return open_for_training(self.env_spec, self.config, self._draw_seed)

    def prepare(self) -> None:
        """Open what training needs. Whatever is wrong with that must show before files do."""
        self.collector.open()

    def _fit_schedule(self, final_step: int) -> None:
        """Stretch the preset's fall in learning rate over a longer run that has yet to start."""
        if self._preset_lr_duration and self.config.final_lr_scale < 1 and self.step == 0:
            duration = max(self._preset_lr_duration, self.config.final_step, final_step)
            self.config = dataclasses.replace(self.config, lr_duration=duration)

    # What an algorithm defines.

    def build(self) -> None:
        """Make the networks, the memory and the updates. An override may add parts of its own."""
        self.build_policy()
        self.policy_networks = self.parts(Network)
        self.build_learner()

    @abstractmethod
    def build_policy(self) -> None:
        """Make what acting needs: networks, and functions compiled from them."""

    @abstractmethod
    def build_learner(self) -> None:
        """Make what only learning needs: the memory, targets and updates."""

    @abstractmethod
    def explore(self, obs: Array, mask: Array) -> Array:
        """Choose an action for each training environment, from its row of `obs` and `mask`."""

    @abstractmethod
    def steps_until_due(self) -> int:
        """How many steps `absorb` may be given before `learn` must be called."""

    @abstractmethod
    def absorb(self, steps: Steps) -> None:
        """Store `steps`. `self.step` and `self.statistics` count them already."""

    @abstractmethod
    def learn(self) -> Iterable[Metrics]:
        """Do whatever is due at this step, and yield numbers whose means are to be logged."""

    def log_setup(self) -> None:
        """Say what a user should know as training starts."""
        config = self.config
        place = f"GPU {config.device}" if config.gpu else f"CPU threads: {config.threads}"
        log.info(
            f"{self.name} on {self.env_spec.id}: {config.backend}, {place}, preset {config.preset}"
        )
        if self.backend.precision != config.precision:
            log.warning(
                f"{self.backend.name} has no {config.precision} on this hardware, "
                f"so updates are in {self.backend.precision}"
            )
        if config.collectors:
            log.info(
                f"{config.collectors} collectors play in {config.num_envs} environments, and get "
                f"new weights every {self.rounds_with_one_policy() * config.num_envs:,} steps"
            )
        self.steering.log_lr()
        if self.loaded_from and not self.step and starts_at_random(config):
            log.info("training begins with mostly random actions; add --fine-tune to skip that")

    def observe(self, transition: Transition, **extras: Any) -> None:
        """Store one `transition` with any `extras`, and learn if that is due.

        If it is overridden, it gets every step.
        """
        self.absorb(Steps.of(transition, **extras))
        for metrics in self.learn():
            self.means.add(metrics)

    def as_learner(self) -> Learner:
        return RowLearner(self.observe) if is_overridden(self.observe, Agent.observe) else self

    # What users call.

    def make_env(self, render_mode: str | None = None) -> Any:
        """Return an environment whose observations `act` takes: a new one, if there can be one.

        Args:
            render_mode: Gymnasium's render mode, such as "human" or "rgb_array".
        """
        self.collector.note_moments()
        return make_for_user(self.env_spec, render_mode)

    def evaluate(self, episodes: int | None = None, seed: int | None = None) -> Evaluation:
        """Play episodes without exploring, and return their scores. Training is not affected.

        Args:
            episodes: How many to play; by default `evaluate_episodes`.
            seed: The seed of the episodes; by default the agent's.
        """
        given = {"evaluate_episodes": episodes, "seed": seed}
        changes: dict[str, Any] = {k: value for k, value in given.items() if value is not None}
        config = dataclasses.replace(self.config, **changes)
        return self.play(Player(self._exploit, config, self.recurrence))

    def train(
        self,
        final_step: int | None = None,
        *,
        logdir: str | os.PathLike[str] | None = None,
        quiet: bool = False,
        callbacks: Sequence[UsersCallback] = (),
    ) -> History:
        """Train, and return the metrics that were logged meanwhile.

        Args:
            final_step: The step at which to stop, counted from the start of the first call; by
                default the setting of that name.
            logdir: The run folder. Without one, no file is written. If the agent last trained in
                that folder, the run there continues.
            quiet: Whether to print only warnings.
            callbacks: Functions that each take an `Event`.
        """
        if self.steering.is_training:
            raise UsageError("a callback cannot call train on the agent that is training")
        configured, callbacks = self.config.final_step, as_callbacks(callbacks)
        require_tracker(self.config.track)
        history = History()
        with showing_logs(quiet), ExitStack() as stack:
            if final_step is not None:
                self._set_final_step(final_step)
                stack.callback(self._set_final_step, configured)
            self._fit_schedule(configured)
            self.steering.require_learning()
            if self.step and self.loop.is_finished(self.config):
                self._warn_of_nothing_to_train()
            self.prepare()
            stack.enter_context(self.collector.closing_on_errors())
            run = None
            if logdir is not None:
                run = stack.enter_context(RunFolder.create(Path(logdir), self.steering.bookmark))
            Stretch(self, run, quiet).train(callbacks, history if self.keeps_history else None)
        return history

    def _warn_of_nothing_to_train(self) -> None:
        end, reason = self.config.final_step, why_it_ended(self)
        if self.step >= end:
            reason += f". For {end:,} more steps, call train(agent.step + {end})"
        log.warning(f"warning: there is nothing to train, since {reason}")

    def _set_final_step(self, final_step: int) -> None:
        self.config = dataclasses.replace(self.config, final_step=final_step)

    def close(self) -> None:
        """Close the training environments. It can still act, evaluate, save and export."""
        self.collector.close()

    def __enter__(self: A) -> A:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __deepcopy__(self: A, memo: dict[int, Any]) -> A:
        """An independent agent, which would go on training just as this one would."""
        twin = rebuilt(self, self._given, type(self).__init__ is not Agent.__init__)
        twin.loaded_from, twin.loaded_notes = self.loaded_from, copy.deepcopy(self.loaded_notes)
        twin.chosen, twin.env_spec.needs_mask = set(self.chosen), self.env_spec.needs_mask
        twin.loaded_checksum, twin.dataset_checksum = self.loaded_checksum, self.dataset_checksum
        twin._acting_rng = copy.deepcopy(self._acting_rng)
        twin._preset_lr_duration = self._preset_lr_duration
        twin.steering.copy_from(self.steering)
        twin.clock.seconds = self.clock.seconds
        twin.env_spec.moments = copy.deepcopy(self.weight_notes()["normalizers"])
        if self.collector.is_closed:
            twin._parts.copy_from(self._parts, but="loop")
            twin.clock.step = self.step
            twin.close()
        else:
            twin._parts.copy_from(self._parts)
        return twin

    def load(self, path: str | os.PathLike[str], *, best: bool = False) -> None:
        """Load weights into this agent. Target networks become copies of them.

        Args:
            path: A run folder, a safetensors file or an nnabla .h5 file.
            best: Whether to take a run's best weights, and not its latest.
        """
        loading.load(self, Path(path), best)

    def rebuild_with(self, spaces: Spaces | None = None, /, **settings: Any) -> None:
        """`spaces` are those by which the networks are to read and act."""
        self.close()
        self._given |= settings
        self.config, self.env_spec = self.resolve(self._given)
        if spaces:
            self.env_spec.encode_as(spaces)
        for name, attribute in inspect.getmembers(type(self)):
            if isinstance(attribute, functools.cached_property):
                vars(self).pop(name, None)
        self._assemble()

    # What commands call.

    def player(self) -> Player:
        """For one evaluation, as the config has it."""
        return Player(self._exploit, self.config, self.recurrence)

    def play(self, player: Player) -> Evaluation:
        has_moments = self.env_spec.moments or self.collector.is_open
        if self.loaded_from and not has_moments and self.env_spec.eval_traits.normalizes:
            log.warning(
                f"warning: {self.loaded_from} lacks the statistics of NormalizeObservation, so "
                "evaluation gathers new ones and may score less than training did"
            )
        with self.collector.in_use(), self.backend.own_threads(), self.backend.sharing_cores():
            return evaluate(self.env_spec, self.collector, player, self.config)

    def checkpoint(self) -> State:
        return {"agent": self.state(), "steering": self.steering.state()}

    def load_checkpoint(self, checkpoint: State) -> None:
        self.load_state(checkpoint["agent"])
        self.clock.seconds = checkpoint["seconds"]
        # Older checkpoints have none.
        if "steering" in checkpoint:
            self.steering.load_state(checkpoint["steering"])

    def description(self) -> dict[str, Any]:
        """What config.json records about this agent."""
        body = self.body(getattr(self.config, "network", None))
        contents: dict[str, Any] = contents_of(type(self), self.env_spec, body)
        contents |= {"dataset": self.dataset_checksum, "weights": self.loaded_checksum}
        contents["callbacks"] = self.steering.callbacks.digests
        return {
            "algorithm": self.name,
            "source": source_of(type(self)),
            "settings": stored_settings(self.config) | self.steering.replaced,
            "environment": self.env_spec.facts,
            "loaded_from": self.loaded_from,
            "contents": {name: x for name, x in contents.items() if x},
        } | ({"traced_network": body.description()} if isinstance(body, TracedNetwork) else {})
