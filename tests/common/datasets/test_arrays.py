"""Datasets of arrays: the ways that users save them, and what is refused."""

import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_equal
from watching import stored

from twinrl.algorithms import find
from twinrl.common.datasets import dataset
from twinrl.errors import UsageError


def columns(**changes):
    """Three episodes of Counter-v0: one terminates, one is truncated, and the data ends in one."""
    seen = np.float32([0, 1, 2, 100, 101, 102, 200, 201])[:, None]
    whole = {
        "observations": seen,
        "next_observations": seen + 1,
        "actions": np.array([0, 1, 1, 0, 1, 0, 0, 1]),
        "rewards": np.float32([1, 2, 4, 8, 16, 32, 64, 128]),
        "terminations": np.arange(8) == 2,
        "truncations": np.arange(8) == 5,
    }
    return {name: x for name, x in (whole | changes).items() if x is not None}


def filled(data, name="cql", env="Counter-v0", **settings):
    agent = find(name)(env, dataset=data, **{"batch_size": 2, "hidden": (), "n_step": 1} | settings)
    agent.prepare()
    return agent


def transitions(data, **settings):
    batch = stored(filled(data, gamma=0.5, **settings))
    return np.column_stack([batch[k] for k in ("obs", "reward", "discount", "next_obs")]).tolist()


@pytest.fixture(params=[1, 3, 100])
def _pieces(request, monkeypatch):
    monkeypatch.setattr(dataset, "_MOST_ROWS", request.param)


@pytest.mark.usefixtures("_pieces")
def test_sums_stop_at_every_end_and_only_a_termination_stops_bootstrapping():
    assert transitions(columns(), n_step=2) == [
        [0, 2, 0.25, 2],
        [1, 4, 0, 3],
        [2, 4, 0, 3],
        [100, 16, 0.25, 102],
        [101, 32, 0.25, 103],
        [102, 32, 0.5, 103],
        [200, 128, 0.25, 202],
        [201, 128, 0.5, 202],
    ]


@pytest.mark.usefixtures("_pieces")
def test_without_next_observations_a_truncated_step_is_left_out(caplog):
    caplog.set_level("INFO")
    assert transitions(columns(next_observations=None), n_step=2) == [
        [0, 2, 0.25, 2],
        [1, 4, 0, 2],
        [2, 4, 0, 2],
        [100, 16, 0.25, 102],
        [101, 16, 0.5, 102],
        [200, 64, 0.5, 201],
    ]
    assert "8 steps in 3 episodes, whose mean return is 85; 2 truncated steps" in caplog.text


@pytest.mark.usefixtures("_pieces")
def test_frames_are_stacked_within_episodes():
    batch = stored(filled(columns(), frame_stack=3))
    assert batch["obs"][[0, 2, 4]].tolist() == [[0, 0, 0], [0, 1, 2], [100, 100, 101]]
    assert batch["next_obs"][[2, 6]].tolist() == [[1, 2, 3], [200, 200, 201]]


def test_shuffled_rows_are_never_summed(caplog):
    shuffled = {name: x[::-1] for name, x in columns().items()}
    assert transitions(shuffled, n_step=3) == transitions(columns())[::-1]
    assert "Unless the rows were shuffled, the columns are misaligned" in caplog.text


def renamed(data, **names):
    return {names.get(name, name): x for name, x in data.items()}


FORMS = {
    "plain": lambda data: data,
    "float64": lambda data: {k: x.astype(np.float64) for k, x in data.items()},
    "big-endian": lambda data: {k: x.astype(">f4") for k, x in data.items()},
    "columns of one": lambda data: {k: x.reshape(-1, 1) for k, x in data.items()},
    "flat": lambda data: {k: x.ravel() for k, x in data.items()},
    "D4RL": lambda data: renamed(data, terminations="terminals", truncations="timeouts"),
}


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("form", FORMS)
def test_every_way_of_saving_gives_the_same_steps(form, save):
    save("data.npz", **FORMS[form](columns()))
    assert_equal(stored(filled("data.npz")), stored(filled(columns())))


@pytest.mark.usefixtures("_pieces")
def test_columns_from_pandas_and_lists():
    table = pd.DataFrame({"x": np.arange(8.0), "v": -np.arange(8.0)})
    data = columns(observations=table.to_numpy(), next_observations=None)
    np.savez("data.npz", **data)
    lists = {name: x.tolist() for name, x in data.items()}
    series = data | {"observations": table, "rewards": pd.Series(data["rewards"])}
    for given in (Path("data.npz"), lists, series):
        assert stored(filled(given, env=None))["obs"][3].tolist() == [3, -3]


def test_an_unused_column_is_named(caplog):
    filled(columns(next_obs=np.zeros(8)))
    assert "not used: ['next_obs']" in caplog.text


