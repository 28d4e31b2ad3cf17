"""`bc` and `cql` on 200 CartPole episodes that follow a good rule, all of them or one in five."""

from holdout import balance, play

from twinrl.algorithms import find

#: The probabilities of a random action, which the episodes take in turn.
MIXTURES = {"one in five": [0, 1, 1, 1, 1], "all": [0]}


def main():
    for title, mixture in MIXTURES.items():
        dataset = play("CartPole-v1", balance, mixture, episodes=200)
        for name in ("bc", "cql"):
            scores = []
            for seed in range(3):
                settings = {"seed": seed, "threads": 1, "evaluate_interval": 1_000_000}
                agent = find(name)("CartPole-v1", dataset=dataset, **settings)
                agent.train(quiet=True)
                scores.append(round(agent.trainer.latest["eval_return"]))
            print(f"{title}, {name}: {scores}", flush=True)


if __name__ == "__main__":
    main()
