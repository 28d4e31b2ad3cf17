"""Users' callbacks: what they are given, and what a checkpoint keeps of them."""

import logging
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from twinrl.backends.state import State
from twinrl.common.core.digests import digest
from twinrl.common.core.plain import from_plain, storable
from twinrl.common.core.protocols import Callback, Report
from twinrl.common.core.values import as_numbers, shown
from twinrl.common.envs.simulators.layers import by_name, name_of
from twinrl.common.training.trainer import Trainer
from twinrl.errors import UsageError

log = logging.getLogger(__name__)

#: Other parts act on these, so a callback may not log them even before the run has.
_RESERVED = {
    "step",
    "time",
    "loss",
    "episode_return",
    "episode_length",
    "eval_return",
    "eval_capped",
}


class Event:
    """What a callback is given.

    Attributes:
        agent: The agent, which the callback may ask, evaluate, save or copy.
        step: The number of environment steps so far.
        metrics: The latest value of each metric. One that has had no value yet is missing.
        episodes: The training episodes that have ended since this callback's last call, as dicts
            with "return", "length", "step" and any statistics.
    """

    def __init__(
        self,
        agent: Any,
        trainer: Trainer,
        metrics: dict[str, float],
        episodes: list[dict[str, float]],
    ) -> None:
        self.agent, self._trainer = agent, trainer
        self.step = trainer.clock.step
        self.metrics = metrics
        self.episodes = episodes
        self._logged: dict[str, Any] = {}
        #: Which of "stop" and "steer" the callback has done.
        self._deeds: set[str] = set()

    def log(self, metrics: Mapping[str, Any] | None = None, /, **more: Any) -> None:
        """Record numbers with the run's own: a dict of `metrics`, or `more` as keywords."""
        self._logged |= {**(metrics or {}), **more}

    def stop(self) -> None:
        """Stop after this step, with a checkpoint if the run has a folder."""
        self._deeds.add("stop")
        self._trainer.request_stop()

    def set_lr(self, lr: float) -> None:
        """Use the learning rate `lr` from now on, in place of the schedule."""
        rate = _number(lr, "the learning rate")
        if not 0 <= rate < math.inf:
            raise UsageError(f"the learning rate must be finite and at least 0, not {rate}")
        self._deeds.add("steer")
        self._trainer.builder.lr.fixed = rate

    def set_env(self, **attributes: Any) -> None:
        """Set `attributes` of every training environment. Evaluation's do not get them."""
        stored = {name: storable(x, f"the attribute {name}") for name, x in attributes.items()}
        self._deeds.add("steer")
        self._trainer.source.open().set_attributes(stored)


UsersCallback: TypeAlias = Callable[[Event], object]
#: `Event`, with its agent given.
MakeEvent: TypeAlias = Callable[[Trainer, dict[str, float], list[dict[str, float]]], Event]