def with_value(name, row, value):
    column = columns()[name].astype(np.float64)
    column[row] = value
    return {name: column}


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"rewards": None, "reward": np.zeros(8)}, "no column rewards.*is that reward"),
        ({"terminations": None, "dones": np.zeros(8)}, "no column terminations.*time limits"),
        ({"truncations": None, "next_observations": None}, "no column truncations"),
        ({"terminals": np.zeros(8)}, "both terminals and terminations"),
        ({"actions": np.zeros(7)}, "actions has 7 rows, but rewards has 8"),
        ({"observations": np.zeros((9, 1))}, "observations has 9 rows.*next_observations"),
        ({"observations": np.zeros((8, 2))}, r"in observations, a row has shape \(2,\)"),
        ({"rewards": np.zeros((8, 2))}, "rewards must hold one number a step"),
        ({"rewards": np.array(list("abcdefgh"))}, "rewards is not an array of numbers"),
        ({name: x[:0] for name, x in columns().items()}, "it has no steps"),
        (with_value("observations", 4, np.nan), "row 4, in observations.*nan"),
        (with_value("next_observations", 7, 1e39), "row 7, in next_observations.*inf"),
        (with_value("rewards", 6, -np.inf), "row 6, in rewards.*-inf"),
        (with_value("actions", 5, 2), r"row 5, in actions.*2.0, which is outside Discrete\(2\)"),
        (with_value("actions", 5, 0.5), "row 5, in actions.*0.5"),
        (with_value("actions", 5, np.nan), "row 5, in actions.*nan"),
        (with_value("terminations", 3, 0.99), "terminations holds 0.99 at row 3"),
        ({"action_masks": np.ones((8, 2))}, "next_action_masks is needed"),
        (
            {"action_masks": np.eye(2)[[0] * 8], "next_observations": None},
            "row 1, in action_masks, the mask forbids",
        ),
    ],
)
def test_what_is_wrong_is_named(changes, words, monkeypatch):
    monkeypatch.setattr(dataset, "_MOST_ROWS", 3)
    np.savez("data.npz", **columns(**changes))
    with pytest.raises(UsageError, match=f"data.npz: .*{words}"):
        filled("data.npz")


def test_continuous_actions_are_scaled_and_must_be_finite():
    actions = np.tile([[1 + 1e-7, -10], [0.25, 20]], (4, 1))
    batch = stored(filled(columns(actions=actions), "td3_bc", "Aim-v0"))
    assert_allclose(batch["action"][:2], [[1, -1], [-0.5, 0.5]])
    actions[3, 1] = np.inf
    with pytest.raises(UsageError, match=r"row 3, in actions, an action holds inf"):
        filled(columns(actions=actions), "td3_bc", "Aim-v0")


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def test_nothing_is_unpickled_and_nothing_is_written(twinrl):
    np.savez("objects.npz", **columns(observations=np.array([Trap()] * 8)))
    Path("pickled.npz").write_bytes(pickle.dumps(Trap()))
    np.savez_compressed("cut.npz", **columns())
    Path("cut.npz").write_bytes(Path("cut.npz").read_bytes()[:-200])
    np.savez("late.npz", **columns(**with_value("rewards", 7, np.nan)))
    for name in ("objects", "pickled", "cut", "late", "absent"):
        status, _, err = twinrl(f"bc --dataset {name}.npz --batch-size 2")
        assert (status, f"{name}.npz" in err) == (2, True)
    assert {path.suffix for path in Path().iterdir()} == {".npz"}


def test_spaces_are_taken_from_the_values_if_there_is_no_environment():
    parts = {"cell": np.arange(8), "picture": np.zeros((8, 3, 3), np.uint8)}
    env_spec = filled(columns(observations=parts, next_observations=None), env=None).env_spec
    picture = spaces.Box(0, 255, (3, 3), np.uint8)
    assert env_spec.spaces == (
        spaces.Dict(cell=spaces.Discrete(8), picture=picture),
        spaces.Discrete(2),
    )
    actions = np.tile([[0.5, 3], [-2, 3]], (4, 1))
    space = filled(columns(actions=actions), "iql", None).env_spec.spaces.action
    assert (space.low.tolist(), space.high.tolist()) == ([-2, 3], [0.5, 3])


def test_loading_needs_little_more_than_the_buffer():
    rows, rng = 400_000, np.random.default_rng(0)
    data = {"observations": rng.random((rows, 17), "f"), "actions": rng.random((rows, 6), "f")}
    flags = dict.fromkeys(("terminations", "truncations"), np.zeros(rows, bool))
    np.savez("data.npz", **data, **flags, rewards=np.zeros(rows, "f"))
    agent = find("td3_bc")(dataset="data.npz")
    tracemalloc.start()
    agent.prepare()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.25 * sum(x.nbytes for x in agent.learner.memory.columns.arrays.values())
