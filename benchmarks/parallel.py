"""What more cores gain: for a sweep on Ray, for Atari games or a slow simulator, and with a lag."""

import argparse
import functools
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import gymnasium as gym

from twinrl.algorithms.dqn import DQN
from twinrl.algorithms.ppo import PPO
from twinrl.algorithms.sac import SAC

SEEDS, STEPS = 8, 30_000
ATARI = {"one core": {"threads": 1}, "all cores": {}, "--vector-atari": {"vector_atari": True}}
PONG, AT_ONCE = "PongNoFrameskip-v4", {"update_start": 200}
# With the steps of a turn. Outside Atari, a step is slowed until playing takes as long as learning.
LAGGING = [
    (PPO, "CartPole-v1", 6 * 2048, {"hidden": (256, 256)}),
    (SAC, "Pendulum-v1", 250, AT_ONCE | {"preset": "mujoco"}),
    (DQN, "CartPole-v1", 1000, AT_ONCE | {"hidden": (512, 512)}),
    (DQN, "CartPole-v1", 4000, AT_ONCE),
    (PPO, PONG, 4096, {"preset": "fast"}),
    (DQN, PONG, 1536, AT_ONCE | {"preset": "fast", "schedule_duration": 200}),
]


def seconds(*commands):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "runs.toml").write_text(
            f'algorithms = ["dqn"]\nenvs = ["CartPole-v1"]\nseeds = {SEEDS}\n'
            f"flags = {{ final_step = {STEPS} }}"
        )
        started = time.perf_counter()
        for command in commands:
            program = [sys.executable, "-m", "twinrl", *command.split()]
            subprocess.run(program, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - started


def sweep():
    run = f"dqn --env CartPole-v1 --final-step {STEPS}"
    in_turn = seconds(*(f"{run} --seed {seed}" for seed in range(SEEDS)))
    swept = seconds("sweep runs.toml")
    print(f"{SEEDS} runs: {in_turn:.1f} s in turn, {swept:.1f} s swept: {in_turn / swept:.2f}x")


def rate(agent, steps=8000):
    started = time.perf_counter()
    agent.train(agent.step + steps, quiet=True)
    return steps / (time.perf_counter() - started)


class Slow(gym.Wrapper):
    """Spends processor time on each step."""

    def __init__(self, env, seconds=0.005):
        super().__init__(env)
        self.seconds = seconds

    def step(self, action):
        until = time.process_time() + self.seconds
        while time.process_time() < until:
            pass
        return self.env.step(action)


def workers():
    settings = {"wrapper": Slow, "evaluate_interval": 0}
    for algorithm, count in ((PPO, 16), (DQN, 2)):
        agents = [algorithm("CartPole-v1", num_envs=count, workers=n, **settings) for n in (0, 2)]
        rounds = [[rate(agent, 2048) for agent in agents] for _ in range(4)][1:]
        alone, shared = map(median, zip(*rounds, strict=True))
        print(
            f"{algorithm.name}, {count} environments of 5 ms: {alone:.0f} steps/s, and "
            f"{shared:.0f} with --workers 2: {shared / alone:.2f}x"
        )


def lag():
    for algorithm, env, steps, given in LAGGING:
        settings = given | {"evaluate_interval": 0}
        with algorithm(env, policy_lag=0, **settings) as agent:
            rate(agent, steps)
            playing, learning = shares_of_a_step(agent, steps)
        if learning > playing and "Pong" not in env:
            settings["wrapper"] = functools.partial(Slow, seconds=learning - playing)
        agents = [algorithm(env, policy_lag=n, **settings) for n in (0, 1)]
        rates = [[rate(agent, steps) for agent in agents] for _ in range(4)][1:]
        in_turn, together = map(median, zip(*rates, strict=True))
        playing, learning = shares_of_a_step(agents[0], steps)
        print(
            f"{algorithm.name} on {env} with {given}, playing for {1e6 * playing:.0f} µs of a step "
            f"and learning for {1e6 * learning:.0f}: {in_turn:.0f} steps/s, and {together:.0f} "
            f"with a lag of 1: {together / in_turn:.2f}x",
            flush=True,
        )
        for agent in agents:
            agent.close()


def shares_of_a_step(agent, steps):
    """The seconds of a step that go into playing, and into all the rest."""
    take, playing = agent.source.take, [0.0]

    def timed_take(limit):
        started = time.perf_counter()
        taken = take(limit)
        playing[0] += (time.perf_counter() - started) / steps
        return taken

    agent.source.take = timed_take
    whole = 1 / rate(agent, steps)
    return playing[0], whole - playing[0]


def atari():
    playing = {"num_envs": 16, "epsilon_schedule": "constant", "evaluate_interval": 0}
    agents = [DQN(PONG, **playing, **settings) for settings in ATARI.values()]
    rounds = [[rate(agent) for agent in agents] for _ in range(4)][1:]
    for name, rates in zip(ATARI, zip(*rounds, strict=True), strict=True):
        print(f"random play in 16 games of Pong, {name}: {median(rates):.0f} steps/s")


WORK = {"sweep": sweep, "atari": atari, "workers": workers, "lag": lag}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=WORK)
    WORK[parser.parse_args().work]()
