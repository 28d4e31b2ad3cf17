"""The real Weights & Biases, offline, and the real MLflow, on a local folder."""

import importlib.util
import json
import os
from pathlib import Path

import pytest
from numpy.testing import assert_equal
from user_envs import Coin, quick, trained
from watching import outcome

import twinrl as package
from twinrl.common.runs.metrics import read_metrics

FLAGS = "dqn --env CoinToss-v0 --hidden 8 --update-start 8 --batch-size 8 --log-interval 20"


@pytest.fixture(autouse=True)
def _offline(monkeypatch, tmp_path):
    for name in [x for x in os.environ if x.startswith(("WANDB_", "MLFLOW_"))]:
        monkeypatch.delenv(name)
    settings = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "WANDB_SILENT": "true"}
    settings |= {
        "WANDB_CONSOLE": "off",
        "WANDB_X_DISABLE_STATS": "true",
        "WANDB_X_DISABLE_META": "true",
    }
    settings |= {f"WANDB_{kind}DIR": tmp_path for kind in ("", "CACHE_", "CONFIG_", "DATA_")}
    settings |= {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_ALLOW_FILE_STORE": "true"}
    settings["MLFLOW_TRACKING_URI"] = (tmp_path / "mlruns").as_uri()
    for name, value in settings.items():
        monkeypatch.setenv(name, str(value))


@pytest.fixture
def wandb(_offline):
    import wandb

    yield wandb
    wandb.teardown()


def kept_by_wandb(wandb):
    """The ids, the settings and the rows of history in its offline files."""
    from wandb.proto.wandb_internal_pb2 import Record
    from wandb.sdk.internal.datastore import DataStore

    wandb.teardown()
    ids, config, rows = set(), {}, []
    for file in sorted(Path("wandb").glob("offline-*/*.wandb"), key=os.path.getmtime):
        store = DataStore()
        store.open_for_scan(str(file))
        while data := store.scan_data():
            record = Record.FromString(data)
            ids |= {record.run.run_id} - {""}
            config |= as_dict(record.config.update)
            if record.HasField("history"):
                rows.append(as_dict(record.history.item))
    return ids, config, rows


def as_dict(items):
    return {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}


def logged(name):
    return [(r["step"], r[name]) for r in read_metrics(Path("run")) if name in r]


def test_wandb_gets_the_settings_and_every_metric_across_a_resume(twinrl, wandb):
    assert twinrl(f"{FLAGS} --final-step 40 --track wandb --logdir run").status == 0
    # Its offline folders are named by the second.
    (first,) = Path("wandb").glob("offline-*")
    wandb.teardown()
    first.rename("wandb/offline-first")
    assert twinrl("resume run --final-step 60").status == 0
    ids, config, rows = kept_by_wandb(wandb)
    assert ids == {json.loads(Path("run/config.json").read_text())["tracked_as"]["wandb"]}
    assert (config["algorithm"], config["hidden"], config["final_step"]) == ("dqn", [8], 60)
    for name in ("loss", "episode_return", "eval_return", "steps_per_second"):
        assert [(row["step"], row[name]) for row in rows if name in row] == logged(name) != []


def test_wandbs_tensorboard_sync_gets_the_metrics_and_stays_open(wandb):
    with wandb.init(sync_tensorboard=True) as run:
        trained("dqn", Coin, 40, "run", log_interval=20)
        assert wandb.run is run
    rows = kept_by_wandb(wandb)[2]
    assert [(row["step"], row["loss"]) for row in rows if "loss" in row] == logged("loss") != []


def test_mlflow_gets_the_settings_and_every_metric_across_a_resume(twinrl):
    import mlflow

    twinrl(f"{FLAGS} --final-step 60 --logdir untracked --evaluate-interval 20")
    twinrl(f"{FLAGS} --final-step 40 --track mlflow --logdir run --evaluate-interval 20")
    twinrl("resume run --final-step 60")
    assert_equal(outcome("run"), outcome("untracked"))
    client = mlflow.MlflowClient()
    (run,) = client.search_runs(["0"])
    assert (run.info.status, run.info.run_name) == ("FINISHED", "run")
    assert (run.data.params["final_step"], run.data.tags["final_step"]) == ("40", "60")
    for name in ("loss", "episode_return", "eval_return", "recent_mean/return"):
        points = client.get_metric_history(run.info.run_id, name)
        assert sorted((x.step, x.value) for x in points) == logged(name) != []


def test_mlflow_shows_a_failure_and_leaves_the_users_own_run_open():
    import mlflow

    with pytest.raises(ZeroDivisionError):
        quick("dqn", Coin, track="mlflow").train(10, quiet=True, callbacks=[lambda _: 1 / 0])
    assert [run.info.status for run in mlflow.MlflowClient().search_runs(["0"])] == ["FAILED"]
    with mlflow.start_run() as run:
        agent = quick("dqn", Coin, track="mlflow")
        agent.train(10, quiet=True, callbacks=[lambda event: event.log({"cost ($)": 2})])
        assert mlflow.active_run() is run
    assert mlflow.get_run(run.info.run_id).data.metrics["cost ___"] == 2


def test_a_tracker_that_breaks_does_not_end_the_run(caplog):
    agent = quick("dqn", Coin, track="mlflow")
    agent.train(10, logdir="run", quiet=True, callbacks=[lambda _: Path("mlruns").rename("gone")])
    assert "have not reached the tracker" in caplog.text
    assert package.load("run", env=Coin).config.track == "mlflow"


def test_a_missing_package_is_named_before_anything_is_written(twinrl, monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda x: None if x == "wandb" else find_spec(x)
    )
    status, _, err = twinrl(f"{FLAGS} --track wandb")
    assert (status, '".[wandb]"' in err, os.listdir()) == (2, True, [])
