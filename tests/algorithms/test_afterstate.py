"""The afterstate agent, its n-tuple tables, and the method that it asks of an environment."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_equal

import twinrl
from twinrl.algorithms.afterstate import Afterstate
from twinrl.common.commands.parity import compare_steps
from twinrl.errors import UsageError

SMALL = {"num_envs": 4, "rollout_steps": 32, "evaluate_interval": 0}


class Drop(gym.Env):
    """Two moves, each of which fills a cell. Cell 1 pays 1 at once; cell 0 pays 4 a move later."""

    observation_space = spaces.Box(0, 1, (2, 2))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.board = np.zeros((2, 2), np.float32)
        return self.board, {}

    def afterstates(self, observations):
        rows = observations.sum(axis=(1, 2)).astype(int).clip(max=1)
        boards = np.repeat(observations[:, None], 2, axis=1)
        for action in (0, 1):
            boards[np.arange(len(boards)), action, rows, action] = 1
        return boards, np.tile([0.0, 1.0], (len(boards), 1))

    def step(self, action):
        boards, rewards = self.afterstates(self.board[None])
        # The method does not foretell this, as it could not a random reward.
        bonus = 4 * self.board[0, 0]
        self.board = boards[0, action]
        return self.board, float(rewards[0, action] + bonus), self.board.sum() == 2, False, {}


@pytest.mark.parametrize("n_tuples", [False, True])
def test_it_learns_the_values_of_a_game_of_ones_own(backend_name, n_tuples):
    settings = {"gamma": 0.5, "td_lambda": 0, "epsilon": 1, "final_epsilon": 1, "lr_duration": 6000}
    settings |= {"n_tuples": True, "lr": 0.1} if n_tuples else {"hidden": (32,), "lr": 0.02}
    agent = Afterstate(Drop, backend=backend_name, **SMALL | settings)
    agent.train(6000, quiet=True)
    assert_allclose(agent.q_values(np.zeros((2, 2))), [0.5 * 5, 1 + 0.5 * 1], atol=0.05)
    assert agent.evaluate(2).returns == [5, 5]


def test_the_targets_are_lambda_returns_less_the_foretold_reward(backend_name):
    settings = {"gamma": 0.5, "td_lambda": 0.25, "epsilon": 0, "n_tuples": True}
    agent = Afterstate(Drop, backend=backend_name, num_envs=1, rollout_steps=3, **settings)
    agent.value.load_state({"table": np.full(16, 8)})
    agent.train(2, quiet=True)
    columns = agent.learner.prepared_rollout()
    assert_equal(columns["obs"], [[0, 1, 0, 0], [0, 1, 0, 1]])
    # After the first move the best value is 1 + 8, and the return turns out to be 1.
    assert_allclose(columns["target"], [0.5 * (0.75 * 9 + 0.25 * 1), 0])


@pytest.mark.parametrize("observation", ["one_hot", "log2"])
def test_the_tables_are_read_at_lines_and_squares_in_all_eight_turns(backend_name, observation):
    agent = Afterstate(backend=backend_name, env_kwargs={"observation": observation})
    rng = np.random.default_rng(0)
    tables = rng.standard_normal((5, 18, 18, 18, 18), np.float32)
    agent.value.load_state({"table": tables.ravel()})
    grid = rng.integers(18, size=(4, 4))
    expected = 0
    for x in (np.rot90(side, turns) for side in (grid, grid.T) for turns in range(4)):
        groups = x[0], x[1], x[:2, :2], x[:2, 1:3], x[1:3, 1:3]
        expected += sum(t[tuple(g.ravel()[::-1])] for t, g in zip(tables, groups, strict=True))
    board = np.eye(18, dtype=np.uint8)[grid] if observation == "one_hot" else np.float32(grid)
    assert_allclose(agent.compile(agent.value)(obs=board.reshape(1, -1)), [expected], atol=1e-5)


class Large(Drop):
    """Its boards are read as images, and so have their channels moved."""

    observation_space = spaces.Box(0, 1, (5, 6, 3), np.uint8)

    def reset(self, *, seed=None, options=None):
        return np.zeros((5, 6, 3), np.uint8), {}

    def afterstates(self, observations):
        return np.stack([observations, observations[:, ::-1]], 1), np.zeros((len(observations), 2))


def test_a_board_that_is_an_image_reaches_the_method_and_the_tables_as_it_is():
    agent = Afterstate(Large, n_tuples=True)
    tables = np.zeros((agent.value.shapes["table"][0] // 81, 81))
    # The first group is the start of the top row.
    tables[0] = np.arange(81)
    agent.value.load_state({"table": tables.ravel()})
    grid = np.zeros((5, 6), int)
    grid[0, :4], grid[-1, :4] = (1, 2, 0, 0), (0, 0, 0, 1)
    assert_equal(agent.q_values(np.eye(3, dtype=np.uint8)[grid]), [1 + 2 * 3, 27])


def test_it_learns_2048_at_once():
    agent = Afterstate(evaluate_interval=0)
    agent.train(80_000, quiet=True)
    # Random moves score 1,100.
    assert agent.evaluate(8).mean_return > 2500


@pytest.mark.nnabla
@pytest.mark.parametrize("lowering", ["nnabla-blas", "nnabla-stock"])
def test_parity_on_2048(make_backend, lowering):
    backends = make_backend("torch"), make_backend(lowering)
    assert not compare_steps(Afterstate, SMALL, backends, updates=10).failures


def test_a_run_in_the_vector_of_games_resumes_exactly(backend_name):
    settings = SMALL | {"backend": backend_name, "env_kwargs": {"max_episode_steps": 17}}
    whole = Afterstate(**settings)
    whole.train(200, quiet=True)
    Afterstate(**settings).train(70, logdir="run", quiet=True)
    assert_equal(twinrl.resume("run", final_step=200, quiet=True).state(), whole.state())


@pytest.mark.nnabla
def test_an_export_values_afterstates(exported_outputs):
    agent = Afterstate(**SMALL)
    agent.train(200, quiet=True)
    files = [f"value.{x}" for x in ("onnx", "nnp", "torch")]
    for file in files:
        agent.export(file, file.partition(".")[2])
    env = gym.make("twinrl/2048-v0").unwrapped
    # The afterstates of this board are not all mirror images of each other.
    obs, _ = env.reset(seed=2)
    boards, rewards = env.afterstates(obs[None])
    assert np.ptp(agent.q_values(obs) - rewards) > 1
    for values, _ in exported_outputs(boards.reshape(4, -1), *files):
        assert_allclose(rewards[0] + values, agent.q_values(obs), rtol=1e-5)


class Wrong(Drop):
    def __init__(self, spoil):
        self.spoil = spoil

    def afterstates(self, observations):
        return self.spoil(*super().afterstates(observations))


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("CartPole-v1", {}, "has no method afterstates"),
        ("FrozenLake-v1", {}, "needs boards in a Box"),
        (lambda: gym.wrappers.TransformReward(Drop(), abs), {}, "a wrapper around it that changes"),
        (lambda: Wrong(lambda boards, rewards: boards), {}, "must return boards and rewards"),
        (lambda: Wrong(lambda x, y: (x[:, 0], y)), {}, r"\(1, 2, 2, 2\).* not .*\(1, 2, 2\)"),
        (lambda: Wrong(lambda x, y: (x, y + np.nan)), {}, "a reward is nan"),
        (Drop, {"frame_stack": 2}, "--frame-stack has no effect in afterstate"),
        (Drop, {"recurrent": "lstm"}, "--recurrent has no effect in afterstate"),
        (Drop, {"n_tuples": True, "symmetries": True}, "has no symmetries"),
        (Drop, {"n_tuples": True, "normalize_obs": True}, "add --no-n-tuples"),
        ("CartPole-v1", {"n_tuples": True}, "whole numbers from 0 up"),
    ],
)
def test_what_cannot_work_is_refused_before_a_run_begins(env, settings, message, tmp_path):
    with pytest.raises((UsageError, twinrl.errors.NonFiniteError), match=message):
        Afterstate(env, **settings).train(10, logdir="run", quiet=True)
    assert not (tmp_path / "run").exists()
