"""Size, time and extra memory of a checkpoint that holds a million real Breakout transitions."""

import argparse
import tempfile
import threading
import time
from pathlib import Path

import psutil

from twinrl.algorithms.dqn import DQN
from twinrl.common.arguments import count
from twinrl.common.runs.checkpoint import load_checkpoint, save_checkpoint


def measured(work):
    """Run `work`, and describe its time and the memory of the process."""
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def sample():
        while not done.wait(0.005):
            sizes.append(process.memory_info().rss)

    sampler = threading.Thread(target=sample)
    sampler.start()
    started = time.perf_counter()
    work()
    seconds = time.perf_counter() - started
    done.set()
    sampler.join()
    return (
        f"{seconds:.1f} s; memory {sizes[0] / 1e6:.0f} MB before, {max(sizes) / 1e6:.0f} MB at peak"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--transitions", type=count, default=1_000_000)
    size = parser.parse_args().transitions
    settings = {"buffer_size": size, "epsilon_schedule": "constant", "update_start": size + 1}
    agent, fresh = (
        DQN("BreakoutNoFrameskip-v4", evaluate_interval=0, **settings) for _ in range(2)
    )
    agent.train(size)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        print("save:", measured(lambda: save_checkpoint(folder, agent.state())))
        print(f"size: {sum(path.stat().st_size for path in folder.iterdir()) / 1e6:.0f} MB")
        print(
            "load, as a second copy:", measured(lambda: fresh.load_state(load_checkpoint(folder)))
        )


if __name__ == "__main__":
    main()
