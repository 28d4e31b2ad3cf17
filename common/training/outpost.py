"""What runs in a collector's own process: a copy of the policy, and its environments."""

import copy
import logging
import os
import pickle
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import cloudpickle
import lz4.frame

from twinrl.backends.state import State, Stateful
from twinrl.common.core.exits import refuse_exit
from twinrl.common.core.protocols import Metrics
from twinrl.common.core.steps import Steps
from twinrl.common.core.values import AtRow
from twinrl.common.envs.simulators.workers import Failure
from twinrl.common.training.collector import Collector
from twinrl.common.training.rounds import joined
from twinrl.common.training.shipping import Importer, Module, own_modules
from twinrl.errors import UsageError

_UNPICKLABLE = (TypeError, AttributeError, pickle.PicklingError)


class Replica(Stateful, Protocol):
    """A policy that plays and never learns. Its state is all that it has but the policy's."""

    collector: Collector

    def load_policy(self, policy: State) -> None: ...

    def play_round(self, step: int) -> tuple[Steps, Metrics]:
        """A step of each of its environments, as at that step of the run."""


class Share(NamedTuple):
    #: The collector's.
    number: int
    #: Its environments, as the whole run numbers them.
    envs: range


class Job(NamedTuple):
    """All that a new process needs, on a machine that may have none of the user's files."""

    #: A function from a `Share` to a `Replica`. It can be unpickled once `modules` are there.
    recipe: bytes
    modules: dict[str, Module]
    #: These two help only where the same folders exist.
    working_folder: str
    import_path: list[str]

    @classmethod
    def of(cls, recipe: Callable[[Share], Replica]) -> "Job":
        try:
            pickled = cloudpickle.dumps(recipe)
        except _UNPICKLABLE as error:
            raise UsageError(
                f"--collectors cannot send the environment's function, a wrapper, the network or "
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
    metrics: list[Metrics]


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


class Outpost:
    """Every reply says how to take its place, so it may die at any moment."""

    _replica: Replica
    _share: Share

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
        replica = self._replica
        if policy:
            # Ray's arrays are read-only.
            replica.load_policy(copy.deepcopy(policy))
        try:
            result = getattr(self, request.method)(request.argument)
        except SystemExit as wish:
            refuse_exit(wish, replica.collector.name)
            raise
        moments = replica.collector.open().moments() if self._share.number == 0 else {}
        return Reply(result, pickle.dumps(replica.state()), moments, warnings).packed()

    def _begin(self, recipe: bytes, share: Share, moments: State, state: bytes | None) -> None:
        self.close()
        self._replica, self._share = pickle.loads(recipe)(share), share
        if state:
            self._replica.load_state(pickle.loads(state))
        else:
            self._replica.collector.load_moments(moments)
        self._replica.collector.open()

    def report(self, _: None) -> None:
        """Only reply."""

    def play(self, steps: range) -> Played:
        """A round for each of these steps of the run."""
        rounds, metrics, first = [], [], self._share.envs.start
        for step in steps:
            try:
                own, reported = self._replica.play_round(step)
            except AtRow as error:
                error.row += step - steps.start + first
                raise
            if any(own.infos) or any(own.next_infos):
                with _sending_infos():
                    # An environment may fill one dict again and again.
                    own.infos, own.next_infos = copy.deepcopy((own.infos, own.next_infos))
            rounds.append(own)
            metrics.append(reported)
        whole = joined(rounds)
        return Played(replace(whole, env=whole.env + first), metrics)

    def set_attributes(self, values: Mapping[str, Any]) -> None:
        self._replica.collector.open().set_attributes(values)

    def load_moments(self, moments: State) -> None:
        self._replica.collector.load_moments(moments)

    def close(self) -> None:
        if hasattr(self, "_replica"):
            self._replica.collector.close()


@contextmanager
def _sending_infos() -> Iterator[None]:
    try:
        yield
    except _UNPICKLABLE as error:
        raise UsageError(f"--collectors cannot send a step's info: {error}") from error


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
