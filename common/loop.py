"""The training loop. It yields events, and knows nothing of files or terminals."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from twinrl.common import seeding
from twinrl.common.config import Config
from twinrl.common.envs.player import Player
from twinrl.common.statistics import Statistics
from twinrl.errors import NonFiniteError

if TYPE_CHECKING:
    from twinrl.common.agent import Agent


class Event(NamedTuple):
    step: int
    #: What this step has to report, which is usually nothing.
    metrics: dict[str, Any]


class Loop:
    def __init__(self, agent: "Agent[Any]") -> None:
        self.step = 0
        self.seconds = 0.0
        self.statistics = agent.keep("statistics", Statistics(agent.task.num_actions))
        self._agent = agent
        self._starts = agent.generator("episode starts")
        self._player: Player | None = None
        self._totals: defaultdict[str, list[float]] = defaultdict(lambda: [0.0, 0])

    @property
    def finished(self) -> bool:
        config: Config = self._agent.config
        return self.step >= config.final_step or self.statistics.episodes == config.episodes

    @property
    def player(self) -> Player:
        if self._player is None:
            self._player = Player(self._agent.task, "human" if self._agent.config.render else None)
            self._player.reset(seeding.draw_seed(self._starts))
        return self._player

    def record(self, metrics: Mapping[str, Any]) -> None:
        """Note numbers whose means are reported at the next `log_interval`."""
        for name, value in metrics.items():
            total = self._totals[name]
            total[0] += float(value)
            total[1] += 1

    def run(self) -> Iterator[Event]:
        """Yield after every step, until the config's `final_step` or `episodes`."""
        started = time.perf_counter() - self.seconds
        while not self.finished:
            self.step += 1
            try:
                metrics = self._advance()
            except NonFiniteError as error:
                raise NonFiniteError(f"training stopped at step {self.step:,}: {error}") from error
            self.seconds = time.perf_counter() - started
            yield Event(self.step, metrics)

    def _advance(self) -> dict[str, Any]:
        agent, player, config = self._agent, self.player, self._agent.config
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
        if self._due(config.evaluate_interval):
            result = agent.evaluate()
            metrics |= {f"eval_{name}": mean for name, mean in result.means.items()}
            metrics["eval_capped"] = result.capped
        return metrics

    def _due(self, interval: int) -> bool:
        return interval > 0 and (self.step % interval == 0 or self.finished)
