"""A search's logic on real Optuna. The test stands in for the workers, by writing run folders."""

import csv
import json
import math
import shlex
import statistics
import sys
from pathlib import Path

import pytest

from twinrl import algorithms
from twinrl.common.commands.flags import settings_parser
from twinrl.common.runs.search_record import Candidate
from twinrl.common.sweeps.file import read_sweep
from twinrl.common.sweeps.outcomes import TrialFailure, outcome
from twinrl.common.sweeps.plan import Planner
from twinrl.common.sweeps.search import Search
from twinrl.common.sweeps.search_plan import plan_searches
from twinrl.common.sweeps.search_sampler import propose
from twinrl.common.sweeps.search_space import Range

BASE = """algorithms = ["dqn"]
envs = ["CartPole-v1"]
flags = { final_step = 600, evaluate_interval = 100 }
"""
LR = "lr = { low = 1e-5, high = 1e-1, log = true }"
STORAGE = Path("out")


def text(trials=8, space=LR, top="", keys="final_seeds = 3"):
    return f"{BASE}{top}\n[search]\ntrials = {trials}\n{keys}\n[search.space]\n{space}\n"


def open_search(content):
    Path("s.toml").write_text(content)
    blocks, _, table = read_sweep(Path("s.toml"))
    (plan,) = plan_searches(Planner(algorithms.find, Path()), blocks[0], table)
    STORAGE.mkdir(exist_ok=True)
    return Search(plan, STORAGE)


def quality(run):
    """Best at a rate of 1e-3. The seed adds a little, so that its scores can be told apart."""
    return 100 - 20 * abs(math.log10(run.settings.get("lr", 1e-3)) + 3) + run.settings["seed"] % 7


def write(run, scores, finished):
    path = STORAGE / run.name
    path.mkdir(exist_ok=True)
    settings = run.settings | {"env_kwargs": None}
    config = {"format_version": 1, "algorithm": "dqn", "settings": settings, "environment": {}}
    (path / "config.json").write_text(json.dumps(config | {"finished": finished}))
    records = [{"step": 100 * n, "time": n, "eval_return": x} for n, x in enumerate(scores, 1)]
    records.append({"step": 100 * len(scores), "time": 9, "loss": 1})
    (path / "metrics.jsonl").write_text("".join(json.dumps(x) + "\n" for x in records))


def train(search, run):
    """Until the end, or until the search wants it stopped."""
    for count in range(1, 7):
        write(run, [quality(run)] * count, finished=count == 6)
        if run in search.review():
            break
    search.end(run, None)


def train_unwatched(search, run):
    write(run, [quality(run)] * 6, finished=True)
    search.end(run, None)


def complete(search, worker=train):
    taken = []
    while search.next_run():
        taken.append(search.take())
        worker(search, taken[-1])
    return taken


def stored(name="search.json"):
    (path,) = STORAGE.glob(f"*/{name}")
    return json.loads(path.read_text())


def states(search):
    return [candidate.state for candidate in search.record.candidates]


def table(name):
    with open(STORAGE / f"report/{name}.csv", newline="") as file:
        return list(csv.DictReader(file))


def test_a_search_prunes_and_reports_only_its_last_fresh_seeds(twinrl):
    first, *earlier_finals = complete(open_search(text(trials=1)))
    runs = complete(search := open_search(text(trials=12)))
    trials, finals = [first, *runs[:11]], runs[11:]
    assert states(search)[:5] == ["finished"] * 5
    pruned = [x for x in stored()["trials"] if x["state"] == "pruned"]
    assert {x["curve"][-1][0] for x in pruned} == {200}
    best = max(trials, key=quality)
    assert [run.settings for run in finals] == [
        best.settings | {"seed": seed} for seed in (1000, 1001, 1002)
    ]
    result, scores = stored("best.json"), list(map(quality, finals))
    assert (result["format_version"], result["scores"]) == (1, scores)
    assert result["mean"] == pytest.approx(statistics.mean(scores))
    assert f"standard deviation {statistics.stdev(scores):.1f}" in search.summary()[1]
    assert not search.went_wrong

    assert twinrl("report out").status == 0
    (row,) = table("scores")
    assert (row["Finished"], float(row["Median"])) == ("3 of 3", statistics.median(scores))
    (row,) = table("searches")
    assert f"{len(pruned)} pruned" in row["Trials"]
    assert row["Chosen settings"] == f"lr={best.settings['lr']}"
    tuning = {x["Run"]: x["Score"] for x in table("runs") if x["State"] == "tuning"}
    assert tuning == {run.name: "" for run in (*trials, *earlier_finals)}
    assert "Final scores" not in twinrl(f"report out/{best.name}").out


