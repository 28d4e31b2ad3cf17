"""The vector of 2048 games against the rules of one game, and --vectorize."""

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_equal

from twinrl.algorithms import find
from twinrl.common.envs.game2048 import Game2048, slide
from twinrl.errors import UsageError


@pytest.mark.parametrize("reward", ["score", "log2"])
@pytest.mark.parametrize("observation", ["one_hot", "log2"])
def test_afterstates_are_the_moves_before_their_new_tiles(observation, reward):
    game = Game2048(observation, reward)
    cells = np.random.default_rng(0).choice([0, 1, 2, 16], size=(50, 16))
    boards, rewards = game.afterstates(game.observations_of(cells))
    for row, action in np.ndindex(50, 4):
        moved, merged = slide(tuple(cells[row].tolist()), action)
        assert game.observation_space.contains(boards[row, action])
        assert_equal(boards[row, action], game.observations_of(np.array(moved)))
        assert rewards[row, action] == sum(x if reward == "log2" else 2**x for x in merged)


def test_each_game_follows_the_rules_and_starts_again_after_its_end():
    games, rng = gym.make_vec("twinrl/2048-v0", 6, observation="log2"), np.random.default_rng(0)
    obs, _ = games.reset(seed=0)
    ended, scores, finished = np.zeros(6, bool), np.zeros(6), 0
    for _ in range(300):
        before, actions = obs.reshape(6, 16).astype(int), rng.integers(4, size=6)
        obs, rewards, terminated, truncated, info = games.step(actions)
        assert (games.observation_space.contains(obs), truncated.any()) == (True, False)
        for row, now in enumerate(map(tuple, obs.reshape(6, 16).astype(int))):
            moved, merged = slide(tuple(before[row]), actions[row])
            new_tiles = 1 if moved != tuple(before[row]) else 0
            if ended[row]:
                moved, merged, new_tiles = (0,) * 16, (), 2
            changes = [(a, b) for a, b in zip(moved, now, strict=True) if a != b]
            assert (len(changes), set(changes) <= {(0, 1), (0, 2)}) == (new_tiles, True)
            assert rewards[row] == sum(2**x for x in merged)
            legal = [slide(now, action)[0] != now for action in range(4)]
            assert (info["action_mask"][row].tolist(), terminated[row]) == (legal, not any(legal))
        scores = np.where(ended, 0, scores + rewards)
        assert_equal(info["statistics"]["score"], scores)
        ended, finished = terminated, finished + terminated.sum()
    assert finished >= 6


def test_new_tiles_land_anywhere_and_one_in_ten_is_a_four():
    starts, _ = gym.make_vec("twinrl/2048-v0", 4000, observation="log2").reset(seed=0)
    assert (starts == 2).sum() / 8000 == pytest.approx(0.1, abs=0.01)
    assert (starts > 0).mean(axis=0) == pytest.approx(np.full((4, 4), 1 / 8), abs=0.02)


@pytest.mark.parametrize(("name", "env"), [("dqn", "twinrl/2048-v0"), ("ppo", "CartPole-v1")])
def test_vectorize_takes_the_registrys_vector_environment(name, env):
    settings = {"env_kwargs": {"max_episode_steps": 5}, "evaluate_interval": 0}
    agent = find(name)(env, vectorize=True, num_envs=3, **settings)
    agent.train(30, quiet=True)
    assert type(agent.source.open().env).__name__ in ("Vector2048", "CartPoleVectorEnv")
    assert [episode["length"] for episode in agent.statistics.recent] == [5] * 6


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("Acrobot-v1", {}, "needs an id with a vector_entry_point"),
        ("PongNoFrameskip-v4", {}, "needs an id with a vector_entry_point"),
        ("CartPole-v1", {"wrapper": ["gymnasium.wrappers:TimeAwareObservation"]}, "no --wrapper"),
        ("CartPole-v1", {"workers": 1}, "--workers cannot be used with --vectorize"),
    ],
)
def test_vectorize_is_refused_where_it_cannot_work(env, settings, message):
    with pytest.raises(UsageError, match=message):
        find("dqn")(env, vectorize=True, **settings)


@pytest.mark.parametrize("settings", [{"env": Game2048}, {"workers": 2}])
def test_a_preset_vectorizes_only_where_it_can(settings):
    assert not find("afterstate").resolve(settings)[0].vectorize
