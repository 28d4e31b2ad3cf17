"""The reference is whole and true. `make docs` checks that the pages hold its latest text."""

import contextlib
import inspect
import re

import jedi
import pytest
from manual import ROOT, blocks_of
from recorded import random_play, with_its_needs

from generate import api, tables
from twinrl.algorithms import ALGORITHMS, find
from twinrl.algorithms.ppo import PPO
from twinrl.common.agents.applicability import listed_settings
from twinrl.common.commands.flag_groups import COMMON, GROUPS, OWN, grouped
from twinrl.common.commands.flags import RUN_FLAGS
from twinrl.errors import UsageError

ENTRIES = [x for paths in api.SECTIONS.values() for path in paths for x in api.entries(path)]
HEADINGS = ["The loss", "Departures from the paper", "Scores", "Flags and presets"]


def test_everything_public_has_a_docstring_that_names_its_arguments():
    lacking = [entry.name for entry in ENTRIES if not entry.docstring]
    for entry in ENTRIES:
        for name in entry.signature.parameters if entry.signature else ():
            if not re.search(rf"`{name}`|^    {name}: ", entry.docstring, re.MULTILINE):
                lacking.append(f"{entry.name}({name})")
    assert not lacking


@pytest.mark.parametrize("name", ALGORITHMS)
def test_an_algorithm_has_a_page_of_the_usual_form(name):
    page = f"docs/algorithms/{name}.md"
    text = (ROOT / page).read_text(encoding="utf-8")
    assert re.findall(r"^## (.+)", text, re.MULTILINE) == HEADINGS
    assert f"twinrl {name}" in blocks_of(page)[0].text
    assert "https://" in text or "no paper" in text


@pytest.mark.parametrize(
    ("name", "page"),
    [("mellowmax.py", "your-own-algorithm"), ("rnd.py", "your-own-algorithm"), ("nim.py", "games")],
)
def test_an_example_is_shown_as_it_is(name, page):
    shown = [block.text for block in blocks_of(f"docs/{page}.md")]
    assert (ROOT / "examples" / name).read_text(encoding="utf-8") in shown


def test_each_group_of_flags_names_real_settings_once():
    settings = {x for name in ALGORITHMS for x in listed_settings(find(name))} | RUN_FLAGS.keys()
    named = " ".join(GROUPS.values()).split()
    assert len(named) == len(set(named))
    assert set(named) <= settings


def test_help_begins_with_the_dozen_flags_that_most_people_need(twinrl):
    text = twinrl("ppo --help").out
    first, own = text.split(f"{COMMON}:")[1].split(f"{OWN}:")
    flags = re.findall(r"^  (--[\w-]+)", first, re.MULTILINE)
    assert len(flags) == 12
    assert flags[:5] == ["--env", "--backend", "--seed", "--final-step", "--logdir"]
    assert "--clip-ratio" in own.split("environment:")[0]


def test_a_setting_of_a_users_algorithm_comes_right_after_those():
    assert list(grouped(["buffer_size", "omega", "lr"]).values()) == [
        ["lr"],
        ["omega"],
        ["buffer_size"],
    ]


def test_an_editor_completes_and_explains_the_settings(tmp_path):
    package = tmp_path / "twinrl"
    package.mkdir()
    for part in ("algorithms", "backends", "common", "api/__init__.py", "api/kit.py"):
        (package / part.rpartition("/")[2]).symlink_to(ROOT / part)
    script = jedi.Script(
        "from twinrl.algorithms.ppo import PPO\nPPO('CartPole-v1', clip_ra",
        project=jedi.Project(tmp_path, sys_path=[str(tmp_path)]),
    )
    assert [completion.name for completion in script.complete()] == ["clip_ratio="]
    (signature,) = script.get_signatures()
    assert "lr: float" in signature.to_string()


def test_help_in_python_shows_just_the_algorithms_own_settings():
    names = inspect.signature(PPO).parameters
    assert "clip_ratio" in names
    assert not {"buffer_size", "dataset"} & names.keys()
    assert "dataset" in inspect.signature(find("dqn")).parameters

    class WithItsOwn(PPO):
        def __init__(self, size):
            super().__init__("CartPole-v1", hidden=[size])

    assert list(inspect.signature(WithItsOwn).parameters) == ["size"]


@pytest.mark.docs
@pytest.mark.parametrize("name", ALGORITHMS)
def test_the_table_lists_just_the_options_that_an_algorithm_accepts(name):
    algorithm = find(name)
    continuous = "discrete" not in algorithm.action_kinds
    env = "Pendulum-v1" if continuous else "CartPole-v1"
    options = {
        "recurrent": {"recurrent": "gru"},
        "prioritized": {"prioritized": True},
        "hindsight": {"hindsight": True},
        "dataset": {"dataset": random_play(env)},
        "collectors": {"collectors": 1},
        "critic_only": {"critic_only": ["place"]},
    }
    accepted = set()
    for option in tables.OPTIONS:
        problem = {"env": env}
        if option == "hindsight":
            problem = {"env": "goal_envs:Line", "env_kwargs": {"continuous": continuous}}
        if option == "critic_only":
            kwargs = {"camera": True, "actions": "continuous" if continuous else "discrete"}
            problem = {"env": "memory_envs:Errand", "env_kwargs": kwargs}
        with contextlib.suppress(UsageError):
            algorithm(**with_its_needs(name, problem) | options[option]).close()
            accepted.add(option)
    assert accepted == {x for x in tables.OPTIONS if x in listed_settings(algorithm)}
