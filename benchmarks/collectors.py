"""What --collectors gain on a slow environment, and what they cost the learner for each step."""

import argparse
import time
from collections import Counter
from statistics import median

import gymnasium as gym

from twinrl.algorithms import find
from twinrl.common.distributed.hosts import RayHosts, connection

WAIT = 0.02
PONG = "PongNoFrameskip-v4"
totals = Counter()


class Waiting(gym.Wrapper):
    def step(self, action):
        time.sleep(WAIT)
        return self.env.step(action)


def make(name, env, collectors, args, **settings):
    """One environment for each collector. DQN acts by its network, and learns from the start."""
    if name == "ppo":
        settings["rollout_steps"] = 128 * collectors
    else:
        settings |= {"epsilon": 0.1, "update_start": 0, "buffer_size": 20_000}
        settings["collector_steps"] = args.collector_steps
    settings |= {"num_envs": collectors, "collectors": collectors, "threads": 1}
    settings["backend"] = args.backend
    agent = find(name)(env, evaluate_interval=0, log_interval=10**6, **settings)
    take = agent.source.take

    def timed_take(limit):
        cpu = time.process_time()
        steps = take(limit)
        totals.update(cpu_taking=time.process_time() - cpu)
        return steps

    agent.source.take = timed_take
    return agent


def count_bytes():
    receive, share = RayHosts.receive, RayHosts.share

    def counted_receive(hosts, calls, give_way):
        replies = receive(hosts, calls, give_way)
        totals.update(replies=len(replies), bytes=sum(map(len, replies)))
        return replies

    def counted_share(hosts, policy):
        totals["policy"] = sum(x.nbytes for net in policy["weights"].values() for x in net.values())
        return share(hosts, policy)

    RayHosts.receive, RayHosts.share = counted_receive, counted_share


def measure(work, repeats):
    """The median of each total, after one turn that warms up."""
    turns = []
    for _ in range(repeats + 1):
        totals.clear()
        wall, cpu = time.perf_counter(), time.process_time()
        work()
        totals.update(wall=time.perf_counter() - wall, cpu=time.process_time() - cpu)
        turns.append(totals.copy())
    return {key: median(turn[key] for turn in turns[1:]) for key in turns[-1]}


def training(agent, steps):
    return lambda: agent.train(agent.step + steps, quiet=True)


def single_rounds(agent):
    return lambda: [agent.source.take(agent.config.num_envs) for _ in range(20)]


def speed(args):
    for name in args.algorithms:
        for lag in (0, 1):
            rates = []
            for count in (1, args.collectors):
                with make(
                    name, "CartPole-v1", count, args, wrapper=Waiting, policy_lag=lag
                ) as agent:
                    steps = 128 * count
                    rates.append(steps / measure(training(agent, steps), args.repeats)["wall"])
            print(
                f"{name}, lag {lag}: {rates[0]:.1f} steps/s with 1 collector, {rates[1]:.0f} with "
                f"{args.collectors}: {rates[1] / rates[0]:.1f}x",
                flush=True,
            )


def costs(args):
    """Processor time is that of the learner's process, with Ray's threads in it."""
    count_bytes()
    for env in ("CartPole-v1", PONG):
        for name in args.algorithms:
            steps = 128 * args.collectors
            with make(name, env, args.collectors, args) as agent:
                took = measure(training(agent, steps), args.repeats)
                # Requests for one round each, which are nearly all overhead.
                short = measure(single_rounds(agent), 3)
            print(
                f"{name} on {env}, for each step: {took['bytes'] / steps:,.0f} bytes, "
                f"{1e6 * took['cpu_taking'] / steps:,.0f} µs to receive, "
                f"{1e6 * (took['cpu'] - took['cpu_taking']) / steps:,.0f} µs to store and learn. "
                f"Weights: {took['policy']:,.0f} bytes. A reply of one step: "
                f"{short['bytes'] / short['replies']:,.0f} bytes, "
                f"{1e6 * short['cpu'] / short['replies']:,.0f} µs",
                flush=True,
            )


WORK = {"speed": speed, "costs": costs}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=WORK)
    parser.add_argument("--collectors", type=int, default=16)
    parser.add_argument("--algorithms", nargs="+", choices=("ppo", "dqn"), default=("ppo", "dqn"))
    parser.add_argument("--collector-steps", type=int, default=32, help="for dqn")
    parser.add_argument("--backend", default="torch")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    with connection.shared(None, args.collectors):
        WORK[args.work](args)