def test_one_at_a_time_it_is_the_same_search_however_it_is_watched_killed_or_extended():
    complete(open_search(text(trials=13)), train_unwatched)
    unbroken = stored(), stored("best.json")
    assert "pruned" in {trial["state"] for trial in unbroken[0]["trials"]}
    STORAGE.rename("unbroken")
    complete(open_search(text(trials=11)))
    while (killed := open_search(text(trials=13))).next_run():
        run = killed.take()
        write(run, [quality(run)], finished=False)
        assert not list(STORAGE.glob("*/best.json"))
        search = open_search(text(trials=13))
        assert search.next_run() == run
        train(search, search.take())
    assert (stored(), stored("best.json")) == unbroken
    STORAGE.rename("broken")
    other = open_search(text(keys="sampler_seed = 1")).next_run()
    assert other.settings["lr"] != unbroken[0]["trials"][0]["settings"]["lr"]


def test_a_small_space_is_sampled_once_each_and_ties_go_to_the_quickest():
    search = open_search(text(99, "hidden = [[8], [8, 8]]\nn_step = { low = 1, high = 6 }"))

    def reach_the_ceiling(search, run):
        head_start = run.settings["n_step"] * len(run.settings["hidden"])
        # The quickest ends as soon as it is there, which must not count against it.
        write(run, [head_start] + [500] * (1 if head_start == 12 else 5), finished=True)
        search.end(run, None)

    complete(search, reach_the_ceiling)
    assert len({str(x["settings"]) for x in stored()["trials"]}) == len(stored()["trials"]) == 12
    assert "the space has no other combination" in search.summary()
    assert search.result["settings"].items() >= {"hidden": [8, 8], "n_step": 6}.items()


def test_a_trial_is_the_mean_of_its_seeds_and_one_that_ends_early_keeps_its_score():
    search = open_search(text(trials=1, top="seeds = [3, 1000]"))
    search.next_run()
    first, second = search.take(), search.take()
    write(first, [10, 20], finished=True)
    search.end(first, None)
    write(second, [0, 0, 0, 0, 0, 40], finished=True)
    search.end(second, None)
    assert [score for _, score in stored()["trials"][0]["curve"]] == [5, 10, 10, 10, 10, 30]
    assert [run.settings["seed"] for run in complete(search)] == [1001, 1002, 1003]


def test_without_pruning_every_trial_runs_to_its_end():
    search = open_search(text(trials=10, keys="prune = false"))
    complete(search)
    assert states(search) == ["finished"] * 10


def test_refusals_and_divergence_are_results_but_a_failure_is_tried_again():
    content = text(9, "batch_size = [8, 64, 512]\nbuffer_size = [100, 200, 1000]", "seeds = 2")
    troubles = {
        (8, 100): TrialFailure("NonFiniteError: loss", True),
        (64, 200): TrialFailure("disk full"),
    }

    def troubled(search, run):
        if failure := troubles.get((run.settings["batch_size"], run.settings["buffer_size"])):
            assert run.settings["seed"] == 0, "its other seeds are not to run"
            search.end(run, failure)
        else:
            train(search, run)

    complete(search := open_search(content), troubled)
    assert sorted(states(search)) == ["diverged", "failed", *["finished"] * 5, *["refused"] * 2]
    assert search.result
    assert search.went_wrong
    again = complete(search := open_search(content))
    assert {(x.settings["batch_size"], x.settings["buffer_size"]) for x in again} == {(64, 200)}
    assert not search.went_wrong


