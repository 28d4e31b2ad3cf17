"""Training progress: a bar on a terminal, and plain lines anywhere else."""

import statistics
import sys
import time
from collections import deque
from collections.abc import Mapping
from typing import Any

from tqdm import tqdm

from twinrl.common.config import Config

SECONDS_BETWEEN_LINES = 10


class Progress:
    def __init__(self, config: Config, step: int, quiet: bool) -> None:
        self._config = config
        self._quiet = quiet
        self._step = step
        self._returns: deque[float] = deque(maxlen=20)
        self._line_step, self._line_time = step, time.monotonic()
        self._bar = tqdm(
            total=config.final_step,
            initial=step,
            unit=" steps",
            unit_scale=True,
            dynamic_ncols=True,
            mininterval=0.5,
            miniters=1,
            disable=quiet or not sys.stderr.isatty(),
        )

    def say(self, *lines: str) -> None:
        for line in () if self._quiet else lines:
            tqdm.write(line)
        sys.stdout.flush()

    def update(self, step: int, metrics: Mapping[str, Any]) -> None:
        self._bar.update(step - self._step)
        self._step = step
        if "episode_return" in metrics:
            self._returns.append(metrics["episode_return"])
            self._bar.set_postfix_str(self._recent_return(), refresh=False)
        if self._bar.disable and (
            step == self._config.final_step
            or time.monotonic() - self._line_time >= SECONDS_BETWEEN_LINES
        ):
            self._say_line()
        if "eval_return" in metrics:
            self._say_evaluation(metrics["eval_return"], metrics["eval_capped"])

    def _say_line(self) -> None:
        now, final_step = time.monotonic(), self._config.final_step
        rate = (self._step - self._line_step) / max(now - self._line_time, 1e-3)
        left = tqdm.format_interval((final_step - self._step) / rate)
        self.say(
            f"step {self._step:,} of {final_step:,}: {rate:,.0f} steps/s, {left} left, "
            + self._recent_return()
        )
        self._line_step, self._line_time = self._step, now

    def _say_evaluation(self, mean: float, capped: int) -> None:
        config = self._config
        line = f"step {self._step:,}: evaluation return {mean:.1f}"
        line += f" over {config.evaluate_episodes} episodes"
        if capped:
            line += f" ({capped} stopped at the cap of {config.evaluate_max_steps:,} steps)"
        self.say(line)

    def _recent_return(self) -> str:
        if not self._returns:
            return "no episode finished yet"
        return f"recent return {statistics.fmean(self._returns):.1f}"

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()
