"""What every contender shares: the work to do, and the clock."""

import json
import resource
import sys
import time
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
                peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
                self.report_and_wait(step, rate=(step - self.first_step) / seconds, peak_mb=peak)
        return True

    def report_and_wait(self, step, **report):
        print(json.dumps(report), file=_REPORTS, flush=True)
        if not (request := sys.stdin.readline()):
            sys.exit()
        self.seconds, self.first_step, self.started = float(request), step, time.perf_counter()
