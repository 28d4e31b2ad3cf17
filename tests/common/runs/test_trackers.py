"""The real Weights & Biases, offline, and the real MLflow, on a local folder."""

import importlib.util
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from numpy.testing import assert_equal
from user_envs import Coin, quick, trained
from watching import contents, outcome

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


@pytest.fixture
def sent(wandb, monkeypatch):
    """The ids, the settings and the rows that real runs take. Offline, none can be read back."""
    ids, config, rows, init = set(), {}, [], wandb.init

    def watched(**options):
        run = init(**options)
        log = run.log

        def noting(row):
            log(row)
            ids.add(run.id)
            config.update(run.config.as_dict())
            rows.append(row)

        monkeypatch.setattr(run, "log", noting)
        return run

    monkeypatch.setattr(wandb, "init", watched)
    return ids, config, rows


def logged(name):
    return [(r["step"], r[name]) for r in read_metrics(Path("run")) if name in r]


def test_wandb_gets_the_settings_and_every_metric_across_a_resume(twinrl, wandb, sent):
    assert twinrl(f"{FLAGS} --final-step 40 --track wandb --logdir run").status == 0
    # Its offline folders are named by the second.
    (first,) = Path("wandb").glob("offline-*")
    wandb.teardown()
    first.rename("wandb/offline-first")
    assert twinrl("resume run --final-step 60").status == 0
    ids, config, rows = sent
    assert ids == {json.loads(Path("run/config.json").read_text())["tracked_as"]["wandb"]}
    assert (config["algorithm"], list(config["hidden"]), config["final_step"]) == ("dqn", [8], 60)
    for name in ("loss", "episode_return", "eval_return", "steps_per_second"):
        assert [(row["step"], row[name]) for row in rows if name in row] == logged(name) != []


def test_wandbs_tensorboard_sync_gets_the_metrics_and_stays_open(wandb, sent):
    with wandb.init(sync_tensorboard=True) as run:
        trained("dqn", Coin, 40, "run", log_interval=20)
        assert wandb.run is run
    rows = sent[2]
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


def test_no_name_costs_mlflow_a_metric():
    import mlflow

    names = ["a//b", "/a", "a/", "../a", "a/./b", "x" * 300, "x" * 301, "a?", "a!"]
    agent = quick("dqn", Coin, track="mlflow")
    numbered = {name: number for number, name in enumerate(names, 1000)}
    agent.train(10, quiet=True, callbacks=[lambda event: event.log(numbered)])
    (run,) = mlflow.MlflowClient().search_runs(["0"])
    assert set(numbered.values()) <= set(run.data.metrics.values())
    assert "episode_return" in run.data.metrics


@pytest.mark.parametrize("tracker", ["wandb", "mlflow"])
def test_no_secret_reaches_a_tracker(twinrl, tracker, monkeypatch):
    monkeypatch.delenv("WANDB_X_DISABLE_META")
    Path("locked_env.py").write_text(
        "import gymnasium\ndef make(token): return gymnasium.make('CartPole-v1')"
    )
    line = f"dqn --env locked_env:make --final-step 5 --track {tracker} --env-kwargs"
    words = [*line.split(), '{"token": "sk-4f9a77e1"}']
    if tracker == "wandb":
        # It has a process of its own, which could read the real command line.
        subprocess.run([sys.executable, "-m", "twinrl", *words], check=True)
    else:
        monkeypatch.setattr(sys, "argv", ["twinrl", *words])
        monkeypatch.setattr(sys, "path", list(sys.path))
        assert twinrl(shlex.join(words)).status == 0
    files = contents("wandb" if tracker == "wandb" else "mlruns")
    assert any(b"<secret>" in data for data in files.values())
    assert not [path for path, data in contents(".").items() if b"sk-4f9a77e1" in data]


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
    assert (status, '"twinrl[wandb]"' in err, os.listdir()) == (2, True, [])
