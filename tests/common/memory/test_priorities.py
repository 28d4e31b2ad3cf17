import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_equal

from twinrl.algorithms.dqn import DQN
from twinrl.common.memory.priorities import Priorities
from twinrl.common.memory.sum_tree import SumTree
from twinrl.errors import NonFiniteError


@pytest.mark.parametrize("capacity", [3, 6, 5000])
def test_the_edges_of_the_tree_never_reach_an_empty_slot(capacity):
    tree = SumTree(capacity)
    tree.set(np.arange(3), np.ones(3))
    assert tree.find(np.array([0.5, 1.5, 2.5, 0, 1, 3])).tolist() == [0, 1, 2, 0, 1, 2]


@settings(derandomize=True, database=None, deadline=None, max_examples=50)
@given(size=st.integers(1, 3000), seed=st.integers(0, 99))
def test_the_tree_agrees_with_a_cumulative_sum(size, seed):
    rng, tree = np.random.default_rng(seed), SumTree(size)
    tree.fill(rng.random(size))
    weights = rng.integers(0, 3, size) + np.eye(1, size, size // 2)[0]
    tree.set(np.arange(size), weights)
    masses = np.arange(weights.sum())
    assert_equal(tree.find(masses), np.searchsorted(weights.cumsum(), masses, side="right"))


def priorities_of(errors, alpha=1):
    priorities = Priorities(8, alpha)
    priorities.update(np.arange(len(errors)), np.array(errors, np.float32))
    return priorities


def test_frequencies_follow_the_priorities_and_new_entries_get_the_highest():
    priorities, rng = priorities_of([1, 4, 16], alpha=0.5), np.random.default_rng(0)
    priorities.add(3)
    drawn = np.concatenate([priorities.sample(5, 1, rng)[0] for _ in range(2000)])
    assert_allclose(np.bincount(drawn) / len(drawn), np.array([1, 2, 4, 4]) / 11, atol=0.01)


def test_weights_are_scaled_by_the_largest_in_the_batch():
    assert priorities_of([1, 2, 4]).weights(np.array([1, 2]), beta=1).tolist() == [1, 0.5]
    assert priorities_of([1, 2, 4]).weights(np.array([0, 2]), beta=0.5).tolist() == [1, 0.5]


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_non_finite_priorities_change_nothing_and_zero_gets_a_floor(bad):
    priorities = priorities_of([0, 2])
    with pytest.raises(NonFiniteError, match="priority"):
        priorities.update(np.array([0, 1]), np.array([5, bad]))
    assert priorities.state()["leaves"].tolist() == [1e-6, 2]


def test_long_windows_leave_only_complete_transitions_to_draw():
    sizes = {"buffer_size": 64, "n_step": 20, "batch_size": 32, "update_start": 0}
    agent = DQN(
        "Counter-v0", env_kwargs={"lengths": [-1]}, prioritized=True, evaluate_interval=0, **sizes
    )
    agent.train(150, quiet=True)
    _, batch = agent.learner.memory.sample(32, beta=0.4)
    assert_equal(batch["next_obs"] - batch["obs"], 20)
    assert batch["weight"].min() < batch["weight"].max() == 1
