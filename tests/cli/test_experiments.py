"""Resumes, sweeps, plots and reports agree on what the same experiment is."""

import functools
import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch
from safetensors import safe_open
from user_envs import Coin, Paying, quick, trained
from watching import contents

import twinrl as package
from twinrl.algorithms import find
from twinrl.common.core.digests import digest
from twinrl.common.reports import results
from twinrl.common.reports.curves import group_runs
from twinrl.errors import UsageError


class Market(Coin):
    def __init__(self, prices=(1.0,), seed=0):
        self._table, self.own_seed = np.asarray(prices), seed
        self.trades, self.visits = [], {}

    def pay(self, action):
        self.trades.append(action)
        self.visits[self.t] = action
        return float(self._table[0])


class Steering:
    def __init__(self, rate):
        self.rate, self.seen = rate, []

    def __call__(self, event):
        self.seen.append(event.step)
        event.set_lr(self.rate)


def steps(size):
    numbers = np.arange(size)
    ends = {"terminations": numbers >= 0, "truncations": numbers < 0}
    return {
        "observations": np.eye(2)[numbers % 2],
        "actions": numbers % 2,
        "rewards": numbers,
        **ends,
    }


#: For each thing that a run may differ in, its settings for a size and a seed.
VARIED = {
    "module": lambda n, _: {"network": package.from_torch(torch.nn.Linear(2, n))},
    "function": lambda n, _: {"network": lambda layers, obs: layers.dense("own", obs, n)},
    "partial": lambda n, seed: {"env": functools.partial(Market, np.full(9, n), seed=seed)},
    "closure": lambda n, seed: {"env": lambda: Market([n], seed)},
    "instance": lambda n, seed: {"env": Market([n], seed)},
    "library's instance": lambda n, _: {"env": gym.make("CartPole-v1", max_episode_steps=n)},
    "wrapper": lambda n, _: {"wrapper": lambda env: gym.wrappers.TimeLimit(env, n)},
    "dataset": lambda n, _: {"dataset": steps(n)},
    "callback": lambda n, _: {"callbacks": [Steering(n / 1000)]},
}


@pytest.mark.parametrize("varied", VARIED)
def test_only_seeds_are_pooled(varied):
    runs = [Path(f"{size}-{seed}") for size in (3, 4) for seed in (0, 1)]
    for run in runs:
        size, seed = map(int, run.name.split("-"))
        settings = {"env": Coin} | VARIED[varied](size, seed)
        callbacks = settings.pop("callbacks", ())
        agent = find("dqn")(**settings, seed=seed, buffer_size=200, evaluate_episodes=1)
        agent.train(5, logdir=run, quiet=True, callbacks=callbacks)
    groups = results.group(results.read_runs([Path()])[0])
    assert sorted([x.name for x in group.finished] for group in groups) == [
        ["3-0", "3-1"],
        ["4-0", "4-1"],
    ]
    curves = group_runs(runs)
    assert ([len(x.runs) for x in curves], len({x.label for x in curves})) == ([2, 2], 2)


def test_what_its_own_code_changes_is_no_part_of_a_digest():
    used, log = Market(), []
    trained("dqn", used, 12)
    assert digest(used) == digest(Market()) != digest(Market([2]))

    def note(event):
        log.append(event)

    before = digest(note)
    note(1)
    assert digest(note) == before
    tables = [pd.DataFrame({"day": ["a"], "price": [x]}) for x in (1, 1, 2)]
    assert digest(tables[0]) == digest(tables[1]) != digest(tables[2])


def test_a_digest_is_the_same_in_another_process_and_under_other_comments():
    code = (
        "class Env:\n    kinds = {'a', 'b', 'c'}\n    def step(self):\n        return 1 + self.x\n"
    )
    printed = []
    for text in (code, f"# Moved.\n\n{code}", code.replace("+", "-")):
        Path("own.py").write_text(
            f"{text}from twinrl.common.core.digests import digest\nprint(digest(Env))"
        )
        printed.append(subprocess.check_output([sys.executable, "own.py"]))
    assert printed[0] == printed[1] != printed[2]


def test_a_run_that_had_callbacks_needs_them_again(twinrl, capsys):
    def curriculum(event):
        event.set_env(force_mag=5.0)
        if event.step == 10:
            event.stop()

    quick("dqn", "CartPole-v1", log_interval=10).train(30, logdir="run", callbacks=[curriculum])
    assert "go on with: twinrl.resume('run', callbacks=[...])" in capsys.readouterr().out
    before = contents("run")
    status, _, err = twinrl("resume run")
    assert (status, "lacks: curriculum" in err, "--without-callbacks" in err) == (2, True, True)
    assert contents("run") == before
    assert twinrl("resume run --without-callbacks").status == 0
    earlier = json.loads(Path("run/config.json").read_text())["earlier"]
    assert earlier == [{"until_step": 10, "callbacks": ["curriculum"]}]


