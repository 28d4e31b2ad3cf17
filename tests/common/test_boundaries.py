"""What the import contracts cannot see."""

import itertools
import re
import sys
from collections import Counter
from pathlib import Path

import pytest

from twinrl.algorithms import ALGORITHMS, find

ROOT = Path(__file__).parents[2]


def files_that_say(pattern, *folders):
    files = [path for folder in folders for path in (ROOT / folder).rglob("*.py")]
    assert files
    return {path.stem for path in files if re.search(pattern, path.read_text(), re.IGNORECASE)}


def test_no_part_is_handed_the_agent():
    """An event carries it to users' callbacks, and a checkpoint has a key of that name.

    To PettingZoo, an agent is a player.
    """
    parts = [x.name for x in (ROOT / "common").iterdir() if x.name not in ("commands", "sweeps")]
    pattern = r"(?-i:\bagent(\.[a-z_]|: )|\(agent\b)"
    assert files_that_say(pattern, "backends", *(f"common/{x}" for x in parts)) == {
        "callbacks",
        "habits",
        "queries",
        "runner",
        *("apis", "game", "survey"),
    }


@pytest.mark.parametrize("name", ALGORITHMS)
def test_an_algorithm_has_at_most_four_of_our_classes_each_with_one_parent(name):
    ours = [x for x in find(name).__mro__ if x.__module__.startswith("twinrl.")]
    assert len(ours) <= 4
    assert all(x.__bases__ == (parent,) for x, parent in itertools.pairwise(ours))


def test_no_two_classes_have_one_name():
    folders = ("api", "algorithms", "backends", "cli", "common")
    text = "".join(path.read_text() for x in folders for path in (ROOT / x).rglob("*.py"))
    assert [x for x, n in Counter(re.findall(r"^class (\w+)", text, re.M)).items() if n > 1] == []


def test_steps_and_updates_of_dqn_run_through_at_most_twenty_files():
    agent = find("dqn")("CartPole-v1", update_start=0, evaluate_interval=0)
    agent.train(150, quiet=True)
    files, before = set(), (agent.update.count, agent.builder.clock.episodes)
    sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename))
    try:
        for _ in range(200):
            agent.trainer.advance(limit=1)
    finally:
        sys.setprofile(None)
    assert min(agent.update.count - before[0], agent.builder.clock.episodes - before[1]) > 0
    assert 10 < sum(Path(x).resolve().is_relative_to(ROOT / "common") for x in files) <= 20


def test_the_games_are_known_only_to_their_own_modules_and_to_presets():
    own = {
        "atari",
        "atari_factory",
        "atari_vector",
        "game2048",
        "board_lines",
        "catalog",
        "presets",
    }
    own |= {"game2048_vector", "afterstates", "n_tuples"}
    own.add("bodies")  # It lists the named networks.
    own.add("migrations")  # It lists the settings that older runs lack.
    own |= {"settings", "torsos"}  # They know the boards of any game.
    parts = [
        f"common/{x}"
        for x in (
            "core",
            "envs",
            "memory",
            "nets",
            "training",
            "runs",
            "agents",
            "policies",
            "learners",
            "distributed",
        )
    ]
    assert files_that_say(r"atari|2048-|game2048|life_lost|\bboard|_tile", "cli", *parts) == own
