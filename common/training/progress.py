"""Training progress: a bar on a terminal, and plain lines anywhere else."""

import logging
import sys
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from statistics import fmean

from tqdm import tqdm

from twinrl.common.core.clock import Alarm
from twinrl.common.core.config import Config
from twinrl.common.core.protocols import Callback, Metrics, Report
from twinrl.common.core.values import figure
from twinrl.common.training.evaluator import Evaluator

_SECONDS_BETWEEN_LINES = 10
_SECONDS_BETWEEN_REDRAWS = 0.5
# The metrics whose means are printed at every tenth of the run.
_SUMMARISED = {"episode_return": "return", "loss": "loss", "episode_length": "episode length"}
_OUTCOMES = {"eval_win": "won", "eval_draw": "drew", "eval_loss": "lost"}


def say(line: str) -> None:
    """Print above the bar."""
    tqdm.write(line)
    sys.stdout.flush()


class _Terminal(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(self.format(record))


@contextmanager
def showing_logs(quiet: bool) -> Iterator[None]:
    """Print what twinrl logs. When `quiet`, Python's own rules apply: warnings go to stderr."""
    logger = logging.getLogger("twinrl")
    level, handler = logger.level, _Terminal()
    if not quiet:
        logger.addHandler(handler)
        logger.setLevel(level or logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


@contextmanager
def showing_evaluation(evaluator: Evaluator) -> Iterator[None]:
    """Say how far it has come, on stderr, and only if it takes a while."""
    on_terminal = sys.stderr.isatty()
    pause = _SECONDS_BETWEEN_REDRAWS if on_terminal else _SECONDS_BETWEEN_LINES
    bar_format = "evaluating {bar:20}| {desc}, {elapsed}"
    with tqdm(
        total=1,
        bar_format=bar_format,
        leave=False,
        delay=pause,
        miniters=0,
        disable=not on_terminal,
    ) as bar:

        def show() -> None:
            if on_terminal:
                bar.set_description_str(evaluator.status, refresh=False)
                bar.update(evaluator.share_done - bar.n)
            else:
                print(f"evaluating: {evaluator.status}", file=sys.stderr, flush=True)

        evaluator.watchers.append(Alarm(pause, show).ring_if_due)
        yield


class Progress(Callback):
    """`stop` is called if the terminal has gone, so that the run is saved before it ends."""

    def __init__(self, config: Config, step: int, episodes: int, stop: Callable[[], None]) -> None:
        self._config, self._stop = config, stop
        self._step, self._episodes = step, episodes
        self._tenths = self._parts_done(10)
        self._this_tenth: defaultdict[str, list[float]] = defaultdict(list)
        self._returns: deque[float] = deque(maxlen=20)
        self._bar = tqdm(
            total=1,
            bar_format="{percentage:3.0f}%|{bar}| {desc}",
            dynamic_ncols=True,
            disable=not sys.stderr.isatty(),
        )
        self._pause = _SECONDS_BETWEEN_LINES if self._bar.disable else _SECONDS_BETWEEN_REDRAWS
        # The rate is measured over the last ten seconds or so.
        self._marks = deque([self._mark()], int(_SECONDS_BETWEEN_LINES / self._pause))

    def __call__(self, report: Report) -> None:
        try:
            self._follow(*report)
        except OSError:
            self._stop()

    def _follow(self, step: int, metrics: Metrics) -> None:
        if "eval_return" in metrics:
            self._say_evaluation(metrics)
            return
        # A tenth may have ended at an earlier step, which had nothing to report.
        self._reach(max(step - 1, self._step))
        self._episodes += "episode_length" in metrics
        if "episode_return" in metrics:
            self._returns.append(metrics["episode_return"])
        for name in _SUMMARISED.keys() & metrics.keys():
            self._this_tenth[name].append(metrics[name])
        self._reach(step)
        if self._tenths == 10 or time.monotonic() - self._marks[-1][0] >= self._pause:
            self._show_status()

    def _reach(self, step: int) -> None:
        self._step = step
        if (tenths := self._parts_done(10)) > self._tenths:
            self._tenths = tenths
            self._say_summary()

    def _parts_done(self, parts: int) -> int:
        config = self._config
        by_episodes = parts * self._episodes // config.episodes if config.episodes else 0
        return max(parts * self._step // max(config.final_step, 1), by_episodes)

    def _mark(self) -> tuple[float, int, float]:
        return time.monotonic(), self._step, self._parts_done(10**9) / 10**9

    def _show_status(self) -> None:
        mark = self._mark()
        seconds, steps, gained = (new - old for new, old in zip(mark, self._marks[0], strict=True))
        self._marks.append(mark)
        left = tqdm.format_interval((1 - mark[2]) * seconds / gained) if gained else "?"
        status = f"step {self._step:,}: {steps / max(seconds, 1e-3):,.0f} steps/s, {left} left"
        if self._returns:
            status += f", recent return {figure(fmean(self._returns))}"
        if self._bar.disable:
            say(status)
        else:
            self._bar.n = mark[2]
            self._bar.set_description_str(status)

    def _say_summary(self) -> None:
        means = [
            f"mean {label} {fmean(self._this_tenth[name]):.4g}"
            for name, label in _SUMMARISED.items()
            if name in self._this_tenth
        ]
        self._this_tenth.clear()
        if means:
            episodes = f", {self._episodes:,} episodes" if self._episodes else ""
            say(f"{self._tenths}0% done{episodes}: {', '.join(means)}")

    def _say_evaluation(self, metrics: Metrics) -> None:
        config, capped = self._config, metrics["eval_capped"]
        line = f"step {self._step:,}: evaluation return {figure(metrics['eval_return'])}"
        line += f" over {config.evaluate_episodes} episodes"
        if metrics.keys() >= _OUTCOMES.keys():
            shares = ", ".join(f"{word} {metrics[name]:.0%}" for name, word in _OUTCOMES.items())
            line += f" against {getattr(config, 'opponent', None) or 'random'} ({shares})"
        if capped:
            line += f" ({capped} stopped at the cap of {config.evaluate_max_steps:,} steps)"
        say(line)

    def close(self) -> None:
        self._bar.close()
