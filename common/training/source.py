"""Where the trainer gets its steps. A source opens, saves and closes the environments."""

import functools
import logging
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Generic, NoReturn, TypeVar

import numpy as np

from twinrl.backends.state import State
from twinrl.common.builder import Builder
from twinrl.common.core import seeding
from twinrl.common.core.protocols import Envs, KeptEnvs
from twinrl.common.core.steps import Steps
from twinrl.common.envs.opening import open_window
from twinrl.common.envs.simulators.normalizers import Normalizers
from twinrl.common.envs.simulators.outputs import blaming
from twinrl.errors import UsageError

log = logging.getLogger(__name__)


E = TypeVar("E", bound=KeptEnvs)


class Source(ABC, Generic[E]):
    can_lend = False

    def __init__(self, builder: Builder) -> None:
        self.name = builder.env_spec.id
        self._builder, self._env_spec, self._clock = builder, builder.env_spec, builder.clock
        self._draw_seed = functools.partial(seeding.draw_seed, builder.generator("episode starts"))
        #: For a source that waits long to call now and then, so that a stop need not wait for it.
        self.give_way: Callable[[], None] = lambda: None
        self._envs: E | None = None
        self._close_envs: Callable[[], object] = lambda: None
        self._closed = False
        #: Where the environments must return to, after a failure or an evaluation has moved them.
        self._parked: State | None = None
        #: How the user's own environment was when control last went back to the user.
        self._left_as: object = None
        #: Since the last round began, episodes may have started again without having ended.
        self._may_have_restarted = True
        self._is_in_use = self._has_warned_of_lending = False
        self._window: Any = None
        self._close_with_envs = ExitStack()

    @abstractmethod
    def _make_envs(self) -> E: ...

    @abstractmethod
    def take(self, limit: int) -> Steps | None:
        """Return the next steps: at least one, and at most `limit`.

        If this fails, its state is still whole.
        """

    def prepare(self) -> None:
        self.open()

    def describe(self) -> list[str]:
        """What a user should know as training starts."""
        return []

    @contextmanager
    def lending(self) -> Iterator[E]:
        """For an evaluation that has no environment of its own."""
        if not self.can_lend:
            raise UsageError(
                f"evaluation needs a copy of {self.name} of its own, and none can be made. Give an "
                "--eval-env, or --evaluate-interval 0"
            )
        envs = self.open()
        self._parked = envs.state()
        yield envs
        doubt = self._return_to_parked(envs)
        if doubt and not self._has_warned_of_lending:
            self._has_warned_of_lending = True
            log.warning(
                f"warning: evaluation had to borrow {self.name}, and afterwards {doubt}. "
                "Give an eval_env, so that evaluation does not disturb training."
            )

    @property
    def is_open(self) -> bool:
        return self._envs is not None

    @property
    def is_closed(self) -> bool:
        """For good."""
        return self._closed

    def open(self) -> E:
        """Return the environments. They are made only now, since only training needs them."""
        if self._envs is None:
            self.require_open()
            self._envs = self._begun(self._make_envs())
            # So that they are closed even if nobody closes the source.
            self._close_envs = weakref.finalize(self, self._envs.close)
        elif self._parked:
            self._warn_if_inexact(self._return_to_parked(self._envs))
        return self._envs

    def _begun(self, envs: E) -> E:
        self._may_have_restarted = True
        try:
            if self._parked:
                self._warn_if_inexact(self._return_to_parked(envs))
            else:
                with blaming(self.name, "at the first reset"):
                    envs.start()
        except BaseException:
            envs.close()
            raise
        return envs

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Between two such blocks, the user may play in an environment that is theirs."""
        if self._is_in_use:
            yield
            return
        left_as, self._left_as = self._left_as, None
        if self._envs and left_as is not None and left_as != self._env_spec.checksums():
            log.info(f"{self.name} was used or changed meanwhile, so a new episode begins")
            self._parked, self._may_have_restarted = None, True
            self._envs.start()
        self._is_in_use = True
        try:
            yield
        finally:
            self._is_in_use = False
            self._left_as = self._env_spec.checksums() if self._envs else None

    def evaluation_window(self) -> Any:
        """It stays open, since closing one of pygame's environments closes the others' windows."""
        if self._window is None:
            self._window = open_window(self._env_spec, self._close_with_envs)
        return self._window

    def _return_to_parked(self, envs: E) -> str | None:
        assert self._parked
        with blaming(self.name, f"in returning to step {self._clock.step:,}"):
            doubt = envs.restore(self._parked)
        self._parked, self._may_have_restarted = None, True
        return doubt

    def _warn_if_inexact(self, doubt: str | None) -> None:
        if doubt:
            log.warning(f"warning: this is not an exact resume of {self.name}: {doubt}")

    def note_new_weights(self) -> None:
        """They have been loaded, and not learnt."""

    def note_moments(self) -> None:
        """Bring the task's copy of the normalisers' statistics up to date."""
        if self._envs:
            self._env_spec.moments = self._envs.moments()

    def load_moments(self, moments: State) -> None:
        """Give the normalisers the statistics that belong to loaded weights."""
        self._env_spec.moments = moments
        if self._envs:
            self._envs.load_moments(moments)
        elif self._env_spec.instance is not None:
            Normalizers(self._env_spec.instance).load_moments(moments)

    @contextmanager
    def closing_on_errors(self) -> Iterator[None]:
        """If training goes on after one, new environments return to where these were."""
        try:
            yield
        except Exception:
            # The error that the user must see is the first one.
            with suppress(Exception):
                self._parked = self.state()
            self._release()
            raise

    def close(self) -> None:
        self._parked, self._closed = None, True
        self._release()

    def _release(self) -> None:
        try:
            # A worker that has died can tell nothing more, but the others must still be closed.
            with suppress(ChildProcessError):
                self.note_moments()
        finally:
            self._envs = self._window = None
            with self._close_with_envs:
                self._close_envs()

    def require_open(self) -> None:
        if self._closed:
            raise UsageError("the training environments have been closed, so training is over")

    def state(self) -> State:
        self.require_open()
        if self._parked:
            return self._parked
        return self._envs.state() if self._envs else {"players": [], "chosen": np.zeros(0)}

    def load_state(self, state: State) -> None:
        self.close()
        self._closed = False
        if state["players"]:
            self._parked = state


class DatasetSource(Source[Envs]):
    """For a learner whose memory is full from the start. A step is then one update."""

    def take(self, limit: int) -> None:
        """It only moves the clock."""
        self._clock.step += 1

    def prepare(self) -> None:
        self.require_open()

    def _make_envs(self) -> NoReturn:
        name = self._builder.name
        raise UsageError(f"{name} learns from its dataset, and has no training environments")
