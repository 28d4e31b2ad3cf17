"""The numbers of training: of its episodes, of what is logged, and its history."""

import statistics
from collections import deque
from typing import Any

import numpy as np

from twinrl.backends.state import State
from twinrl.backends.tensor import Array
from twinrl.common.core.clock import Clock
from twinrl.common.core.protocols import Callback, Metrics, Report
from twinrl.common.core.steps import Episode, Steps

#: How many of the latest episodes count as recent.
RECENT = 50


class Means:
    """The mean of each metric since they were last taken."""

    def __init__(self) -> None:
        self._totals: dict[str, tuple[float, int]] = {}

    def add(self, metrics: Metrics) -> None:
        for name, value in metrics.items():
            total, count = self._totals.get(name, (0.0, 0))
            self._totals[name] = total + float(value), count + 1

    def so_far(self) -> dict[str, float]:
        return {name: total / count for name, (total, count) in self._totals.items()}

    def take(self) -> dict[str, float]:
        means, self._totals = self.so_far(), {}
        return means

    def state(self) -> State:
        return {name: list(total) for name, total in self._totals.items()}

    def load_state(self, state: State) -> None:
        self._totals = {name: (total, count) for name, (total, count) in state.items()}


class History(list[dict[str, Any]]):
    """What `train` returns: a list of records, as in metrics.jsonl. pandas makes a table of it."""

    def __repr__(self) -> str:
        # A notebook shows what a cell's last call returns.
        return f"<History of {len(self):,} records>"


class Historian(Callback):
    def __init__(self, history: History, clock: Clock) -> None:
        self._history, self._clock = history, clock

    def __call__(self, report: Report) -> None:
        if report.metrics:
            time = round(self._clock.seconds, 3)
            self._history.append({"step": report.step, "time": time, **report.metrics})


class Statistics:
    def __init__(self, clock: Clock, num_actions: int, num_envs: int = 1) -> None:
        """`num_actions` is 0 where actions are continuous, and so are not counted."""
        self._num_actions = num_actions
        self._clock = clock
        self.recent: deque[dict[str, float]] = deque(maxlen=RECENT)
        self._records: dict[str, dict[str, Any]] = {}
        #: How often each environment has taken each action in its episode so far.
        self._moves = [0] * (num_envs * num_actions)
        self._recent_moves: deque[list[int]] = deque(maxlen=RECENT)

    def add(self, steps: Steps) -> None:
        envs, moves, width = steps.env.tolist(), self._moves, self._num_actions
        if width:
            for env, action in zip(envs, steps.action.tolist(), strict=True):
                moves[env * width + action] += 1
        if any(steps.episodes):
            for env, episode in zip(envs, steps.episodes, strict=True):
                if episode:
                    self._end_episode(env, episode)

    def _end_episode(self, env: int, episode: Episode) -> None:
        self._clock.episodes += 1
        self.recent.append(episode.numbers)
        own = slice(env * self._num_actions, (env + 1) * self._num_actions)
        self._recent_moves.append(self._moves[own])
        self._moves[own] = [0] * self._num_actions
        for name, value in episode.numbers.items():
            record = self._records.setdefault(name, {"lowest": value})
            record["lowest"] = min(record["lowest"], value)
            if value > record.get("best", -np.inf):
                record["best"] = value
                record.update({f"best_{key}": shown for key, shown in episode.snapshot.items()})

    def action_shares(self) -> Array:
        """Each action's share of the moves of the recent episodes."""
        moves = np.array([[0] * self._num_actions, *self._recent_moves]).sum(axis=0)
        shares: Array = moves / max(moves.sum(), 1)
        return shares

    def report(self) -> dict[str, Any]:
        per_episode = {
            name: {"recent_mean": statistics.fmean(values), **record}
            for name, record in self._records.items()
            if (values := [episode[name] for episode in self.recent if name in episode])
        }
        shares = self.action_shares().tolist()
        return {
            "episodes": self._clock.episodes,
            "per_episode": per_episode,
            "action_share": shares,
        }

    def metrics(self) -> dict[str, float]:
        """The numbers of the report, under flat names."""
        if not self._clock.episodes:
            return {}
        report = self.report()
        return {
            f"{kind}/{name}": record[kind]
            for name, record in report["per_episode"].items()
            for kind in ("recent_mean", "best", "lowest")
        } | {f"action_share/{i}": share for i, share in enumerate(report["action_share"])}

    def state(self) -> State:
        return {
            "episodes": self._clock.episodes,
            "recent": list(self.recent),
            "records": {name: dict(record) for name, record in self._records.items()},
            "moves": list(self._moves),
            "recent_moves": list(self._recent_moves),
        }

    def load_state(self, state: State) -> None:
        self._clock.episodes = state["episodes"]
        self.recent = deque(state["recent"], RECENT)
        self._records = {name: dict(record) for name, record in state["records"].items()}
        self._moves = list(state["moves"])
        self._recent_moves = deque(state["recent_moves"], RECENT)
