import json
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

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
        lines = [json.dumps({"step": step, **metrics}) + "\n" for step in (10, 20)]
        Path(command[-1], "metrics.jsonl").write_text("".join(lines))


def test_each_metric_has_a_panel_with_the_runs_that_logged_it(twinrl, monkeypatch):
    figures, save = [], plots._save
    monkeypatch.setattr(plots, "_save", lambda *args: (figures.append(args[0]), save(*args)))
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
    assert "'meanq'; did you mean mean_q? These are logged: approx_kl, loss, mean_q" in err
