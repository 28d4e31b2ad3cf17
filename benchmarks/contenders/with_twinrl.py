from stopwatch import WORK, Stopwatch

from twinrl.algorithms.dqn import DQN

agent = DQN(
    WORK.env,
    backend=WORK.backend,
    threads=WORK.threads,
    batch_size=WORK.batch_size,
    buffer_size=WORK.buffer_size,
    update_start=WORK.update_start,
    update_interval=WORK.update_interval,
    target_update_interval=WORK.target_update_interval,
    lr=WORK.lr,
    optimizer_eps=WORK.eps,
    epsilon=WORK.epsilon,
    epsilon_schedule="constant",
)
tick = Stopwatch()
for event in agent.loop.run():
    tick(event.step)
