"""DQN on Pong with the default threads: alone, beside a busy process, and beside a second run."""

import argparse
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from statistics import median
from unittest import mock

from throughput import PONG, Contender


def start(stack, work, **environment):
    with mock.patch.dict(os.environ, environment):
        return stack.enter_context(closing(Contender(sys.executable, "twinrl", work)))


def compare(title, ours, reference, rounds):
    """Each side is a function that gives a rate."""
    rates = [(ours(), reference()) for _ in range(rounds)]
    ratios = [a / b for a, b in rates]
    first, second = map(median, zip(*rates, strict=True))
    spread = f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
    print(f"{title}: {first:.0f} and {second:.0f} steps/s, ratio {spread}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=["torch", "nnabla"], default="torch")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2, help="timed in each round")
    args = parser.parse_args()
    work = PONG | {"backend": args.backend, "gpu": False, "threads": None}

    def rate(*runs):
        def together():
            with ThreadPoolExecutor() as pool:
                return sum(pool.map(lambda run: run.measure(args.seconds)["rate"], runs))

        return together

    with ExitStack() as stack:
        default, second = start(stack, work), start(stack, work)
        single = start(stack, work | {"threads": 1})
        # This is GNU OpenMP's own default, and naming it switches twinrl's choice off.
        every_core = work | {"threads": len(os.sched_getaffinity(0))}
        spinning = start(stack, every_core, GOMP_SPINCOUNT="300000")
        compare("alone, against spinning threads", rate(default), rate(spinning), args.rounds)
        compare("two runs, against one", rate(default, second), rate(default), args.rounds)
        busy = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
        stack.callback(busy.kill)
        compare("in company, against one thread", rate(default), rate(single), args.rounds)
        compare("in company, against spinning threads", rate(default), rate(spinning), 1)


if __name__ == "__main__":
    main()