class Rich(Paying):
    pay_scale = 21.0


gym.register("Rich-v0", Rich)
gym.register("Poor-v0", Paying)


@pytest.mark.parametrize("setting", ["eval_env", "env"])
def test_in_another_environment_the_best_weights_are_judged_afresh(setting, caplog):
    settings = {"env": "Poor-v0", setting: "Rich-v0", "evaluate_interval": 10, "patience": 3}
    trained("dqn", steps=20, logdir="run", **settings)
    package.resume("run", quiet=True, final_step=40, **{setting: "Poor-v0"})
    with safe_open("run/best.safetensors", "numpy") as best:
        assert (best.metadata()["step"], best.metadata()["eval_return"]) == ("40", "5.0")
    config = json.loads(Path("run/config.json").read_text())
    ((earlier,), now) = config["earlier"], config["settings"]
    assert (earlier["until_step"], earlier[setting], now[setting]) == (20, "Rich-v0", "Poor-v0")
    assert ("judged afresh" in caplog.text, Path("run/model_20.safetensors").exists()) == (
        True,
        True,
    )


@pytest.mark.parametrize(("wrapper", "is_afresh"), [("ClipReward", True), ("TimeLimit", False)])
def test_an_older_runs_scores_from_above_a_reward_wrapper_are_not_compared(wrapper, is_afresh):
    limits = {"max_reward": 1} if wrapper == "ClipReward" else {"max_episode_steps": 9}
    wrappers = [partial(getattr(gym.wrappers, wrapper), **limits)]
    trained("dqn", "Rich-v0", 20, "run", evaluate_interval=10, wrapper=wrappers)
    config = json.loads(Path("run/config.json").read_text())
    del config["contents"]
    Path("run/config.json").write_text(json.dumps(config))
    for final_step in (30, 40):
        package.resume("run", quiet=True, final_step=final_step, wrapper=wrappers)
    assert len(json.loads(Path("run/config.json").read_text()).get("earlier", [])) == is_afresh


def test_an_environment_that_is_only_given_again_changes_nothing():
    trained("dqn", Market([2]), 20, "run", evaluate_interval=10)
    package.resume("run", quiet=True, final_step=30, env=Market([2]))
    assert "earlier" not in Path("run/config.json").read_text()


def test_a_sweep_does_not_take_other_codes_runs_for_its_own(twinrl, monkeypatch):
    Path("sweep.toml").write_text('algorithms = ["dqn"]\nenvs = ["Rich-v0"]\n')
    run = Path("logs/sweep", twinrl("sweep sweep.toml --dry-run").out.split()[0])
    trained("dqn", "Rich-v0", 5, run)
    assert "0 of 1 trials to run" in twinrl("sweep sweep.toml").out
    monkeypatch.setattr(Rich, "pay_scale", 1.0)
    status, _, err = twinrl("sweep sweep.toml")
    assert (status, "has changed since some of its runs finished" in err) == (2, True)


def test_a_report_touches_no_file_of_the_users(twinrl):
    trained("dqn", Coin, 10, "runs/a")
    Path("out").mkdir()
    Path("out/aggregate.csv").write_text("mine")
    assert [twinrl("report runs --output out").status for _ in range(2)] == [0, 0]
    assert Path("out/aggregate.csv").read_text() == "mine"
    Path("out/scores.csv").write_text("mine too")
    before = contents("out")
    status, _, err = twinrl("report runs --output out")
    assert (status, "scores.csv is not from" in err, contents("out")) == (2, True, before)


def test_a_run_does_not_delete_an_error_file_of_the_users():
    Path("error.txt").write_text("mine")
    with pytest.raises(UsageError, match=r"error\.txt"):
        trained("dqn", Coin, 5, ".")
    assert Path("error.txt").read_text() == "mine"


def test_an_object_whose_class_has_no_module_is_digested():
    """Such are the pointers inside Box2D's objects, from Python 3.12 on."""
    pointer = eval("type('Pointer', (), {})", {})
    assert not hasattr(pointer, "__module__")
    assert digest([pointer(), 1]) == digest([pointer(), 1]) != digest([pointer(), 2])
