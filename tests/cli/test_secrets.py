"""A secret among the environment's keywords is written nowhere, and is asked for again."""

import json
from pathlib import Path

import gymnasium as gym
from numpy.testing import assert_equal
from user_envs import Coin
from watching import contents, outcome

from twinrl.common.core.secrets import hidden

KEY = "sk-4f9a77e1"
KWARGS = f"--env-kwargs '{json.dumps({'api_key': KEY, 'length': 4})}'"
AGAIN = f"--env-kwargs '{json.dumps({'api_key': KEY})}'"
TRAIN = "dqn --env Remote-v0 --hidden 8 --batch-size 8 --update-start 8 --evaluate-interval 20"


class Remote(Coin):
    def __init__(self, api_key, length, fails=False, token=None):
        assert api_key == KEY
        self.api_key, self.length, self.fails = api_key, length, fails

    def pay(self, action):
        if self.fails:
            raise ConnectionError(f"401 for key={self.api_key}")
        return super().pay(action)


gym.register("Remote-v0", Remote)


def files_with_the_key():
    return [path for path, data in contents(".").items() if KEY.encode() in data]


def test_which_keywords_are_secrets():
    names = ["api_key", "X-Api-Key", "apiKey", "HF_TOKEN", "password", "clientSecret", "tokens"]
    assert set(hidden(dict.fromkeys(names, "text")).values()) == {"<secret>"}
    plain = {"obs_key": "a", "tokenizer": "b", "max_tokens": 5, "url": "http://host:80/a@b"}
    assert hidden(plain) == plain
    nested = {"servers": [{"credentials": {"user": "a"}}], "db": "postgres://me:pw@host/x"}
    assert hidden(nested) == {
        "servers": [{"credentials": {"user": "<secret>"}}],
        "db": "postgres://me:<secret>@host/x",
    }
    assert hidden("https://host/a?day=1&apikey=k#b") == "https://host/a?day=1&apikey=<secret>#b"


def test_it_is_in_no_file_and_every_command_takes_it_again(twinrl):
    twinrl(f"{TRAIN} {KWARGS} --final-step 40 --logdir runs/whole")
    twinrl(f"{TRAIN} {KWARGS} --final-step 20 --logdir runs/run")
    for line in (
        "eval runs/run",
        "record runs/run --episodes 2 --dataset ./data-v0",
        "resume runs/run --final-step 40",
    ):
        status, _, err = twinrl(line)
        assert (status, """--env-kwargs '{"api_key": "..."}'""" in err) == (2, True)
        assert twinrl(f"{line} {AGAIN}").status == 0
    assert_equal(outcome("runs/run")[0], outcome("runs/whole")[0])
    for line in (
        "export runs/run --format onnx --output policy.onnx",
        "report runs",
        "plot runs/run runs/whole --output plot.svg",
        "bc --dataset ./data-v0 --batch-size 4 --final-step 2",
    ):
        assert twinrl(line).status == 0
    assert not files_with_the_key()
    status, _, err = twinrl("""resume runs/run --env-kwargs '{"length": 9}'""")
    assert (status, "cannot change --env-kwargs" in err) == (2, True)


def test_an_error_does_not_repeat_it(twinrl):
    twinrl(f'{TRAIN} {KWARGS[:-2]}, "fails": true}}\' --logdir run')
    assert ("key=<secret>" in Path("run/error.txt").read_text(), files_with_the_key()) == (True, [])
    status, _, err = twinrl(f'{TRAIN} {KWARGS[:-2]}, "unknown": 1}}\'')
    assert (status, "unknown" in err, KEY in err) == (2, True, False)


def test_that_of_an_older_run_stays_out_of_legends_and_tables(twinrl):
    for name, length in (("a", "4"), ("b", "5")):
        twinrl(f"{TRAIN} {KWARGS.replace(': 4', ': ' + length)} --final-step 20 --logdir {name}")
        config = Path(name, "config.json")
        config.write_text(config.read_text().replace("<secret>", KEY))
    twinrl("report .")
    twinrl("plot a b --output plot.svg")
    assert "length" in Path("report/report.md").read_text()
    assert {path.name for path in files_with_the_key()} == {"config.json"}


def test_a_sweep_neither_shows_it_nor_merges_trials_by_it(twinrl):
    grid = 'algorithms = ["dqn"]\nenvs = ["Remote-v0"]\n[grid]\nenv_kwargs = [{}]'
    first = f'{{api_key = "{KEY}", length = 4}}'
    Path("sweep.toml").write_text(grid.format(first))
    status, out, _ = twinrl("sweep sweep.toml --dry-run")
    assert (status, "<secret>" in out, KEY in out) == (0, True, False)
    pair = [first.replace("}", f', token = "{x}"}}') for x in "ab"]
    Path("sweep.toml").write_text(grid.format(", ".join(pair)))
    assert "differ only in a secret" in twinrl("sweep sweep.toml --dry-run").err
