"""Time and memory for a million transitions of HalfCheetah's size to reach an agent's buffer."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from gymnasium.spaces import Box

from twinrl.algorithms.td3_bc import TD3BC
from twinrl.common.commands.arguments import count
from twinrl.common.datasets.minari_writing import Writer
from twinrl.common.datasets.tape import Taped
from twinrl.common.envs.traits import Spaces

SPACES = Spaces(Box(-np.inf, np.inf, (17,)), Box(-1, 1, (6,)))
ENV = {"env": "<none>", "env_kwargs": None, "wrapper": None, "preprocess": "standard"}


def make_columns(steps, length):
    """In float32 and with each observation once, which is the least that they can take."""
    rng = np.random.default_rng(0)
    return {
        "observations": rng.standard_normal((steps, 17), np.float32),
        "actions": rng.uniform(-1, 1, (steps, 6)).astype(np.float32),
        "rewards": rng.standard_normal(steps, np.float32),
        "terminations": np.zeros(steps, bool),
        "truncations": np.arange(1, steps + 1) % length == 0,
    }


def write_minari(folder, columns, length):
    writer = Writer(str(folder), SPACES, {"environment": ENV}, append=False)
    with writer.writing():
        for start in range(0, len(columns["rewards"]), length):
            episode = {name: x[start : start + length] for name, x in columns.items()}
            episode["observations"] = np.resize(episode["observations"], (length + 1, 17))
            writer.add(Taped(seed=0, infos={}, **episode))


def megabytes(field):
    lines = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return int(lines[field].split()[0]) * 1024 / 1e6


def load(dataset):
    """Print the seconds of CPU, and by how many MB the peak lies above an idle agent's memory."""
    few = make_columns(300, 100)
    TD3BC(dataset=few).train(2, quiet=True)
    before, started = megabytes("VmRSS"), time.process_time()
    TD3BC(dataset=dataset).prepare()
    print(time.process_time() - started, megabytes("VmHWM") - before)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=count, default=1_000_000)
    parser.add_argument("--length", type=count, default=1000, help="of an episode")
    parser.add_argument("--load", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.load:
        return load(args.load)
    columns = make_columns(args.steps, args.length)
    size = sum(x.nbytes for x in columns.values()) / 1e6
    with tempfile.TemporaryDirectory() as name:
        paths = [Path(name, x) for x in ("plain.npz", "compressed.npz", "minari-v0")]
        np.savez(paths[0], **columns)
        np.savez_compressed(paths[1], **columns)
        write_minari(paths[2], columns, args.length)
        for path in paths:
            output = subprocess.check_output([sys.executable, __file__, "--load", path])
            seconds, peak = map(float, output.split())
            print(
                f"{path.name}: {seconds:.1f} s, {peak:.0f} MB, {peak / size:.2f} of {size:.0f} MB"
            )


if __name__ == "__main__":
    main()
