"""The training loop. It yields events, and knows nothing of files or terminals."""

import time
from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import TYPE_CHECKING, Any, NamedTuple

from twinrl.backends.state import State
from twinrl.common import seeding
from twinrl.common.config import Config
from twinrl.common.envs.player import Player
from twinrl.common.evaluation import evaluate
from twinrl.common.statistics import Statistics
from twinrl.errors import NonFiniteError

if TYPE_CHECKING:
    from twinrl.common.agent import Agent


class Event(NamedTuple):
    step: int
    #: What this step has to report, which is usually nothing.
    metrics: dict[str, Any]


class _StopRequested(Exception):
    pass


class Loop:
    """Between any two events, the agent's state is whole and can be saved."""

    def __init__(self, agent: "Agent[Any]") -> None:
        self.step = 0
        self.seconds = 0.0
        #: Set it, even from a signal handler, to end `run` as soon as the state is whole.
        self.stop_requested = False
        self.statistics = agent.keep("statistics", Statistics(agent.task.num_actions))
        self._agent = agent
        self._starts = agent.generator("episode starts")
        self._player: Player | None = None
        self._totals: dict[str, tuple[float, int]] = {}
        self._evaluation_due = False

    @property
    def finished(self) -> bool:
        config: Config = self._agent.config
        enough = config.episodes is not None and self.statistics.episodes >= config.episodes
        return enough or self.step >= config.final_step

    def open(self) -> Player:
        """Return the training environment's player, making it if this is the first call."""
        if self._player is None:
            self._player = self._make_player()
            self._player.reset(seeding.draw_seed(self._starts))
        return self._player

    def record(self, metrics: Mapping[str, Any]) -> None:
        """Note numbers whose means are reported at the next `log_interval`."""
        for name, value in metrics.items():
            total, count = self._totals.get(name, (0.0, 0))
            self._totals[name] = total + float(value), count + 1

    def run(self) -> Iterator[Event]:
        """Yield after each step and each evaluation, up to the config's end."""
        started = time.perf_counter() - self.seconds
        while not self.stop_requested and (self._evaluation_due or not self.finished):
            try:
                metrics = self._evaluate() if self._evaluation_due else self._advance()
            except _StopRequested:
                return
            except NonFiniteError as error:
                raise NonFiniteError(f"training stopped at step {self.step:,}: {error}") from error
            self.seconds = time.perf_counter() - started
            yield Event(self.step, metrics)

    def _advance(self) -> dict[str, Any]:
        self.step += 1
        agent, player, config = self._agent, self.open(), self._agent.config
        transition = player.step(agent.explore(player.obs, player.mask))
        metrics: dict[str, Any] = {}
        self.statistics.count_action(transition.action)
        if transition.last:
            summary = player.summary()
            self.statistics.end_episode(summary, player.info.get("board"))
            metrics |= {f"episode_{name}": value for name, value in summary.items()}
        agent.observe(transition)
        if transition.last:
            player.reset(seeding.draw_seed(self._starts))
        if self._due(config.log_interval):
            metrics |= {name: total / count for name, (total, count) in self._totals.items()}
            metrics |= self.statistics.metrics()
            self._totals.clear()
        self._evaluation_due = self._due(config.evaluate_interval)
        return metrics

    def _evaluate(self) -> dict[str, Any]:
        # An evaluation can take minutes and changes nothing, so a stop need not wait for it.
        def check() -> None:
            if self.stop_requested:
                raise _StopRequested

        player = Player(self._agent.task)
        with closing(player.env):
            result = evaluate(player, self._agent.policy, self._agent.config, check)
        self._evaluation_due = False
        means = {f"eval_{name}": mean for name, mean in result.means.items()}
        return means | {"eval_capped": result.capped}

    def _due(self, interval: int) -> bool:
        return interval > 0 and (self.step % interval == 0 or self.finished)

    def _make_player(self) -> Player:
        return Player(self._agent.task, "human" if self._agent.config.render else None)

    def state(self) -> State:
        return {
            "step": self.step,
            "totals": {name: list(total) for name, total in self._totals.items()},
            "evaluation_due": self._evaluation_due,
            "players": [self._player.state()] if self._player else [],
        }

    def load_state(self, state: State) -> None:
        self.step = state["step"]
        self._totals = {name: (total, count) for name, (total, count) in state["totals"].items()}
        self._evaluation_due = state["evaluation_due"]
        self._player = self._make_player() if state["players"] else None
        if self._player and not self._player.restore(state["players"][0]):
            self._agent.notes.append(
                "the episode in progress starts again, so this is not an exact resume: the same "
                f"seed and actions did not lead {self._agent.task.id} to the same observation"
            )
