"""The steps a second that throughput.py's work would reach if it cost only arithmetic and play."""

import functools
import sys
import timeit
from pathlib import Path

import ale_py  # noqa: F401  Registers the games.
import gymnasium as gym
import torch

sys.path.append(str(Path(__file__).with_name("contenders")))

# Operations in one forward pass of one sample. A backward pass takes twice as many.
FIRST_CONV = 2 * 20 * 20 * 32 * 256
NATURE = FIRST_CONV + 2 * (9 * 9 * 64 * 512 + 7 * 7 * 64 * 576 + 3136 * 512 + 512 * 6)


def operations(work):
    """Those of acting and learning, for one step."""
    on_atari, (width, _) = "NoFrameskip" in work["env"], work.get("hidden", (64, 64))
    forward = NATURE if on_atari else 2 * (4 * width + width * width + 2 * width)
    # No gradient is needed for the pixels.
    training = 3 * forward - (FIRST_CONV if on_atari else 0)
    if work["algorithm"] == "dqn":
        return forward + work["batch_size"] / work["update_interval"] * (training + forward)
    if work["algorithm"] == "ppo":
        networks = 1 if on_atari else 2
        return networks * (forward + work["epochs"] * training)
    # In SAC, nine passes' worth train the critics, and seven the actor.
    return forward + work["batch_size"] * 16 * forward


def seconds(call, number):
    return min(timeit.repeat(call, number=number, repeat=10)) / number


@functools.cache
def operations_a_second(threads, precision, size=2048):
    # A convolution, since torch's plain product does not use all of every processor.
    torch.set_num_threads(threads)
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    x, weight = torch.randn(1, size, 32, 32), torch.randn(size, size, 1, 1)
    x, weight = (t.to(dtype, memory_format=torch.channels_last) for t in (x, weight))
    return 2 * x.numel() * size / seconds(lambda: torch.conv2d(x, weight), 2)


@functools.cache
def step_seconds(name, vector_of=None):
    env = (gym.make_vec(name, vector_of) if vector_of else gym.make(name)).unwrapped
    env.reset(seed=0)
    if hasattr(env, "ale"):
        return 4 * seconds(lambda: env.ale.act(0), 200)
    action = env.action_space.sample()

    def episode():
        env.reset()
        for _ in range(8):
            env.step(action)

    return seconds(episode, 100) / 8 / (vector_of or 1)


def limit(work, threads):
    play = step_seconds(work["env"], work["num_envs"] if work.get("vector") else None)
    return 1 / (play + operations(work) / operations_a_second(threads, work.get("precision")))
