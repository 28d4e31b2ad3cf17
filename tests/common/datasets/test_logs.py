"""Tables as datasets, and the episodes that are held out."""

from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_equal

import twinrl
from twinrl.algorithms.bc import BC
from twinrl.algorithms.cql import CQL
from twinrl.common.training.fitted_q import Transitions, fitted_values
from twinrl.errors import UsageError

LOG = """unit,heat,flow,valve,gain,failed,note
b,0.5,1.25,1,1,False,start
a,10,2,0,2,False,
b,1.5,3,0,3,False,"x, y"
a,11,4,1,4,True,
b,2.5,5,1,5,False,
a,20,6,0,6,False,
a,21,7,1,7,False,
"""
COLUMNS = {"obs_columns": ["heat", "fl*"], "action_columns": "valve", "reward_column": "gain"}
COLUMNS |= {"episode_column": "unit", "terminated_column": "failed"}


def steps_of(dataset, **changes):
    agent = CQL(dataset=dataset, batch_size=2, holdout=0, n_step=1, gamma=0.99, **COLUMNS | changes)
    agent.prepare()
    _, batch = agent.learner.memory.sample(200, 1)
    names = "obs", "action", "reward", "discount", "next_obs"
    return np.unique(np.column_stack([batch[name] for name in names]), axis=0)


def written(text, name="log.csv"):
    Path(name).write_text(text, encoding="utf-8", newline="")
    return name


def as_parquet():
    duckdb.read_csv(written(LOG)).write_parquet("log.parquet")
    return "log.parquet"


@pytest.mark.parametrize(
    "dataset",
    [
        lambda: written(LOG, "log[1].csv"),
        lambda: written("\ufeff" + LOG.replace("\n", "\r\n") + ",,,,,,\r\n"),
        lambda: written("Boiler 3\n\n" + LOG.replace(",", ";").replace(".", ",")),
        lambda: written(LOG.replace("\nb,", "\n#b,")),
        lambda: written(
            "Boiler 3,,,,,,\n,,,,,,\n" + LOG.replace("heat", "Heat").replace("b,1.5", " b ,1.5")
        ),
        lambda: pd.read_csv(written(LOG)),
        as_parquet,
    ],
)
def test_a_step_leads_to_the_next_row_of_its_episode(dataset):
    wanted = [
        [0.5, 1.25, 1, 1, 0.99, 1.5, 3],
        [1.5, 3, 0, 3, 0.99, 2.5, 5],
        [10, 2, 0, 2, 0.99, 11, 4],
        # It terminates, so its unit's next row begins another episode.
        [11, 4, 1, 4, 0, 11, 4],
        [20, 6, 0, 6, 0.99, 21, 7],
    ]
    assert_allclose(steps_of(dataset()), wanted, rtol=1e-6)


@pytest.mark.parametrize(
    ("before", "after", "changes", "said"),
    [
        ("a,11,4", "a,,4", {}, "row 4 below the header, the column heat is empty"),
        ("b,1.5,3,0,3", "b,1.5,3,0,no", {}, "row 3 below the header, the column gain holds 'no'"),
        ("a,20,6", "a,inf,6", {}, "row 6 .* heat holds 'inf'"),
        ("a,20,6", 'a,"1,234",6', {}, "row 6 .* thousands"),
        ("a,20,6", ",20,6", {}, "row 6 .* unit is empty"),
        ("True", "2", {}, "row 4 .* failed holds '2', which is not 1 or 0"),
        ("", "", {"reward_column": "gian"}, "--reward-column names 'gian'.*did you mean gain"),
        ("", "", {"reward_column": None}, "needs --reward-column"),
        ("", "", {"obs_columns": None}, "needs --obs-columns; it has the columns unit, heat"),
    ],
)
def test_a_mistake_is_named_with_its_row_and_column(before, after, changes, said):
    with pytest.raises(UsageError, match=said):
        steps_of(written(LOG.replace(before, after)), **changes)


def test_columns_are_refused_for_what_is_no_table():
    with pytest.raises(UsageError, match="is for a table"):
        BC(dataset={"rewards": [1]}, obs_columns=["x"])


def corridors():
    """Episodes of 5 steps, in which going right earns 1 and is usually what is logged."""
    rng, place = np.random.default_rng(0), np.tile(np.arange(5), 40)
    right = (rng.random(200) < 0.8).astype(int)
    columns = {"place": place, "right": right, "done": place == 4, "run": np.arange(200) // 5}
    names = {"obs_columns": "place", "action_columns": "right", "reward_column": "right"}
    names |= {"terminated_column": "done", "episode_column": "run"}
    return pd.DataFrame(columns), names


def test_held_out_episodes_are_not_learnt_from_and_judge_the_agent(backend_name):
    frame, names = corridors()
    agent = BC(dataset=frame, backend=backend_name, batch_size=32, **names)
    agent.train(300, quiet=True)
    held = frame[frame["run"].isin([4, 12, 25, 33])]
    assert len(agent.learner.memory) == len(frame) - len(held)
    assert agent.trainer.latest["holdout_agreement"] == held["right"].mean()
    # It always goes right, which the log as a whole does not.
    assert_allclose(agent.trainer.latest["holdout_value"], sum(0.99 ** np.arange(5)), rtol=0.01)


def test_a_run_from_a_table_resumes_exactly():
    frame, names = corridors()
    frame.to_csv("log.csv", index=False)
    settings = {"dataset": "log.csv", "batch_size": 8, "holdout_interval": 10, **names}
    unbroken = CQL(**settings)
    unbroken.train(30, quiet=True)
    CQL(**settings).train(20, logdir="run", quiet=True)
    resumed = twinrl.resume("run", final_step=30, quiet=True)
    assert_equal(resumed.q.state(), unbroken.q.state())
    assert resumed.trainer.latest["holdout_value"] == unbroken.trainer.latest["holdout_value"]
    assert twinrl.read_runs("run")["holdout_value"].count() == 3


@pytest.mark.parametrize(("policy", "value"), [(0.0, 0), (0.5, 5), (-1.0, -10)])
def test_fitted_q_evaluation_values_the_policy_and_not_the_log(policy, value):
    """The reward is the action, for ever, at a discount of 0.9."""
    obs, action, next_obs = np.random.default_rng(0).uniform(-1, 1, (3, 2000, 1))
    chosen = np.full_like(action, policy)
    data = Transitions(obs, action, action[:, 0], np.full(2000, 0.9), next_obs, chosen)
    assert_allclose(fitted_values(data, obs, chosen).mean(), value, atol=0.15)
