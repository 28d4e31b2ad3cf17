"""The GPU tests, then the benchmark on the GPU. Flags go to throughput.py."""

import subprocess
import sys
from pathlib import Path

from twinrl.backends import get_backend
from twinrl.errors import UsageError

ROOT = Path(__file__).parents[1]


def main():
    try:
        get_backend("torch", gpu=0)
    except UsageError as reason:
        print(f"skipped: {reason}")
        return
    tests = ["-m", "pytest", "-n", "4", "--gpu", "tests/backends", "tests/test_cuda.py"]
    contests = ["dqn-pong", "ppo-pong", "sac-pendulum"]
    benchmark = ["benchmarks/throughput.py", "--gpu", "--only", *contests]
    for command in ([*tests, "-m", "not nnabla"], [*benchmark, *sys.argv[1:]]):
        if status := subprocess.run([sys.executable, *command], cwd=ROOT).returncode:
            sys.exit(status)


if __name__ == "__main__":
    main()
