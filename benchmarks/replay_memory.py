"""Bytes of memory that one stored Atari transition takes, as allocated, under random play."""

import tracemalloc

from twinrl.algorithms.dqn import DQN

TRANSITIONS = 20_000


def bytes_per_transition(game):
    agent = DQN(game, buffer_size=TRANSITIONS, epsilon_schedule="constant", evaluate_interval=0)
    # The arrays are allocated up front; the frames, and the cache of recent ones, as they come.
    arrays = sum(column.nbytes for column in agent.learner.memory.columns.arrays.values())
    agent.train(1, quiet=True)
    tracemalloc.start()
    agent.train(TRANSITIONS, quiet=True)
    frames, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return (arrays + frames) / TRANSITIONS


def main():
    for game in ("PongNoFrameskip-v4", "BreakoutNoFrameskip-v4"):
        print(f"{game}: {bytes_per_transition(game):.0f} bytes a transition", flush=True)


if __name__ == "__main__":
    main()
