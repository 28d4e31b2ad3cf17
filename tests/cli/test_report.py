import csv
import json
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt

from twinrl.common.reports.atari_baselines import baselines
from twinrl.common.reports.estimates import iqm, iqm_difference


def write_run(name, score, seed=0, finished=True, algorithm="dqn", **settings):
    settings = {"env": "CartPole-v1", "backend": "torch", "env_kwargs": None} | settings
    config = {
        "format_version": 1,
        "algorithm": algorithm,
        "settings": settings | {"seed": seed, "evaluate_interval": 50},
        "environment": {"frame_skip": 4} if "NoFrameskip" in settings["env"] else {},
        "finished": finished,
    }
    records = [
        {"step": 50, "time": 1, "eval_return": 0},
        {"step": 90, "time": 1.5, "episode_return": -7},
        {"step": 100, "time": 2, "eval_return": score},
    ]
    run = Path("runs", name)
    run.mkdir(parents=True)
    (run / "config.json").write_text(json.dumps(config))
    (run / "metrics.jsonl").write_text("".join(json.dumps(x) + "\n" for x in records))
    return run


def table(name):
    with open(f"runs/report/{name}.csv", encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_the_iqm_drops_a_quarter_at_each_end():
    assert iqm([-900, 0, 1, 2], [3, 6, 7, 900]).value == 3
    assert iqm([1, 5]) == (3, None, None)


def test_runs_are_resampled_within_their_environment():
    assert iqm([0] * 4, [10] * 4) == (5, 5, 5)


def test_intervals_are_as_wide_as_the_estimates_scatter():
    rng = np.random.default_rng(0)
    middles = np.sort(rng.normal(size=(4000, 400)))[:, 100:300].mean(axis=1)
    width = 2 * 1.96 * middles.std()
    one, difference = iqm(rng.normal(size=400)), iqm_difference(*rng.normal(size=(2, 400)))
    assert one.high - one.low == pytest.approx(width, rel=0.2)
    assert difference.high - difference.low == pytest.approx(width * 2**0.5, rel=0.2)


def test_only_finished_runs_of_one_setting_are_pooled(twinrl):
    for seed, score in enumerate([0, 10, 20, 90]):
        write_run(f"deep/{seed}", score, seed)
        write_run(f"nnabla{seed}", score + 4, seed, backend="nnabla")
    write_run("longer", 777, final_step=200)
    write_run("stopped", 999, 4, finished=False)
    (write_run("failed", 999, 5, finished=False) / "error.txt").write_text("NaN\nmore")
    (write_run("damaged", 999, 6) / "config.json").write_text("{")
    shutil.copytree("runs/deep/3", "runs/the copy")
    Path("runs/sweep.json").write_text('{"format_version": 1, "trials": ["stopped", "waiting"]}')
    assert twinrl("report runs").status == 0
    longer, _, pooled = table("scores")
    assert (longer["Settings"], longer["IQM"], longer["IQM low"]) == ("final_step=200", "777.0", "")
    assert (pooled["Finished"], pooled["IQM"], pooled["Steps a second"]) == ("4 of 7", "15.0", "50")
    assert 0 <= float(pooled["IQM low"]) < 15 < float(pooled["IQM high"]) <= 90
    assert [(row["Final"], row["Whole run"]) for row in table("backends")] == [("4.0", "2.0")]
    assert {row["Run"]: row["State"] for row in table("left_out")} == {
        "damaged": "unreadable",
        "failed": "failed",
        "stopped": "unfinished",
        "the copy": "duplicate",
        "waiting": "not started",
    }


def test_atari_is_human_normalised_and_aggregated(twinrl):
    write_run("pong", 14.6, env="PongNoFrameskip-v4")
    write_run("breakout", 16.1, env="BreakoutNoFrameskip-v4")
    write_run("unknown", 5, env="TetrisNoFrameskip-v4")
    twinrl("report runs")
    found = [row["Human-normalised IQM"] for row in table("scores")]
    assert [x and round(float(x), 6) for x in found] == [0.5, 1, ""]
    (aggregate,) = table("aggregate")
    assert (aggregate["Scale"], float(aggregate["IQM"])) == ("human", pytest.approx(0.75))
    assert baselines("ALE/MsPacman-v5") == (307.3, 6951.6)
    assert "human scale" in Path("runs/report/report.html").read_text()


def test_only_the_scales_that_are_used_are_explained(twinrl):
    for env in ("CartPole-v1", "Acrobot-v1"):
        for seed in (0, 1):
            write_run(f"{env}{seed}", score=seed, seed=seed, env=env)
    text = twinrl("report runs").out
    assert "min-max scale" in text
    assert "human" not in text.lower()


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


def test_users_text_stays_text(twinrl):
    text = '=1|<script>"x" *a* _b_ [c](d) `e` &amp; $\\q$ 日本'
    write_run("a", -1, env=text, algorithm=text)
    write_run(text, 1, finished=False)
    assert twinrl("report runs").status == 0
    markdown = MarkdownIt().enable("table").render(Path("runs/report/report.md").read_text("utf-8"))
    for page in map(Page, (markdown, Path("runs/report/report.html").read_text("utf-8"))):
        assert page.texts.count(text) >= 3
        assert not page.tags & {"script", "em", "a", "code"}
    row = table("scores")[0]
    assert (row["Algorithm"], row["IQM"]) == ("'" + text, "-1.0")


def test_a_real_run_is_finished_only_at_its_end(twinrl):
    twinrl("dqn --env CartPole-v1 --final-step 200 --evaluate-interval 0 --logdir runs/a")
    twinrl("dqn --env Counter-v0 --env-kwargs '{\"bad_obs_at\": 2}' --logdir runs/b")
    twinrl("report runs")
    first, second = table("runs")
    assert (first["State"], second["State"]) == ("finished", "failed")
    assert "training episodes" in first["Note"]
    assert "training stopped at step 2" in second["Note"]


def test_a_folder_without_runs_is_refused(twinrl):
    assert "no runs" in twinrl("report .").err
    assert twinrl("report absent").status == 2
