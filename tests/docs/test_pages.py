"""Every command and Python example of the manual runs: `make test-docs`."""

import re
import shutil
import sys

import pytest
from manual import ROOT, Block, Reader, blocks_of, shortened

from twinrl.algorithms.dqn import DQN

pytestmark = [pytest.mark.docs, pytest.mark.nnabla]

FILES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
#: The first is followed in full below, the second shows signatures, and the others take hours.
NOT_SHORTENED = ("tutorial.md", "api.md", "benchmarks.md", "scores.md")
PAGES = [str(file.relative_to(ROOT)) for file in FILES if file.name not in NOT_SHORTENED]


@pytest.fixture(autouse=True)
def readers_folder(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))
    monkeypatch.syspath_prepend(tmp_path)
    yield
    for name in list(sys.modules):
        if name.partition(".")[0] in ("examples", "thermostat", "corridor", "plant"):
            del sys.modules[name]


@pytest.mark.parametrize("page", [page for page in PAGES if blocks_of(page)])
def test_a_page_can_be_followed(page):
    if page == "docs/from-nnabla.md":
        DQN("BreakoutNoFrameskip-v4", buffer_size=100, preprocess="cropped").export("old.h5", "h5")
    reader = Reader()
    for block in blocks_of(page):
        if block.language != "text":
            reader.follow(Block(block.language, shortened(block.text)))


def without_numbers(line):
    return " ".join(re.sub(r"-?\d[\d,.]*(e-\d+)?", "N", line).split())


@pytest.mark.parametrize(("first", "second"), [("torch", "nnabla"), ("nnabla", "torch")])
def test_the_tutorial_prints_what_it_shows_and_its_agent_learns(capsys, first, second):
    reader, printed = Reader(), ""
    for language, text in blocks_of("docs/tutorial.md"):
        if language == "text":
            shown = text.replace("torch", first).splitlines()
            lines = [without_numbers(line) for line in printed.splitlines()]
            assert not [x for x in shown if x != "..." and without_numbers(x) not in lines]
            if "room:" in text or "actions:" in text:
                assert printed == text
            continue
        text = text.replace("twinrl ppo ", f"twinrl ppo --backend {first} ")
        text = text.replace("twinrl resume ", f"twinrl resume --backend {second} ")
        reader.follow(Block(language, text))
        printed = "".join(capsys.readouterr())
