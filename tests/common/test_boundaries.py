"""What the import contracts cannot see."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def files_that_say(pattern, *folders):
    files = [path for folder in folders for path in (ROOT / folder).rglob("*.py")]
    assert files
    return {path.stem for path in files if re.search(pattern, path.read_text(), re.IGNORECASE)}


def test_nothing_below_agents_mentions_one():
    below = [f"common/{name}" for name in ("core", "envs", "memory", "nets", "training", "runs")]
    assert not files_that_say("agent", "backends", *below)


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
    own.add("offline_presets")
    own |= {"game2048_vector", "afterstates", "n_tuples"}
    own.add("bodies")  # It lists the named networks.
    own.add("experiments")  # It lists the settings that older runs lack.
    parts = [
        f"common/{x}" for x in ("core", "envs", "memory", "nets", "training", "runs", "agents")
    ]
    assert files_that_say(r"atari|2048-|game2048|life_lost|\bboard|_tile", "cli", *parts) == own
