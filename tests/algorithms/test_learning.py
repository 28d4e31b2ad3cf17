"""Default flags learn real tasks. `make scores` does this for every algorithm, on many seeds."""

from twinrl.algorithms.ppo import PPO
from twinrl.algorithms.sac import SAC


def test_ppo_balances_the_pole(backend_name):
    agent = PPO("CartPole-v1", backend=backend_name, evaluate_interval=0)
    agent.train(40_000, quiet=True)
    assert agent.evaluate().mean_return >= 475


def test_sac_swings_the_pendulum_up(backend_name):
    agent = SAC("Pendulum-v1", backend=backend_name, evaluate_interval=0)
    agent.train(agent.config.update_start + 4_000, quiet=True)
    # Random play gets about -1,200.
    assert agent.evaluate().mean_return >= -300
