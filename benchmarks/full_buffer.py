"""With a million real Breakout transitions stored: memory, speed, and the cost of a checkpoint."""

import argparse
import tempfile
import threading
import time
from pathlib import Path
from statistics import median

import psutil

from twinrl.algorithms.dqn import DQN
from twinrl.common.commands.arguments import count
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


def random_player(size):
    """It learns only once it has filled its buffer and replaced a tenth of it."""
    sizes = {"buffer_size": size, "update_start": size * 11 // 10}
    return DQN("BreakoutNoFrameskip-v4", epsilon_schedule="constant", evaluate_interval=0, **sizes)


def rate(agent, steps=1000):
    started = time.perf_counter()
    agent.train(agent.step + steps, quiet=True)
    return steps / (time.perf_counter() - started)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--transitions", type=count, default=1_000_000)
    size = parser.parse_args().transitions
    small, agent = random_player(size // 10), random_player(size)
    small.train(small.config.update_start + 100, quiet=True)
    # The first update allocates gradients and the optimiser's arrays, so it is measured apart.
    first_update = agent.config.update_start
    for step in (1, size, first_update - 1, first_update + agent.config.update_interval):
        agent.train(step, quiet=True)
        memory = psutil.Process().memory_info().rss / 1e6
        print(f"memory at step {step:,}, after {agent.update.count} updates: {memory:.0f} MB")
    ratios = [rate(agent) / rate(small) for _ in range(5)]
    print(
        f"speed, against a buffer a tenth the size: {median(ratios):.2f} "
        f"({min(ratios):.2f} to {max(ratios):.2f})"
    )
    fresh = random_player(size)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        print("save:", measured(lambda: save_checkpoint(folder, agent.state())))
        print(f"size: {sum(path.stat().st_size for path in folder.iterdir()) / 1e6:.0f} MB")
        print(
            "load, as a second copy:", measured(lambda: fresh.load_state(load_checkpoint(folder)))
        )


if __name__ == "__main__":
    main()
