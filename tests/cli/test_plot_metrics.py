import csv
import json
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import twinrl as package
from twinrl.common.reports import plots


@pytest.fixture(autouse=True)
def runs(twinrl):
    """Two seeds of one algorithm, and another algorithm, with metrics written by hand."""
    logged = {
        "dqn --logdir a": {"loss": 50, "mean_q": 1, r"$\cost$": 5},
        "dqn --seed 1 --logdir b": {"loss": 50, "mean_q": 3},
        "ppo --logdir c": {"loss": 50, "approx_kl": 7},
    }
    for command, metrics in logged.items():
        twinrl(f"{command} --env CartPole-v1 --final-step 0")
        lines = [json.dumps({"step": step, "time": 1, **metrics}) + "\n" for step in (10, 20)]
        Path(command[-1], "metrics.jsonl").write_text("".join(lines))


def test_each_metric_has_a_panel_with_the_runs_that_logged_it(twinrl, monkeypatch):
    figures, save = [], plots.save
    monkeypatch.setattr(plots, "save", lambda *args: (figures.append(args[0]), save(*args)))
    flags = r"--metric mean_q '$\cost$' --metric approx_kl mean_q"
    status, out, _ = twinrl(f"plot a b c {flags} --output curves.svg")
    assert status == 0
    panels = figures[0].axes
    titles = ["mean_q\n(2 of 3 runs)", "$\\cost$\n(1 of 3 runs)", "approx_kl\n(1 of 3 runs)"]
    assert [axes.get_title() for axes in panels] == titles
    lines = [line for axes in panels for line in axes.lines]
    assert_allclose([line.get_ydata() for line in lines], [[2, 2], [5, 5], [7, 7]])
    assert [line.get_color() for line in lines] == ["C0", "C0", "C1"]
    assert set(panels[0].collections[0].get_paths()[0].vertices[:, 1]) == {1, 3}
    assert "mean_q was not logged by ppo on CartPole-v1" in out
    assert "$\\cost$ was not logged by 1 of dqn on CartPole-v1 (2 runs)" in out


def test_an_unknown_metric_lists_those_that_exist(twinrl):
    status, _, err = twinrl("plot b c --metric loss meanq --output curves.png")
    assert (status, Path("curves.png").exists()) == (2, False)
    assert "'meanq'; did you mean mean_q? These are logged: approx_kl, loss, mean_q, time" in err


def rows_of(file):
    with open(file, newline="") as text:
        return list(csv.DictReader(text))


def test_both_commands_take_the_same_folders_and_write_their_curves(twinrl):
    Path("more").mkdir()
    Path("b").rename("more/b")
    for run in ("a", "more/b"):
        config = json.loads(Path(run, "config.json").read_text()) | {"finished": True}
        Path(run, "config.json").write_text(json.dumps(config))
    flags = "a more --metric mean_q --labels =mine --ylabel Q --title T --size 3.3 2.5"
    assert twinrl(f"plot {flags} --output q.csv").status == 0
    assert "last value of mean" in twinrl(f"report {flags} --output out").out
    for file in ("q.csv", "out/curves.csv"):
        found = [(x["Metric"], x["Curve"], x["Step"], x["Value"]) for x in rows_of(file)]
        assert found == [("mean_q", "'=mine", step, "2.0") for step in ("10.0", "20.0")]
    assert rows_of("out/scores.csv")[0]["IQM"] == "2.0"
    twinrl(f"plot {flags} --output q.pdf")
    for file in ("q.pdf", "out/curves.pdf"):
        pdf = Path(file).read_bytes()
        assert (b"/Type3" in pdf, b"/FontFile2" in pdf) == (False, True)
        assert b"/MediaBox [ 0 0 237.6 180 ]" in pdf
    assert twinrl(f"report {flags} --output out").status == 0
    Path("q.pdf").replace("out/curves.pdf")
    assert "not from an earlier report" in twinrl(f"report {flags} --output out").err
    assert "needs an --output" in twinrl("report a more").err
    assert "did you mean mean_q" in twinrl("report more --metric meanq").err
    assert "a name for each of these: dqn on" in twinrl("plot a c --labels x --output q.png").err


def test_runs_as_a_data_frame():
    Path("c/metrics.jsonl").write_text('{"step": 5, "seed": 0.5}\n{"step": 6, "lo')
    frame = package.read_runs("b", Path("c"), ".")
    assert list(frame.columns[:5]) == ["run", "algorithm", "env", "seed", "step"]
    found = frame[["run", "seed", "step", "mean_q", "logged_seed"]].fillna(-1).values.tolist()
    assert found == [
        ["b", 1, 10, 3, -1],
        ["b", 1, 20, 3, -1],
        ["c", 0, 5, -1, 0.5],
        ["a", 0, 10, 1, -1],
        ["a", 0, 20, 1, -1],
    ]