@pytest.mark.parametrize("state", ["finished", "pruned", "diverged", "refused"])
def test_the_sampler_leaves_the_values_that_did_badly(state):
    earlier = [
        Candidate(n, {"x": n / 40}, "finished", curve={1: 100.0})
        if n < 10
        else Candidate(n, {"x": n / 40}, state, curve={1: 0.0})
        for n in range(40)
    ]
    drawn = [propose({"x": Range(0.0, 1.0, False)}, earlier, seed)["x"] for seed in range(10)]
    assert max(drawn) < 0.3


def test_a_run_that_returns_before_its_end_is_not_scored():
    def out_of_time(search, run):
        write(run, [999], finished=False)
        search.end(run, None)

    for _ in ("a trial", "the final runs"):
        stopped = complete(search := open_search(text(trials=1)), out_of_time)
        assert outcome(STORAGE / stopped[0].name, None) == "unfinished at step 100"
        assert "no score yet" in search.summary()[-1]
        assert not search.went_wrong
        assert not list(STORAGE.glob("*/best.json"))
        search = open_search(text(trials=1))
        assert search.next_run() == stopped[0]
        train(search, search.take())
    assert len(complete(search)) == 2


def test_a_final_run_that_fails_is_not_passed_over():
    def unlucky(search, run):
        if run.settings["seed"] == 1001:
            search.end(run, TrialFailure("NonFiniteError: loss", True))
        else:
            train(search, run)

    complete(search := open_search(text(trials=1)), unlucky)
    assert stored("best.json")["scores"][1] is None
    assert "WITHOUT THE 1 THAT FAILED" in search.summary()[1]
    assert search.went_wrong


def test_the_command_gives_the_settings_of_a_final_run():
    space = f"""{LR}
        hidden = [[8, 4], [4, 8]]
        double = [true, false]
        env_kwargs = [{{ sutton_barto_reward = true }}, {{ sutton_barto_reward = false }}]"""
    runs = complete(search := open_search(text(1, space)))
    program, algorithm, *flags = shlex.split(search.result["command"])
    parsed = settings_parser(algorithms.find(algorithm), program, None).parse_args(flags)
    assert vars(parsed) == runs[1].settings | {"threads": 1}


@pytest.mark.parametrize(
    ("edited", "message"),
    [
        (text(trials=2), "search.trials: dqn_"),
        (text(top="seeds = 2"), "seeds: the trials of dqn_"),
        (text(space=LR + "\nn_step = [1, 2]"), "search.space.n_step: dqn_"),
        (text(space="n_step = [1, 2]"), "search.space.lr: dqn_"),
        (text(space="lr = { low = 0.5, high = 1 }"), "search.space.lr: it may grow"),
    ],
)
def test_an_edit_that_would_spoil_the_trials_is_refused(twinrl, edited, message):
    complete(open_search(text(trials=3)), train_unwatched)
    before = stored()
    Path("s.toml").write_text(edited)
    result = twinrl("sweep s.toml --storage out")
    assert result.status == 2
    assert f"s.toml: {message}" in result.err
    assert stored() == before


def test_other_edits_go_on_or_start_another_search(twinrl):
    complete(open_search(text(trials=3)))
    assert "fresh seeds: mean" in twinrl("sweep s.toml --storage out").out
    wider = text(4, "lr = { low = 1e-6, high = 1 }", keys="final_seeds = 4")
    complete(open_search(wider))
    assert (len(stored()["trials"]), len(stored("best.json")["scores"])) == (4, 4)
    Path("s.toml").write_text(wider.replace("600", "700"))
    out = twinrl("sweep s.toml --storage out --dry-run").out
    assert "4 of 4 trials to run" in out
    assert "has other fixed settings, and is left as it is" in out


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format_version": 99}, "Upgrade twinrl"), ({"trials": [{}]}, "search.json is damaged")],
)
def test_a_record_that_cannot_be_read_is_refused(twinrl, change, message):
    complete(open_search(text(trials=1)))
    next(STORAGE.glob("*/search.json")).write_text(json.dumps(stored() | change))
    assert message in twinrl("sweep s.toml --storage out").err
    assert message in twinrl("report out").err


