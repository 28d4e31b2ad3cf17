"""The agent that users know. It builds a policy, a learner and a trainer, and delegates to them."""

import copy
import dataclasses
import functools
import inspect
import json
import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from twinrl.backends import Backend, Function, Layers, Network, Spec, Tensor, Update, get_backend
from twinrl.backends.state import State, Stateful
from twinrl.backends.tensor import Array
from twinrl.common.agents import constructor, games, provenance, resolution
from twinrl.common.agents.applicability import refuse_idle_settings
from twinrl.common.agents.exporting import Export, format_of
from twinrl.common.agents.loading import Fitting
from twinrl.common.agents.presets import Presets
from twinrl.common.agents.queries import ActorState, read_query
from twinrl.common.agents.referee import Referee
from twinrl.common.agents.weights import Weights
from twinrl.common.builder import Builder
from twinrl.common.core import habits, seeding
from twinrl.common.core.config import OBJECTS
from twinrl.common.distributed.remote import Log, RemoteCollector
from twinrl.common.envs.catalog import find_env_spec
from twinrl.common.envs.factories import is_env
from twinrl.common.envs.opening import make_for_user
from twinrl.common.envs.spec import EnvironmentSpec
from twinrl.common.learners.learner import Learner
from twinrl.common.learners.plan import Follow, Plan, Preparer
from twinrl.common.learners.preparers import PreparerConfig, standard_preparers
from twinrl.common.learners.replay import ReplayLearner
from twinrl.common.nets.bodies import find_body
from twinrl.common.nets.torsos import HiddenLayers
from twinrl.common.policies.greedy import EpsilonConfig, best_values
from twinrl.common.policies.policy import BEST, Mode, Policy, Recurrent
from twinrl.common.runs.folder import CONFIG
from twinrl.common.runs.weights import DESCRIPTION, weights_in
from twinrl.common.training.callbacks import Event, UsersCallback, as_callbacks
from twinrl.common.training.collector import Collector
from twinrl.common.training.datasets import DatasetLoader, Prefill, WholeDataset
from twinrl.common.training.evaluator import Evaluation, Evaluator
from twinrl.common.training.games.arena import Entrant
from twinrl.common.training.games.collector import GameCollector
from twinrl.common.training.games.groups import Groups
from twinrl.common.training.games.seats import Member
from twinrl.common.training.progress import showing_logs
from twinrl.common.training.runner import Runner, Services
from twinrl.common.training.source import DatasetSource, Source
from twinrl.common.training.statistics import History, Means, Statistics
from twinrl.common.training.trainer import Trainer
from twinrl.errors import UsageError

log = logging.getLogger(__name__)

A = TypeVar("A", bound="Agent[Any]")
C = TypeVar("C", bound=PreparerConfig)
S = TypeVar("S", bound=Stateful)


