"""What runs in a collector's own process: a copy of the policy, and its environments."""

import copy
import logging
import os
import pickle
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, NamedTuple

import cloudpickle
import lz4.frame

from twinrl.backends import Network
from twinrl.backends.state import State
from twinrl.common.builder import Builder
from twinrl.common.core import seeding
from twinrl.common.core.exits import refuse_exit
from twinrl.common.core.parts import Parts
from twinrl.common.core.protocols import Interrupted, Metrics
from twinrl.common.core.steps import Steps
from twinrl.common.core.values import AtRow
from twinrl.common.distributed.rounds import joined
from twinrl.common.distributed.shipping import Importer, Module, own_modules
from twinrl.common.envs.simulators.workers import Failure
from twinrl.common.policies.policy import Policy
from twinrl.common.training.collector import Collector
from twinrl.common.training.statistics import Means
from twinrl.errors import UsageError

_UNPICKLABLE = (TypeError, AttributeError, pickle.PicklingError)
SECONDS_TO_CLOSE = 20
#: A wait for collectors is broken off this often, so that stops and alarms are heeded.
SECONDS_BETWEEN_LOOKS = 0.5


class Lost(Exception):
    """A collector's process, or its machine, has gone."""


class Share(NamedTuple):
    #: The collector's.
    number: int
    #: Its environments, as the whole run numbers them.
    envs: range


class Job(NamedTuple):
    """All that a new process needs, on a machine that may have none of the user's files."""

    #: A function from a number of environments to a builder and its policy. It can be
    #: unpickled once `modules` are there.
    recipe: bytes
    modules: dict[str, Module]
    #: These two help only where the same folders exist.
    working_folder: str
    import_path: list[str]

    @classmethod
    def of(cls, recipe: Callable[..., tuple[Builder, Policy]], flag: str) -> "Job":
        """`flag` is the one that asks for collectors."""
        try:
            pickled = cloudpickle.dumps(recipe)
        except _UNPICKLABLE as error:
            raise UsageError(
                f"{flag} cannot send the environment's function, a wrapper, the network or "
                f"the algorithm: {error}"
            ) from error
        return cls(pickled, own_modules(), os.getcwd(), list(map(os.path.abspath, sys.path)))

    def move_in(self) -> None:
        sys.meta_path.insert(0, Importer(self.modules))
        sys.path += [folder for folder in self.import_path if folder not in sys.path]
        with suppress(OSError):
            os.chdir(self.working_folder)


class Beginning(NamedTuple):
    recipe: bytes
    share: Share
    #: For the normalisers of new environments.
    moments: State
    #: Of an earlier `Reply`, to return to. Without one, new episodes begin.
    state: bytes | None


class Request(NamedTuple):
    method: str
    argument: Any
    #: For a collector that is new, or that is not where the run is.
    beginning: Beginning | None


class Played(NamedTuple):
    steps: Steps
    #: What the policy reported in each round.
    metrics: Sequence[Metrics]


class Reply(NamedTuple):
    #: A `Failure`, if it failed. Then it has no state.
    result: Any
    #: Pickled, since only a checkpoint or a successor has to look inside.
    state: bytes
    moments: State
    warnings: list[str]

    def packed(self) -> bytes:
        with _sending_infos():
            # Stacked frames repeat, and most pictures are plain.
            return bytes(lz4.frame.compress(cloudpickle.dumps(self)))

    @staticmethod
    def unpack(packed: bytes) -> "Reply":
        reply: Reply = pickle.loads(lz4.frame.decompress(packed))
        return reply


