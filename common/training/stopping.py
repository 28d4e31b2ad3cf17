"""When a run has reached its end: by its steps, its episodes or its evaluations."""

from dataclasses import dataclass

from twinrl.common.core.config import Config


@dataclass
class Scores:
    """The mean returns of a run's evaluations."""

    latest: float | None = None
    best: float | None = None
    #: Evaluations since the one that first reached `best`.
    since_best: int = 0

    def add(self, score: float) -> None:
        self.latest = score
        if self.best is None or score > self.best:
            self.best, self.since_best = score, 0
        else:
            self.since_best += 1


def reason_to_end(config: Config, step: int, episodes: int, scores: Scores) -> str | None:
    """The name of the setting whose limit has been reached, if there is one."""
    if step >= config.final_step:
        return "final_step"
    if config.episodes is not None and episodes >= config.episodes:
        return "episodes"
    target, latest = config.stop_at_return, scores.latest
    if target is not None and latest is not None and latest >= target:
        return "stop_at_return"
    if config.patience is not None and scores.since_best >= config.patience:
        return "patience"
    return None
