"""What an agent keeps from one stretch of training to the next, besides what it has learnt."""

import dataclasses
import logging
from typing import TYPE_CHECKING, Any

from twinrl.backends.state import State
from twinrl.common.agents.callbacks import Callbacks
from twinrl.common.runs.folder import Bookmark
from twinrl.common.training.stopping import Scores

if TYPE_CHECKING:
    from twinrl.common.agents.agent import Agent

log = logging.getLogger(__name__)

_SCHEDULE = ("lr", "final_lr_scale", "lr_duration")


class Steering:
    def __init__(self, agent: "Agent[Any]") -> None:
        self._agent = agent
        self.callbacks = Callbacks(agent)
        self.is_training = False
        self.has_advised_compiling = False
        #: Where the agent left its last run folder.
        self.bookmark: Bookmark | None = None
        #: The trackers' ids of a run that has no folder.
        self.tracked_as: dict[str, str] = {}
        #: The settings whose place a callback's rate has taken. config.json goes on showing them.
        self.replaced: dict[str, Any] = {}
        self._lr: float | None = None

    def fix_lr(self, lr: float) -> None:
        config = self._agent.config
        self.replaced = self.replaced or {name: getattr(config, name) for name in _SCHEDULE}
        self._lr, self._agent.config = lr, config.with_constant_lr(lr)

    def require_learning(self) -> None:
        """A rate of 0 that a callback has set is meant."""
        if self._lr is None:
            self._agent.config.require_learning()

    def log_lr(self) -> None:
        if self._lr is None:
            self._agent.config.log_lr_schedule()
        else:
            log.info(f"a callback has fixed the learning rate at {self._lr:.3g}")

    def state(self) -> State:
        scores = dataclasses.asdict(self._agent.loop.scores)
        return {"scores": scores, "lr": self._lr, "callbacks": self.callbacks.state()}

    def load_state(self, state: State) -> None:
        self._agent.loop.scores = Scores(**state["scores"])
        self.callbacks.load_state(state["callbacks"])
        if state["lr"] is not None:
            self.fix_lr(state["lr"])

    def copy_from(self, other: "Steering") -> None:
        """The copy has no callbacks, run folder or tracker of its own yet."""
        self._agent.loop.scores = dataclasses.replace(other._agent.loop.scores)
        self._lr, self.replaced = other._lr, other.replaced
