"""What every contender shares: the work to do, and the clock."""

import json
import resource
import sys
import time
from types import SimpleNamespace

WORK = SimpleNamespace(**json.loads(sys.argv[1]))


class Stopwatch:
    """Call it after every step. It times whole updates after a warm-up, reports, and exits."""

    def __init__(self, **facts):
        self.facts = facts
        self.started = None

    def __call__(self, step):
        if step == WORK.warm_up:
            self.started = time.perf_counter()
        if self.started and step % WORK.update_interval == 0:
            seconds = time.perf_counter() - self.started
            if seconds >= WORK.seconds:
                rate = (step - WORK.warm_up) / seconds
                peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
                print(json.dumps({"rate": rate, "peak_mb": peak, **self.facts}))
                sys.exit()
        return True
