"""What becomes of an offline agent's policy when another algorithm goes on from it."""

import tempfile

from holdout import MIXTURES, TASKS, play

from twinrl.algorithms import find

#: The environment, the offline algorithm, the one that goes on, and its steps.
PAIRS = [
    ("CartPole-v1", "bc", "dqn", 24_000),
    ("CartPole-v1", "bc", "ppo", 24_000),
    ("Pendulum-v1", "bc", "ppo", 48_000),
    ("Pendulum-v1", "bc", "td3", 20_000),
    ("Pendulum-v1", "bc", "sac", 24_000),
    ("Pendulum-v1", "iql", "sac", 24_000),
]


def returns(env_id, name, weights, steps, **settings):
    """Of an evaluation at the start, and then of one every thousand steps."""
    agent = find(name)(env_id, evaluate_interval=1000, **settings)
    agent.load(weights)
    first = agent.evaluate().mean_return
    history = agent.train(steps, quiet=True)
    return [first, *(line["eval_return"] for line in history if "eval_return" in line)]


def main():
    print("the first return; then the lowest and the last, by default and with --critic-warmup 0")
    for env_id, source, name, steps in PAIRS:
        dataset = play(env_id, TASKS[env_id][0], MIXTURES["good"])
        with tempfile.TemporaryDirectory() as run:
            find(source)(env_id, dataset=dataset).train(3000, logdir=run, quiet=True)
            usual = returns(env_id, name, run, steps)
            without = returns(env_id, name, run, steps, critic_warmup=0)
        figures = usual[0], min(usual), usual[-1], min(without), without[-1]
        print(f"{env_id} {source:3} to {name}", *(f"{x:6.0f}" for x in figures), flush=True)


if __name__ == "__main__":
    main()
