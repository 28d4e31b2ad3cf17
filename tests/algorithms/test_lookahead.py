import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from watching import logged

from twinrl.algorithms.lookahead import SCORES, Lookahead, draw
from twinrl.errors import UsageError


def columns_after(agent, steps=None):
    agent.train(steps, quiet=True)
    return agent.learner.memory.columns.gather(np.arange(len(agent.learner.memory)))


@pytest.mark.parametrize(
    ("k", "targets"),
    [(1, [1, 10, 100, 1000]), (2, [6, 60, 600, 1000]), (3, [58.071, 580.71, 807.1, 1000])],
)
def test_targets_weight_the_next_rewards_and_keep_the_last_steps(k, targets):
    counter = {"lengths": [4], "rewards": [1, 10, 100, 1000]}
    agent = Lookahead("Counter-v0", env_kwargs=counter, predict_steps=k, evaluate_interval=0)
    stored = columns_after(agent, 8)
    assert_allclose(stored["reward"], targets * 2, rtol=1e-5)
    assert_array_equal(stored["weight"], 1111)


@pytest.mark.parametrize("observation", ["one_hot", "log2"])
def test_what_a_2048_transition_stores(observation):
    options = {"observation": observation}
    agent = Lookahead(env_kwargs=options, episodes=1, predict_steps=1, evaluate_interval=0)
    stored = columns_after(agent)
    obs, actions = stored["obs"], stored["action"]
    powers = obs.reshape(-1, 16, 18).argmax(axis=2) if observation == "one_hot" else obs
    tiles = np.where(powers, 2**powers, 0)
    assert_array_equal(stored["board_max"], tiles.max(axis=1))
    assert_array_equal(stored["board_sum"], tiles.sum(axis=1))
    report = agent.statistics.report()["per_episode"]
    assert_array_equal(stored["weight"], np.max(report["score"]["best_board"]))
    assert_allclose(stored["action_dist"], np.bincount(actions)[actions] / len(actions))
    values = agent.q_values(obs.reshape(-1, *agent.make_env().observation_space.shape))
    predicted = values[np.arange(len(actions)), actions]
    assert_allclose(stored["error"], (stored["reward"] - predicted) ** 2, rtol=1e-4, atol=1e-6)


def test_a_round_follows_each_episode_and_the_rate_falls_every_1000_rounds():
    settings = {"batch_size": 2, "learn_iterations": 2, "hidden": (), "final_lr_scale": 1}
    agent = Lookahead(
        "Chain-v0", lr=0.1, lr_decay=0.5, final_step=4000, log_interval=2000, **settings
    )
    rates = list(logged(agent, "lr").values())
    assert agent.update.count == 2 * 2000
    assert rates == pytest.approx([0.1, 0.05])


def test_an_episode_longer_than_the_buffer_fills_all_of_it():
    agent = Lookahead("Counter-v0", env_kwargs={"lengths": [9]}, buffer_size=4, batch_size=2)
    assert_array_equal(columns_after(agent, 9)["weight"], [9] * 4)


def test_board_modes_need_a_board():
    with pytest.raises(UsageError, match="board"):
        Lookahead("CartPole-v1", sample_mode="board_sum")


COLUMNS = {
    "reward": np.float32([-5, 0, 1, 3]),
    "error": np.float32([1, 2, 3, 4]),
    "action_dist": np.float32([0.5, 0.25, 0.25, 0.5]),
    "weight": np.float32([4, 4, 2, 1]),
    "board_max": np.float32([2, 2, 4, 8]),
    "board_sum": np.float32([4, 6, 10, 12]),
}
PROPORTIONS = {
    "random": [1, 1, 1, 1],
    "board_max": [2, 2, 4, 8],
    "board_sum": [4, 6, 10, 12],
    "reward": [0, 1, 2, 4],
    "error": [1, 2, 3, 4],
    "error_u": [1, 2, 3, 4],
    "weighted_error": [1, 2, 9, 16],
    "weighted_error_reversed": [4, 8, 6, 4],
    "action_balanced_error": [0.5, 0.5, 0.75, 2],
    "clipped_error": [0.5, 0.5, 0.75, 0],
}


def frequencies(mode, columns, size=1):
    rng = np.random.default_rng(0)
    drawn = np.concatenate([draw(mode, columns, size, rng) for _ in range(4000)])
    return np.bincount(drawn, minlength=4) / 4000


@pytest.mark.parametrize("mode", SCORES)
def test_each_mode_draws_in_its_proportions_and_uniformly_without_scores(mode):
    expected = np.divide(PROPORTIONS[mode], sum(PROPORTIONS[mode]))
    found = frequencies(mode, COLUMNS)
    assert_allclose(found, expected, atol=0.025)
    assert_array_equal(found == 0, expected == 0)
    nothing = dict.fromkeys(COLUMNS, np.zeros(4, np.float32)) | {"reward": np.full(4, -1.0)}
    assert_allclose(frequencies(mode, nothing), 0.25, atol=0.025)


def test_two_modes_draw_without_replacement_even_from_few_scores():
    assert_array_equal(frequencies("random", COLUMNS, size=4), 1)
    one_error = COLUMNS | {"error": np.float32([0, 0, 7, 0])}
    assert_allclose(frequencies("error_u", one_error, size=2), [1 / 3, 1 / 3, 1, 1 / 3], atol=0.025)
    assert_array_equal(frequencies("error", one_error, size=2), [0, 0, 2, 0])
