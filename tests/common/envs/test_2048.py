import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from twinrl.algorithms.dqn import DQN
from twinrl.common.envs.game2048 import DOWN, LEFT, RIGHT, UP, Game2048, slide, slide_line

boards = st.tuples(*[st.integers(0, 4)] * 16)
seeded = settings(derandomize=True, database=None, deadline=None)


def game_at(cells, **options):
    game = Game2048(**options)
    game.reset(seed=0)
    game.cells = tuple(cells)
    return game


def tile_sum(cells):
    return sum(2**tile for tile in cells if tile)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("observation", ["one_hot", "log2"])
def test_it_is_a_valid_gymnasium_environment(observation):
    check_env(gym.make("twinrl/2048-v0", observation=observation).unwrapped)


@pytest.mark.parametrize(
    ("line", "result", "merged"),
    [
        ((1, 1, 1, 1), (2, 2, 0, 0), (2, 2)),
        ((1, 1, 2, 0), (2, 2, 0, 0), (2,)),
        ((0, 1, 1, 1), (2, 1, 0, 0), (2,)),
        ((3, 0, 0, 3), (4, 0, 0, 0), (4,)),
        ((1, 2, 1, 2), (1, 2, 1, 2), ()),
    ],
)
def test_a_tile_merges_once_and_the_front_pair_first(line, result, merged):
    assert slide_line(line) == (result, merged)


@pytest.mark.parametrize(("action", "cell"), [(UP, 1), (RIGHT, 7), (DOWN, 13), (LEFT, 4)])
def test_directions(action, cell):
    assert slide(tuple(np.eye(16, dtype=int)[5]), action)[0].index(1) == cell


@pytest.mark.parametrize(("kind", "reward"), [("score", 4 + 16), ("log2", 2 + 4)])
def test_rewards(kind, reward):
    _, paid, _, _, info = game_at([1, 1, 3, 3] + [0] * 12, reward=kind).step(LEFT)
    assert (paid, info["statistics"]["score"]) == (reward, 20)


@seeded
@given(cells=boards.filter(any), action=st.integers(0, 3))
def test_a_legal_move_adds_one_tile_and_an_illegal_one_changes_nothing(cells, action):
    game = game_at(cells)
    legal = game._observe()[1]["action_mask"][action]
    obs, reward, over, _, info = game.step(action)
    assert tile_sum(game.cells) - tile_sum(cells) in ((2, 4) if legal else (0,))
    assert legal or (game.cells, reward) == (cells, 0)
    grid = np.reshape(game.cells, (4, 4))
    assert over == (grid.all() and np.diff(grid, axis=0).all() and np.diff(grid, axis=1).all())
    assert_array_equal(obs.argmax(axis=2), grid)
    assert info["board"].sum() == tile_sum(game.cells)


@seeded
@given(cells=boards, action=st.integers(0, 3))
def test_the_eight_symmetries_keep_the_rules(cells, action):
    symmetries = Game2048("log2").symmetries
    assert len({tuple(order) for order, _ in symmetries}) == 8
    for order, actions in symmetries:
        turned = tuple(np.array(cells)[order])
        assert_array_equal(
            slide(turned, action)[0], np.array(slide(cells, actions[action])[0])[order]
        )


def test_replayed_symmetries_are_real_moves():
    agent = DQN("twinrl/2048-v0", n_step=1, clip_rewards=False, evaluate_interval=0)
    agent.train(200, quiet=True)
    batch, indices = agent.learner.draw_batch(), agent.learner.indices
    assert (batch["obs"] != agent.learner.memory.columns.gather(indices)["obs"]).any()
    for i in range(len(indices)):
        before, after = (tuple(batch[k][i].reshape(16, 18).argmax(1)) for k in ("obs", "next_obs"))
        moved, merged = slide(before, batch["action"][i])
        assert np.not_equal(moved, after).sum() == 1
        assert tile_sum(merged) == batch["reward"][i]
        for mask, cells in ((batch["mask"][i], before), (batch["next_mask"][i], after)):
            legal = [slide(cells, action)[0] != cells for action in range(4)]
            assert mask.tolist() == (legal if any(legal) else [True] * 4)


def test_new_tiles_land_anywhere_and_one_in_ten_is_a_four():
    game = Game2048("log2")
    starts = np.array([game.reset(seed=seed)[0] for seed in range(4000)])
    assert (starts == 2).sum() / 8000 == pytest.approx(0.1, abs=0.01)
    assert (starts > 0).mean(axis=0) == pytest.approx(np.full((4, 4), 1 / 8), abs=0.02)


def test_rendering():
    cells = [0, 1, 11, 17] + [0] * 12
    assert game_at(cells, render_mode="ansi").render().splitlines()[1].split() == [
        ".",
        "2",
        "2048",
        "131072",
    ]
    picture = game_at(cells, render_mode="rgb_array").render()
    assert len({tuple(picture[12, 12 + 96 * column]) for column in range(3)}) == 3


def test_a_record_keeps_its_board():
    agent = DQN("twinrl/2048-v0", episodes=3, evaluate_interval=0)
    agent.train(quiet=True)
    record = agent.statistics.report()["per_episode"]["tile_sum"]
    assert np.sum(record["best_board"]) == record["best"]
