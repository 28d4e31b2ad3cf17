"""Scores and speed of the offline algorithms on a Minari dataset, in twinrl or in d3rlpy.

Both have the published networks and rates, scale their observations, use one thread, and play the
same ten episodes. Run it with a Python that has the library which is named.
"""

import argparse
import time
from statistics import mean, median

import minari
import numpy as np

LR, BATCH_SIZE, HIDDEN = 3e-4, 256, (256, 256)


def with_twinrl(name, dataset_id, updates, seed):
    """Return the policy, and the seconds of CPU that its updates took."""
    from twinrl.algorithms import find

    settings = {"lr": LR, "batch_size": BATCH_SIZE, "hidden": HIDDEN, "threads": 1}
    agent = find(name)(dataset=dataset_id, seed=seed, evaluate_interval=0, **settings)
    agent.train(1, quiet=True)
    started = time.process_time()
    agent.train(updates, quiet=True)
    return agent.act, time.process_time() - started


def with_d3rlpy(name, dataset_id, updates, seed):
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
    times = []
    learner.fit(
        d3rlpy.dataset.create_infinite_replay_buffer(episodes),
        n_steps=updates,
        n_steps_per_epoch=min(updates, 1000),
        logger_adapter=d3rlpy.logging.NoopAdapterFactory(),
        show_progress=False,
        callback=lambda *_: times.append(time.process_time()),
    )
    return lambda obs: learner.predict(obs[None].astype(np.float32))[0], times[-1] - times[0]


def score(policy, env, seed):
    obs, _ = env.reset(seed=seed)
    total, is_over = 0, False
    while not is_over:
        obs, reward, terminated, truncated, _ = env.step(policy(obs))
        total, is_over = total + reward, terminated or truncated
    return total


def main():
    libraries = {"twinrl": with_twinrl, "d3rlpy": with_d3rlpy}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=libraries)
    parser.add_argument("dataset", help="a Minari id")
    parser.add_argument("--algorithms", nargs="+", default=["bc", "td3_bc", "iql"])
    parser.add_argument("--updates", type=int, default=10_000, help="a multiple of 1,000")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    args = parser.parse_args()
    dataset = minari.load_dataset(args.dataset)
    env = dataset.recover_environment()
    print(f"the data's mean return: {mean(x.rewards.sum() for x in dataset):.0f}", flush=True)
    for name in args.algorithms:
        scores, speeds = [], []
        for seed in args.seeds:
            policy, seconds = libraries[args.library](name, args.dataset, args.updates, seed)
            scores.append(mean(score(policy, env, 1000 + episode) for episode in range(10)))
            speeds.append((args.updates - 1) / seconds)
            print(f"  seed {seed}: {scores[-1]:.0f}, at {speeds[-1]:.0f} updates/s", flush=True)
        print(f"{name}: median {median(scores):.0f}, at {median(speeds):.0f} updates/s", flush=True)


if __name__ == "__main__":
    main()