class Agent(ABC, Generic[C]):
    """The base of every algorithm. Define `make_policy` and `plan`.

    Attributes:
        env_spec: The environment spec, with `num_actions`, `is_discrete`, and the `spec` of a row
            of its `observations` and of its `actions`.
        builder: What policies and learners are built with.
        policy: What `make_policy` gave, behind any recurrent layer.
        learner: What `make_learner` gave.
        offline: A class sets it to learn from a dataset alone.
        fan_in_init: A class sets it for dense layers that start as torch's own do.
        plays_games: A class clears it if it cannot learn from the steps of a game's players.
    """

    name: ClassVar[str]
    config_type: type[C]
    presets: ClassVar[Presets]
    #: The action spaces that it takes: "discrete", "bounded" or "unbounded" Boxes, and "composite".
    action_kinds: ClassVar[Sequence[str]] = ("discrete",)
    #: Inherited settings that mean nothing to it, and so are left out of its --help.
    unused_settings: ClassVar[Sequence[str]] = ()
    #: Whether it has a buffer that --dataset can fill.
    takes_datasets: ClassVar[bool] = False
    offline: ClassVar[bool] = False
    fan_in_init: ClassVar[bool] = False
    plays_games: ClassVar[bool] = True
    #: Commands turn it off, since what `train` returns would only fill their memory.
    keeps_history = True

    policy: Policy
    learner: Learner
    weights: Weights
    #: Itself, and in a game an instance for each further group of players.
    _groups: "list[Agent[C]]"
    __signature__: ClassVar[inspect.Signature | None] = None

    @constructor.typed_like(constructor.keywords)
    def __init__(
        self, env: Any = None, *misplaced: Any, backend: str | Backend = "torch", **settings: Any
    ) -> None:
        """Make an untrained agent.

        Args:
            env: A Gymnasium id, an environment, a vector environment, or a class or function
                that makes one.
            misplaced: They are refused, since settings are keywords.
            backend: "torch" or "nnabla".
            settings: The algorithm's flags, with underscores, such as `lr=1e-3`. They override
                the preset, which is chosen from the environment.
        """
        if isinstance(env, str) and env.endswith("Policy"):
            raise UsageError(habits.answer('PPO("MlpPolicy", env)'))
        if misplaced:
            raise TypeError(f"{type(self).__name__} takes only its environment without a keyword")
        self._configure(settings if env is None else settings | {"env": env}, backend)
        self._acting_rng = seeding.generator(self.config.seed, "acting")
        refuse_idle_settings(type(self), self.config, self.env_spec, self.chosen)
        self._assemble()
        self.refuse_ignored_settings()
        if self.builder.tied_by:
            log.warning(
                "warning: this run is tied to torch, and cannot use nnabla, --compile or exports. "
                f"Its network was not converted, since {self.builder.tied_by}"
            )

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        constructor.refuse_removed_hooks(cls)
        # An inherited name would pass a user's variant off as the original, in plots and reports.
        cls.name = vars(cls).get("name", cls.__name__.lower())
        takes_settings = cls.__init__ is Agent.__init__ and hasattr(cls, "config_type")
        cls.__signature__ = constructor.signature_of(cls) if takes_settings else None

    # What an algorithm defines.

    @abstractmethod
    def make_policy(self) -> Policy:
        """Make the networks that acting needs, and return the policy. Workers call only this."""

    @abstractmethod
    def plan(self) -> Plan:
        """Make the networks that only learning needs, and list what is done with each batch."""

    def preparers(self) -> list[Preparer]:
        """List the functions that prepare a batch, in order. It is called after `plan`.

        Each takes a dict of arrays, and returns a dict of those that it changes or adds. A `Spec`
        for a row of each new one goes in the function's attribute `extras`. A rollout is prepared
        as a whole before its returns are computed, except by those whose `per_update` is true.
        """
        return standard_preparers(self.builder)

    def make_learner(self) -> Learner:
        """Return the learner that runs the plan: by default a `ReplayLearner`."""
        return ReplayLearner(self.builder, self.plan(), self.preparers(), self.policy.extras)

    def values_of(self, obs: Array, mask: Array) -> Array:
        """The value of each row of `obs` and `mask`, for `state_values`: by default its best Q."""
        if (values := self.policy.q_values(obs, mask)) is None:
            raise UsageError(f"{self.name} gives no state values")
        return best_values(values, mask)

    @property
    def values_need_masks(self) -> bool:
        """Whether a state's value depends on which actions are legal there."""
        return isinstance(self.config, EpsilonConfig)

    # What an algorithm builds with.

    def keep(self, name: str, part: S) -> S:
        """Return `part`, whose `state()` checkpoints now hold under `name`."""
        return self.builder.keep(name, part)

    def generator(self, purpose: str) -> np.random.Generator:
        """The random generator for `purpose`, seeded from the run and saved in checkpoints."""
        return self.builder.generator(purpose)

    def make_network(
        self,
        name: str,
        forward: Callable[..., Tensor],
        *inputs: Spec,
        frozen: bool = False,
        privileged: bool = False,
    ) -> Network:
        """Make a network `name` from `forward`, as in `Network`. The `inputs` describe one row.

        One that a loss's gradient reaches must be trained by some `Train`, unless it is `frozen`.
        Only one that is `privileged` sees the parts of --critic-only.
        """
        return self.builder.make_network(
            name, forward, *inputs, frozen=frozen, privileged=privileged
        )

    def make_target(self, source: Network) -> Network:
        """Make a target network, which starts as a copy of `source`."""
        return self.builder.make_target(source)

    def move_targets(self, tau: float) -> None:
        """Move every target network a fraction `tau` of the way to its source."""
        Follow(self.builder.targets, self.builder.sources, tau).function()

    def compile(
        self,
        function: Callable[[Tensor], Any],
        rng: np.random.Generator | None = None,
        *,
        explores: bool = False,
    ) -> Function:
        """Compile a `function` of a batch of observations. `rng` draws its noise.

        One that `explores` is called at every step, and so is covered by --compile.
        """
        return self.builder.compile(function, rng, explores=explores)

    def inputs(self, obs: Tensor) -> Tensor:
        """What a network's first layer is given for `obs`: floats, scaled and normalised."""
        return self.builder.inputs(obs)

    def hidden_layers(self, layers: Layers) -> HiddenLayers:
        """Wrap `layers` so that they follow --activation, --convs, --layer-norm and --network.

        The result has `features(inputs, widths)`, `dense(x, widths, prefix)` and
        `linear(name, x, units)`.
        """
        return self.builder.hidden_layers(layers)

    @property
    def update(self) -> Update:
        """That of the main `Train`, whose `count` is the number of batches so far."""
        return self.learner.update

    # How it is put together.

    @classmethod
    def resolve(
        cls, settings: Mapping[str, Any], make_env_spec: resolution.EnvSpecMaker = find_env_spec
    ) -> tuple[C, EnvironmentSpec]:
        """Apply the algorithm's defaults, then a preset, then `settings`."""
        return resolution.resolve(cls, settings, make_env_spec)

    def _configure(self, given: dict[str, Any], backend: str | Backend) -> None:
        self._only_plays = given.pop("only_plays", False)
        self._given = given | {"backend": backend if isinstance(backend, str) else backend.name}
        #: The settings that the user gave, and not a stored run.
        self.chosen = set() if "stored_environment" in given else set(self._given)
        config, self.env_spec = self.resolve(self._given)
        self._config = config
        if isinstance(backend, str):
            gpu = config.device if config.gpu else None
            backend = get_backend(backend, gpu, config.threads, config.precision, config.compile)
        self.backend = backend

    def refuse_ignored_settings(self) -> None:
        """Those of the chosen ones of which only the built agent can tell that they do nothing."""
        if "precision" in self.chosen and self.backend.precision != self.config.precision:
            raise UsageError(
                f"--precision {self.config.precision} has no effect, since {self.backend.name} "
                "does not have it on this hardware"
            )

    def _assemble_policy(self, log: Log, prefix: str = "") -> None:
        given, name = self._given.get("network"), getattr(self.config, "network", None)
        self.builder = builder = Builder(
            self.name,
            games.group_config(self.config, self.env_spec),
            self.env_spec,
            self.backend,
            log,
            body=find_body(given if callable(given) else name) if name else None,
            fan_in_init=self.fan_in_init,
            offline=self.offline,
            is_stored="stored_environment" in self._given,
            only_plays=self._only_plays,
            prefix=prefix,
        )
        self.env_spec.needs_next_masks = self.values_need_masks
        policy = self.make_policy()
        if not isinstance(policy, Policy):
            raise UsageError(f"make_policy must return a kit.Policy, not {policy!r}")
        self.policy = Recurrent(policy, builder.recurrence) if builder.recurrence else policy
        self.policy.networks = builder.parts.of_type(Network)

    @classmethod
    def _policy_for_worker(cls, settings: dict[str, Any], log: Log) -> tuple[Builder, Policy]:
        """The networks' functions are methods, so they need an instance. It gets no other parts."""
        recipe = cls.__new__(cls)
        recipe._configure(settings, settings["backend"])
        recipe._assemble_policy(log)
        return recipe.builder, recipe.policy

    def _assemble(self) -> None:
        config, means = self.config, Means()
        # A preset's fall in learning rate is stretched over a longer run.
        stretches = "lr_duration" not in self._given and config.final_lr_scale < 1
        if stretches and config.final_step > config.lr_duration:
            self._config = dataclasses.replace(config, lr_duration=config.final_step)
        self._assemble_policies(means.add)
        builder, env_spec, (_, *others) = self.builder, self.env_spec, self._groups
        builder.lr.stretches = stretches
        moves = env_spec.num_actions if env_spec.is_discrete and not env_spec.game else 0
        self.statistics = self.keep("statistics", Statistics(builder.clock, moves, config.num_envs))
        self.source = self._make_source()
        for group in others:
            group.learner = group.make_learner()
            group.weights = Weights(self.source, group.policy, group.learner)
        self.learner = self.make_learner()
        self.weights = Weights(self.source, self.policy, self.learner, [x.weights for x in others])
        self.trainer = trainer = self._make_trainer(means)
        self._dataset: DatasetLoader | None = None
        if config.dataset:
            loader = WholeDataset if self.offline else Prefill
            self._dataset = self.keep(
                "dataset", loader(trainer, self.policy, self._given["dataset"])
            )
        self.referee = Referee(self.config, self.source, self.weights, self.entrant)
        make_event = functools.partial(Event, self)
        self.runner = Runner(
            trainer,
            Services(
                self.prepare,
                self.description,
                self.weights.save,
                self.policy,
                self.referee.play,
                make_event,
                self._dataset.holdout if self._dataset else None,
            ),
        )

    def _assemble_policies(self, log: Log) -> None:
        """Each further group of a game's players gets an instance, with networks of its own."""
        specs = games.group_specs(self.env_spec, self.config)
        if len(specs) > 1:
            self._require_plain_constructor("learn several policies")
        self._groups = [self, *(copy.copy(self) for _ in specs[1:])]
        for number, (group, spec) in enumerate(zip(self._groups, specs, strict=True), 1):
            group.env_spec = spec.for_algorithm(self.name, self.action_kinds)
            own_log = games.group_log(log, spec) if len(specs) > 1 else log
            group._assemble_policy(own_log, f"group{number}_" if number > 1 else "")
            group.builder.lr = self.builder.lr

    def _make_trainer(self, means: Means) -> Trainer:
        parts = self.builder, self.config, self.source
        if len(self._groups) == 1:
            trainer = Trainer(*parts, self.policy, self.learner, self.statistics, means)
            return self.keep("loop", trainer)
        groups = Groups([x.policy for x in self._groups], [x.learner for x in self._groups])
        trainer = self.keep("loop", Trainer(*parts, groups, groups, self.statistics, means))
        # After the trainer, whose step they take.
        self.keep("groups", groups)
        return trainer

    def _group_of(self, player: Any) -> "Agent[C]":
        if self.env_spec.game:
            seat = self.env_spec.game.seat_of(player)
            return next(
                x for x in self._groups if x.env_spec.group and seat in x.env_spec.group.seats
            )
        if player is not None:
            raise UsageError(f"player= is for games, and {self.env_spec.id} is not one")
        return self

    def _make_source(self) -> Source[Any]:
        if self.offline:
            return DatasetSource(self.builder)
        if self.env_spec.game:
            return GameCollector(self.builder, self.config, self.entrant)
        if not (flag := self.config.collectors_flag):
            return Collector(self.builder, self.policy)
        self._require_plain_constructor(f"use {flag}")
        return RemoteCollector(self.builder, self.policy, self._policy_for_worker)

    def _require_plain_constructor(self, action: str) -> None:
        if type(self).__init__ is not Agent.__init__:
            raise UsageError(
                f"{self.name} cannot {action}, since it has its own __init__, which twinrl would "
                "not know how to call"
            )

    # What users call.

    @property
    def config(self) -> C:
        """The settings. They cannot be replaced, since the agent was built from them."""
        return self._config

    @property
    def step(self) -> int:
        """Environment steps taken in training so far."""
        return self.builder.clock.step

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
        history = History()
        with showing_logs(quiet):
            if self.weights.loaded_from and not self.step and self.config.starts_at_random:
                log.info("training begins with mostly random actions; add --fine-tune to skip that")
            kept = history if self.keeps_history else None
            self.runner.train(final_step, logdir, quiet, as_callbacks(callbacks), kept)
        return history

    def evaluate(
        self,
        episodes: int | None = None,
        seed: int | None = None,
        *,
        opponent: Any = None,
        video: str | os.PathLike[str] | None = None,
    ) -> Evaluation:
        """Play episodes without exploring, and return their scores. Training is not affected.

        Args:
            episodes: How many to play; by default `evaluate_episodes`.
            seed: The seed of the episodes; by default the agent's.
            opponent: In a game, "random", "self", a run or an agent; by default the setting.
            video: An .mp4 or .gif file to record them in.
        """
        given = {"evaluate_episodes": episodes, "seed": seed}
        changes: dict[str, Any] = {k: value for k, value in given.items() if value is not None}
        evaluator = Evaluator(self.policy, dataclasses.replace(self.config, **changes))
        rival = None
        if opponent is not None:
            rival = games.find_opponent(opponent, self.env_spec, self.config.backend)
        if video is not None:
            return self.referee.watch(evaluator, Path(video), rival)
        return self.referee.play(evaluator, rival)

    def actor_state(self, num_envs: int = 1) -> ActorState:
        """A recurrent agent's state for new episodes in `num_envs` environments."""
        return ActorState(num_envs, self.policy)

    def act(
        self,
        obs: Any,
        mask: Any = None,
        *,
        sample: bool | None = None,
        state: ActorState | None = None,
        player: Any = None,
    ) -> Any:
        """Return the best legal action, or a sample of the policy. A batch gives a batch.

        Args:
            obs: One observation as the environment gives it, a list of them, or a batch.
            mask: The legal actions, or True if all are. An agent that learns under masks needs it,
                unless the observation holds one.
            sample: Whether to sample the policy. That never changes training. By default it is
                sampled only in a game that is evaluated with samples.
            state: For a recurrent agent, the result of `actor_state`. It is advanced in place,
                which no other method does.
            player: In a game, the name of the player whose observation it is.
        """
        own = self._group_of(player)
        query = read_query(own.builder, own.policy, obs, mask, state, player)
        if sample is None:
            sample = bool(self.env_spec.game) and not getattr(self.config, "evaluate_greedy", True)
        mode = Mode("sample", [self._acting_rng]) if sample else BEST
        actions, after, _ = own.policy.act(query.obs, query.mask, query.state, mode)
        if state:
            state.array = after
        decoder = own.env_spec.actions
        return decoder.decode(actions)[0] if query.is_single else decoder.decode_batch(actions)

    def action_probabilities(
        self, obs: Any, mask: Any = None, *, state: ActorState | None = None, player: Any = None
    ) -> Any:
        """How likely `act` is to sample each action. Several choices give a list, one for each.

        `obs`, `mask`, `state` and `player` are as in `act`.
        """
        own = self._group_of(player)
        if not own.env_spec.actions.choices:
            raise UsageError(
                f"{self.env_spec.id} has continuous actions, which have no probabilities"
            )
        query = read_query(own.builder, own.policy, obs, mask, state, player)
        if (found := own.policy.probabilities(query.policy_input(), query.mask)) is None:
            raise UsageError(f"{self.name} gives no probabilities")
        return query.answer(found[0]) if own.env_spec.is_discrete else [*map(query.answer, found)]

    def state_values(
        self, obs: Any, mask: Any = None, *, state: ActorState | None = None, player: Any = None
    ) -> Any:
        """The expected discounted return. `obs`, `mask`, `state` and `player` are as in `act`."""
        own = self._group_of(player)
        query = read_query(
            own.builder, own.policy, obs, mask, state, player, own.values_need_masks, True
        )
        values = own.values_of(query.policy_input(), query.mask)
        return query.answer(values * np.float32(own.weights.reward_scale()))

    def q_values(
        self, obs: Any, mask: Any = None, *, state: ActorState | None = None, player: Any = None
    ) -> Any:
        """Each action's value: (actions,), or (batch, actions). Only Q-learners have it.

        `obs`, `mask`, `state` and `player` are as in `act`, but only --munchausen uses the mask.
        """
        own = self._group_of(player)
        query = read_query(own.builder, own.policy, obs, mask, state, player, needs_mask=False)
        if (values := own.policy.q_values(query.policy_input(), query.mask)) is None:
            raise UsageError(f"{self.name} is not a Q-learner, so it gives no q_values")
        return query.answer(values * np.float32(own.weights.reward_scale()))

    def make_env(self, render_mode: str | None = None) -> Any:
        """Return an environment whose observations `act` takes: a new one, if there can be one.

        Args:
            render_mode: Gymnasium's render mode, such as "human" or "rgb_array".
        """
        self.source.note_moments()
        return make_for_user(self.env_spec, render_mode)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the weights and the settings to `path`, as safetensors. `twinrl.load` opens it."""
        described = {}
        try:
            described[DESCRIPTION] = json.dumps(provenance.recipe(type(self), self.trainer))
        except UsageError as error:
            log.warning(f"warning: {path} holds only the weights, since {error}")
        self.weights.save(Path(path), described)

    learn, predict = habits.Lacking("model.learn(n)"), habits.Lacking("model.predict(obs)")

    @habits.not_on_the_class
    def load(self, path: str | os.PathLike[str], *, best: bool = False) -> None:
        """Load weights into this agent. Target networks become copies of them.

        Args:
            path: A run folder, a safetensors file or an nnabla .h5 file.
            best: Whether to take a run's best weights, and not its latest.
        """
        file = weights_in(Path(path), best)
        fitting = Fitting(
            type(self), self._given, self.chosen, self.config, self.env_spec, self.step > 0
        )
        notes = fitting.fit(file, Path(path))
        if fitting.config is not self.config:
            self.close()
            self._given, self._config = fitting.given, fitting.config
            self.env_spec = fitting.env_spec
            for name, attribute in inspect.getmembers(type(self)):
                if isinstance(attribute, functools.cached_property):
                    vars(self).pop(name, None)
            self._assemble()
        self.weights.load(
            file, file if best else Path(path), notes, fitting.chosen_starts(notes["settings"])
        )

    def export(
        self,
        path: str | os.PathLike[str],
        format: str | None = None,
        *,
        actions: bool = False,
        named_inputs: bool = False,
        player: Any = None,
    ) -> None:
        """Write the policy as a file that needs no twinrl.

        Args:
            path: The file to write.
            format: "onnx", "torch", "nnp" or "nnb"; or "h5" for the weights alone. By default it
                is that of the file's suffix.
            actions: Whether the file takes observations as the environment gives them, and returns
                what `act` does.
            named_inputs: Whether each part of a Dict or Tuple observation is an input of its own.
            player: In a game with several policies, a player of the one to write.
        """
        export = self.exporter(format_of(Path(path), format), named_inputs, actions, player)
        export.write(Path(path), self.origin())

    def close(self) -> None:
        """Close the training environments. It can still act, evaluate, save and export."""
        self.source.close()

    def __enter__(self: A) -> A:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __deepcopy__(self: A, memo: dict[int, Any]) -> A:
        """An independent agent, which would go on training just as this one would.

        It is built again, since compiled functions cannot be copied.
        """
        self._require_plain_constructor("be copied")
        env_spec, objects = self.env_spec, {x: self._given[x] for x in OBJECTS if x in self._given}
        if env_spec.instance is not None or any(map(is_env, objects.values())):
            raise UsageError(
                "this agent cannot be copied, since the two would share one environment. Give it a "
                "function that makes environments, or move the weights with save and load"
            )
        facts = env_spec.stored_facts if self._given.get("stored_environment") else env_spec.facts
        settings: dict[str, Any] = (
            dataclasses.asdict(self.trainer.config) | objects | {"backend": self.backend}
        )
        twin = type(self)(**settings, stored_environment=copy.deepcopy(facts))
        twin.chosen, twin._acting_rng = set(self.chosen), copy.deepcopy(self._acting_rng)
        twin.weights.copy_from(self.weights)
        twin.trainer.copy_from(self.trainer)
        if twin._dataset and self._dataset:
            twin._dataset.checksum = self._dataset.checksum
        return twin

    # What commands call.

    def prepare(self) -> None:
        """Open what training needs. Whatever is wrong with that must show before files do."""
        if self._dataset:
            self._dataset.fill()
        if self.env_spec.game:
            _ = self.referee.opponent
        self.source.prepare()

    def exporter(self, format: str, named_inputs: bool, actions: bool, player: Any) -> Export:
        if format == "h5" and player is not None:
            raise UsageError("h5 holds the weights of all the players, so it takes no player")
        is_all = player is None and (format == "h5" or len(self._groups) == 1)
        weights = self.weights if is_all else self._group_of(player).weights
        return Export(weights, format, named_inputs, actions)

    def origin(self) -> dict[str, Any]:
        """What an export says of where it is from. It names folders, but gives no paths."""
        source = Path(self.runner.folder or self.weights.loaded_from or "")
        run = source.parent if source.is_file() and (source.parent / CONFIG).exists() else source
        return {
            "run": run.resolve().name if run.name else None,
            "algorithm": self.name,
            "env": Path(self.env_spec.id).name if ".py:" in self.env_spec.id else self.env_spec.id,
            "seed": self.config.seed,
            "step": self.step or self.weights.loaded_step or 0,
        }

    @property
    def entrant(self) -> Entrant:
        """Its policies, as they take the seats of a game."""
        return [Member(group.env_spec, group.policy) for group in self._groups]

    def state(self) -> State:
        return self.builder.parts.state()

    def description(self) -> dict[str, Any]:
        """What config.json records about this agent."""
        checksums = {
            "dataset": self._dataset and self._dataset.checksum,
            "weights": self.weights.loaded_checksum,
            "callbacks": self.runner.callbacks.digests,
            "opponent": self.env_spec.game and self.referee.opponent.checksum,
        }
        return provenance.description(type(self), self.trainer, self.weights.loaded_from, checksums)