class Worker:
    """Every reply says how to take its place, so it may die at any moment."""

    _collector: Collector | None = None
    _is_dismissed = False

    def dismiss(self) -> None:
        """Play no further round. A signal handler may call it."""
        self._is_dismissed = True

    def call(self, request: Request, policy: State | None) -> bytes:
        """Return a packed `Reply`. Without a `policy`, it keeps the one that it has."""
        with _noting_warnings() as warnings:
            try:
                return self._answer(request, policy, warnings)
            except Exception as error:
                return Reply(Failure.of(error), b"", {}, warnings).packed()

    def _answer(self, request: Request, policy: State | None, warnings: list[str]) -> bytes:
        if request.beginning:
            self._begin(*request.beginning)
        assert self._collector
        if policy:
            # Ray's arrays are read-only.
            self._load_policy(copy.deepcopy(policy))
        try:
            result = getattr(self, request.method)(self._collector, request.argument)
        except SystemExit as wish:
            refuse_exit(wish, self._collector.name)
            raise
        moments = self._collector.open().moments() if self._share.number == 0 else {}
        return Reply(result, pickle.dumps(self._parts.state()), moments, warnings).packed()

    def _begin(self, recipe: bytes, share: Share, moments: State, state: bytes | None) -> None:
        self.close()
        self._share, self._means = share, Means()
        self._builder, self._policy = builder, policy = pickle.loads(recipe)(
            len(share.envs), self._means.add
        )
        builder.is_sealed = True
        self._collector = builder.keep("loop", Collector(builder, policy))
        #: All its state but the weights, such as noise. Each worker has generators of its own.
        self._parts = Parts()
        for name, part in builder.parts.by_name.items():
            if isinstance(part, seeding.GeneratorState):
                own = seeding.generator(builder.config.seed, f"{name} of collector {share.number}")
                part.load_state(seeding.GeneratorState(own).state())
            if not isinstance(part, Network):
                self._parts.keep(name, part)
        if share.number:
            builder.env_spec.traits.factory.watch.leave_to_another()
        if state:
            self._parts.load_state(pickle.loads(state))
        else:
            self._collector.load_moments(moments)
        self._collector.open()

    def _load_policy(self, policy: State) -> None:
        for network in self._policy.networks:
            network.load_state(policy["weights"][network.name])
        clock = self._builder.clock
        clock.updates, clock.episodes = policy["updates"][0], policy["episodes"]

    def report(self, collector: Collector, _: None) -> None:
        """Only reply."""

    def play(self, collector: Collector, steps: range) -> Played:
        """A round for each of these steps of the run."""
        rounds, metrics, first = [], [], self._share.envs.start
        for step in steps:
            if self._is_dismissed:
                raise Interrupted
            self._builder.clock.step = step
            try:
                with self._builder.backend.own_threads():
                    own = collector.take(len(self._share.envs), whole_round=True)
                    metrics.append(self._means.take())
                    # The learner's copy sees them too, and it is the one to add to them and to log.
                    self._policy.observe(own)
                    self._means.take()
            except AtRow as error:
                error.row += step - steps.start + first
                raise
            if any(own.infos) or any(own.next_infos):
                with _sending_infos():
                    # An environment may fill one dict again and again.
                    own.infos, own.next_infos = copy.deepcopy((own.infos, own.next_infos))
            rounds.append(own)
        whole = joined(rounds)
        return Played(replace(whole, env=whole.env + first), metrics)

    def set_attributes(self, collector: Collector, values: Mapping[str, Any]) -> None:
        collector.open().set_attributes(values)

    def load_moments(self, collector: Collector, moments: State) -> None:
        collector.load_moments(moments)

    def close(self) -> None:
        if self._collector:
            self._collector.close()


@contextmanager
def _sending_infos() -> Iterator[None]:
    try:
        yield
    except _UNPICKLABLE as error:
        raise UsageError(f"a collector cannot send a step's info: {error}") from error


@contextmanager
def _noting_warnings() -> Iterator[list[str]]:
    """Nobody watches this process's terminal."""
    warnings: list[str] = []

    class Noter(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            warnings.append(record.getMessage())

    logger, noter = logging.getLogger("twinrl"), Noter(logging.WARNING)
    logger.addHandler(noter)
    try:
        yield warnings
    finally:
        logger.removeHandler(noter)
