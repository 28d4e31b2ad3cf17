import numpy as np
import pytest
from numpy.testing import assert_allclose

from twinrl.algorithms import find
from twinrl.algorithms.dqn import DQN
from twinrl.common.training.evaluation import play
from twinrl.common.training.evaluator import Evaluator


def batch_sizes(agent, episodes):
    sizes, act = [], agent.policy.act
    agent.policy.act = lambda obs, *rest: sizes.append(len(obs)) or act(obs, *rest)
    return agent.evaluate(episodes), sizes


def test_episodes_are_played_side_by_side():
    result, sizes = batch_sizes(DQN("CartPole-v1"), 40)
    assert (len(result.returns), sizes[0], sum(sizes)) == (40, 16, sum(result.returns))


@pytest.mark.parametrize("num_envs", [1, 3])
def test_a_users_environment_is_played_in_one_copy(num_envs):
    agent = DQN("Counter-v0", env_kwargs={"lengths": [1, 2]}, num_envs=num_envs)
    result, sizes = batch_sizes(agent, 4)
    assert (max(sizes), result.returns) == (1, [1, 2, 1, 2])


@pytest.mark.parametrize(
    ("name", "env", "settings"),
    [
        ("dqn", "CartPole-v1", {"evaluate_epsilon": 0.7}),
        ("ppo", "CartPole-v1", {"evaluate_greedy": False}),
        ("ppo", "Pendulum-v1", {"evaluate_greedy": False}),
        ("sac", "Pendulum-v1", {}),
    ],
)
def test_an_episode_is_the_same_whatever_is_played_beside_it(name, env, settings, backend_name):
    agent = find(name)(
        env, backend=backend_name, evaluate_episodes=20, evaluate_max_steps=25, **settings
    )
    together, in_turn = (
        agent.evaluate(),
        play(agent.env_spec, [agent.make_env()], Evaluator(agent.policy, agent.config)),
    )
    assert len(np.unique(together.returns)) > 3
    assert_allclose(together.returns, in_turn.returns, rtol=1e-5)
    assert together.capped == in_turn.capped > 0
    assert_allclose(agent.evaluate(3).returns, together.returns[:3], rtol=1e-5)