class Callbacks(Callback):
    """Listens to a run on behalf of its user's callbacks. It lasts as long as its agent."""

    def __init__(self, trainer: Trainer, make_event: MakeEvent) -> None:
        self.trainer, self._make_event = trainer, make_event
        #: The names that callbacks have logged.
        self._users_names: set[str] = set()
        self._callers: dict[str, _Caller] = {}
        #: What a checkpoint held for callbacks that have yet to be given again.
        self._unclaimed: dict[str, State] = {}
        self._warned_of: set[str] = set()
        #: Of each callback that the agent has had, as it was at first.
        self.digests: dict[str, str] = {}

    def take_on(self, callbacks: Sequence[UsersCallback]) -> list[Callback]:
        """Return what the trainer is to call for them."""
        earlier, self._callers = self._callers, {}
        for name, callback in by_name(callbacks).items():
            if name not in self.digests:
                self.digests[name] = digest(callback)
            caller = self._callers[name] = _Caller(self, name, callback)
            if name in self._unclaimed:
                caller.load_state(self._unclaimed.pop(name))
            elif name in earlier:
                caller.episodes, caller.deeds = earlier[name].episodes, earlier[name].deeds
        return [self, *self._callers.values()] if callbacks else []

    def lacking(self, callbacks: Sequence[UsersCallback]) -> list[str]:
        """Those that a checkpoint had and these lack, but for any that has only stopped the run."""
        given = by_name(callbacks)
        return [
            name
            for name, state in self._unclaimed.items()
            if name not in given and ("own" in state or state["deeds"] != ["stop"])
        ]

    def forget(self, names: Sequence[str]) -> None:
        self._unclaimed = {name: x for name, x in self._unclaimed.items() if name not in names}

    def __call__(self, report: Report) -> None:
        if "episode_length" in report.metrics:
            own = {k: x for k, x in report.metrics.items() if k.startswith("episode_")}
            episode = {name.removeprefix("episode_"): value for name, value in own.items()}
            for caller in self._callers.values():
                caller.episodes.append(episode | {"step": report.step})

    def call(self, name: str, callback: UsersCallback, episodes: list[Any]) -> dict[str, float]:
        """Return what it has logged."""
        trainer = self.trainer
        metrics = trainer.latest | trainer.means.so_far() | trainer.statistics.metrics()
        event = self._make_event(trainer, dict(metrics), list(episodes))
        callback(event)
        self._callers[name].deeds |= event._deeds
        if added := event.metrics.keys() - metrics.keys():
            raise UsageError(f"{name} put {min(added)!r} in event.metrics; use event.log instead")
        taken = _RESERVED | metrics.keys() - self._users_names
        return self._checked(event._logged, taken, name)

    def _checked(self, logged: dict[str, Any], taken: set[str], who: str) -> dict[str, float]:
        kept = {}
        for name, value in logged.items():
            if not isinstance(name, str) or name in taken:
                raise UsageError(
                    f"{who} cannot log {name!r}: a name must be text, and not a built-in metric's"
                )
            number = _number(value, f"the metric {name!r} of {who}")
            if math.isfinite(number):
                kept[name] = number
            elif name not in self._warned_of:
                self._warned_of.add(name)
                log.warning(f"warning: {name!r} is {number}; such values are not logged")
        self._users_names.update(kept)
        return kept

    def state(self) -> State:
        states = {name: caller.state() for name, caller in self._callers.items()}
        return {
            "latest": storable(self.trainer.latest, "a metric"),
            "users_names": sorted(self._users_names),
            "states": self._unclaimed | states,
        }

    def load_state(self, state: State) -> None:
        self.trainer.latest, self._users_names = (
            from_plain(state["latest"]),
            set(state["users_names"]),
        )
        self._callers, self._unclaimed = {}, dict(state["states"])


class _Caller(Callback):
    def __init__(self, owner: Callbacks, name: str, callback: UsersCallback) -> None:
        self._owner, self._name, self._callback = owner, name, callback
        self.owed_as = f"callback {name}"
        self.episodes: list[dict[str, float]] = []
        self.deeds: set[str] = set()
        every = getattr(callback, "every", None)
        self.at_last_step = every is None
        self.every = owner.trainer.config.log_interval if every is None else _interval(every, name)
        # A state that cannot be stored must fail now, and not at the first checkpoint.
        self.state()

    def __call__(self, report: Report) -> dict[str, float]:
        logged = self._owner.call(self._name, self._callback, self.episodes)
        self.episodes = []
        return logged

    def state(self) -> State:
        state: State = {"episodes": list(self.episodes), "deeds": sorted(self.deeds)}
        if hasattr(self._callback, "state_dict"):
            state["own"] = storable(self._callback.state_dict(), f"{self._name}.state_dict()")
        return state

    def load_state(self, state: State) -> None:
        self.episodes, self.deeds = list(state["episodes"]), set(state["deeds"])
        if "own" in state and hasattr(self._callback, "load_state_dict"):
            self._callback.load_state_dict(from_plain(state["own"]))


def as_callbacks(given: Any) -> list[UsersCallback]:
    """A single callback will do for a list of one."""
    callbacks = list(given) if isinstance(given, list | tuple) else [given] if given else []
    for callback in callbacks:
        if isinstance(callback, type) or not callable(callback):
            raise UsageError(
                f"a callback is a function, or an object with __call__, not {shown(callback)}"
            )
        if hasattr(callback, "state_dict") != hasattr(callback, "load_state_dict"):
            raise UsageError(f"{name_of(callback)} needs both state_dict and load_state_dict")
    return callbacks


def _interval(every: Any, name: str) -> int:
    is_number = isinstance(every, numbers.Real) and not isinstance(every, bool)
    if not (is_number and 1 <= every < 2**63 and every == int(every)):
        raise UsageError(f"{name}.every must be a whole number of steps from 1, not {every!r}")
    return int(every)


def _number(value: Any, what: str) -> float:
    array = as_numbers(value)
    if array is None or array.size != 1:
        raise UsageError(f"{what} must be one number, not {shown(value)}")
    return float(array.item())
