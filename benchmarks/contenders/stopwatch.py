"""What every contender shares: the work to do, and the clock."""

import json
import sys
import time
from pathlib import Path
from types import SimpleNamespace

WORK = SimpleNamespace(**json.loads(sys.argv[1]))
ON_ATARI = "NoFrameskip" in WORK.env

# Libraries print too, and standard output is for the reports alone.
_REPORTS, sys.stdout = sys.stdout, sys.stderr


class Stopwatch:
    """Call it after every step.

    It reports the end of the warm-up. Then, for each number of seconds on standard input, it times
    whole updates for that long and reports their rate. It exits when the input ends.
    """

    def __init__(self, label):
        self.label = label
        self.started = None

    def __call__(self, step):
        if step == WORK.warm_up:
            self.report_and_wait(step, label=self.label)
        elif self.started and step % WORK.update_interval == 0:
            seconds = time.perf_counter() - self.started
            if seconds >= self.seconds:
                peak = peak_megabytes()
                self.report_and_wait(step, rate=(step - self.first_step) / seconds, peak_mb=peak)
        return True

    def report_and_wait(self, step, **report):
        print(json.dumps(report), file=_REPORTS, flush=True)
        if not (request := sys.stdin.readline()):
            sys.exit()
        self.seconds, self.first_step, self.started = float(request), step, time.perf_counter()


def peak_megabytes():
    """getrusage would count what the parent held as it started this process."""
    lines = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(lines["VmHWM"].split()[0]) / 1024