def test_a_dry_run_shows_a_search_for_each_combination_and_needs_no_optuna(twinrl, monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    content = text(top="grid.gamma = [0.9, 0.99]").replace('"dqn"', '"dqn", "ppo"')
    Path("s.toml").write_text(content)
    out = twinrl("sweep s.toml --storage out --dry-run").out
    assert out.count("lr: numbers from 1e-05 to 0.1, on a log scale\n  8 of 8 trials") == 4
    assert '"twinrl[search]"' in twinrl("sweep s.toml --storage out").err
    assert not STORAGE.exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (BASE + "search = 3", "search: must be a table"),
        (BASE + "[search]", "search.trials is missing"),
        (BASE + "search.trials = 3", "search.space: must be a table"),
        (text(trials=0), "search.trials: must be a whole number from 1"),
        (text(keys="final_seeds = 1"), "search.final_seeds: must be a whole number from 2"),
        (text(keys="final_seed = 3"), "search.final_seed: unknown key; did you mean final_seeds?"),
        (text(keys='prune = "no"'), "search.prune: must be true or false"),
        (text(keys=LR), "search.lr: unknown key; the flags to search go under [search.space]"),
        (text(space="prune = false"), "search.space.prune: put it under [search]"),
        (text(space="gama = [0, 1]"), "search.space.gama: dqn has no setting 'gama'; did you"),
        (text(space="lr = 0.1"), "search.space.lr: must be a range"),
        (text(space="lr = [1, 1.0]"), "search.space.lr: lists a value twice"),
        (text(space="lr = { low = 0, high = 1 }"), "search.space.lr: --lr must be above 0"),
        (text(space="lr = { low = 2, high = 1 }"), "low must be below high"),
        (text(space="lr = { low = 2 }"), "needs both low and high"),
        (text(space="lr = { min = 1, max = 2 }"), "unknown key 'min'"),
        (text(space="gamma = { low = 0, high = 1, log = true }"), "low must be above 0"),
        (text(space="n_step = { low = 1, high = 2.5 }"), "--n-step must be a whole number"),
        (text(space="hidden = { low = 1, high = 2 }"), "--hidden has no range"),
        (text(space="hidden = [8, 8]"), "search.space.hidden: --hidden must be a list"),
        (text(space="batch_size = [8, 1e9]"), "search.space.batch_size = 1000000000: --buffer"),
        (text(space='network = ["absent:f", "absent:g"]'), "cannot import the network"),
        (text(space="seed = [1, 2]"), "search.space.seed: set seeds"),
        (text(space="evaluate_episodes = [1, 2]"), "trials are compared by it"),
        (text(top="grid.lr = [1, 2]"), "search.space.lr: is also given as grid.lr"),
        (text(10_000, top="seeds = 10"), "100,003 runs, and the limit is 100,000"),
        (text().replace("= 100 ", "= 0 "), "evaluate_interval must not be 0"),
        (text() + "[[runs]]", "search: cannot be combined with [[runs]]"),
        (BASE + "[[runs]]\nsearch.trials = 3", "search: cannot be combined with [[runs]]"),
    ],
)
def test_a_mistake_is_named_with_its_place(twinrl, content, message):
    Path("s.toml").write_text(content)
    result = twinrl("sweep s.toml --dry-run")
    assert result.status == 2
    assert result.err.startswith("twinrl sweep: error: s.toml: ")
    assert message in result.err


def test_an_algorithm_of_your_own_may_refuse_with_any_error():
    Path("picky.py").write_text(
        "from twinrl.algorithms.dqn import DQN\n"
        "class Picky(DQN):\n"
        "    def plan(self):\n"
        "        assert self.config.n_step < 3, 'too far'\n"
        "        return super().plan()\n"
    )
    search = open_search(text(space="n_step = { low = 1, high = 4 }").replace("dqn", "picky.py"))
    complete(search, train_unwatched)
    refused = [x for x in stored()["trials"] if x["state"] == "refused"]
    assert sorted((x["settings"]["n_step"], x["note"]) for x in refused) == [
        (3, "too far"),
        (4, "too far"),
    ]


def test_what_would_waste_trials_is_warned_of(twinrl, caplog):
    content = text(space="batch_size = { low = 8, high = 1e9, log = true }")
    Path("s.toml").write_text(content.replace("= 100 ", "= 600 "))
    assert twinrl("sweep s.toml --dry-run").status == 0
    assert "no trial can be pruned" in caplog.text
    assert "search.space.batch_size = 1000000000: --buffer-size" in caplog.text
