"""Scores and speed of the offline algorithms on a Minari dataset, in twinrl or in d3rlpy.

Both have the published networks and rates, scale their observations, use one thread, and play the
same ten episodes. A score is the mean of five evaluations in the run's second half, since one alone
says little: on mixed data, td3_bc swings between its best and standing still. Run it with a Python
that has the library which is named.
"""

import argparse
import time
from statistics import mean, median

import minari
import numpy as np

LR, BATCH_SIZE, HIDDEN = 3e-4, 256, (256, 256)


def with_twinrl(name, dataset_id, seed):
    """Return a function that makes some more updates, and the policy."""
    from twinrl.algorithms import find

    settings = {"lr": LR, "batch_size": BATCH_SIZE, "hidden": HIDDEN, "threads": 1}
    if name == "iql":
        settings["scale_advantages"] = False  # As in d3rlpy.
    agent = find(name)(dataset=dataset_id, seed=seed, evaluate_interval=0, **settings)
    return lambda updates: agent.train(agent.step + updates, quiet=True), agent.act


def with_d3rlpy(name, dataset_id, seed):
    import d3rlpy
    import structlog
    import torch

    torch.set_num_threads(1)
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    d3rlpy.seed(seed)
    # Its default networks are HIDDEN, and its default rates are LR but for that of BC.
    shared = {
        "batch_size": BATCH_SIZE,
        "observation_scaler": d3rlpy.preprocessing.StandardObservationScaler(),
    }
    learner = {
        "bc": d3rlpy.algos.BCConfig(learning_rate=LR, **shared),
        "td3_bc": d3rlpy.algos.TD3PlusBCConfig(**shared),
        "iql": d3rlpy.algos.IQLConfig(**shared),
    }[name].create(device=False)
    # Its own reader of Minari keeps each episode's last observation, which misaligns the rest.
    episodes = [
        d3rlpy.dataset.Episode(
            x.observations[:-1].astype(np.float32),
            x.actions,
            x.rewards[:, None].astype(np.float32),
            terminated=bool(x.terminations[-1]),
        )
        for x in minari.load_dataset(dataset_id)
    ]
    buffer = d3rlpy.dataset.create_infinite_replay_buffer(episodes)

    def learn(updates):
        learner.fit(
            buffer,
            n_steps=updates,
            n_steps_per_epoch=updates,
            logger_adapter=d3rlpy.logging.NoopAdapterFactory(),
            show_progress=False,
        )

    return learn, lambda obs: learner.predict(obs[None].astype(np.float32))[0]


def score(policy, env, seed):
    obs, _ = env.reset(seed=seed)
    total, is_over = 0, False
    while not is_over:
        obs, reward, terminated, truncated, _ = env.step(policy(obs))
        total, is_over = total + reward, terminated or truncated
    return total


def run(learn, policy, env, updates):
    """Return the score, and the updates in a second of CPU. The untimed first half sets all up."""
    learn(updates // 2)
    scores, seconds = [], 0
    for _ in range(5):
        started = time.process_time()
        learn(updates // 10)
        seconds += time.process_time() - started
        scores += [score(policy, env, 1000 + episode) for episode in range(10)]
    return mean(scores), updates / 2 / seconds


def main():
    libraries = {"twinrl": with_twinrl, "d3rlpy": with_d3rlpy}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=libraries)
    parser.add_argument("dataset", help="a Minari id")
    parser.add_argument("--algorithms", nargs="+", default=["bc", "td3_bc", "iql"])
    parser.add_argument("--updates", type=int, default=20_000, help="a multiple of 10")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    args = parser.parse_args()
    dataset = minari.load_dataset(args.dataset)
    env = dataset.recover_environment()
    print(f"the data's mean return: {mean(x.rewards.sum() for x in dataset):.0f}", flush=True)
    for name in args.algorithms:
        scores, speeds = [], []
        for seed in args.seeds:
            learn, policy = libraries[args.library](name, args.dataset, seed)
            points, speed = run(learn, policy, env, args.updates)
            scores.append(points)
            speeds.append(speed)
            print(f"  seed {seed}: {scores[-1]:.0f}, at {speeds[-1]:.0f} updates/s", flush=True)
        print(f"{name}: median {median(scores):.0f}, at {median(speeds):.0f} updates/s", flush=True)


if __name__ == "__main__":
    main()
