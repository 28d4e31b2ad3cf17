"""Reads the manual's pages, and follows one as a reader would."""

import os
import re
import runpy
import shlex
import sys
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from markdown_it import MarkdownIt

from twinrl.algorithms import ALGORITHMS
from twinrl.cli.main import main

ROOT = Path(__file__).parents[1]
#: These set a machine up. `make check-install` covers installing, and CI the other targets.
NOT_RUN = ("make ", "pip install ", "python3 -m venv ", "source ")
_COUNT = re.compile(r"(--final-step |final_step ?= ?|evaluate_interval = |\.train\()([\d_]+)")


class Block(NamedTuple):
    language: str
    text: str


def blocks_of(page):
    tokens = MarkdownIt().parse((ROOT / page).read_text(encoding="utf-8"))
    return [Block(token.info, token.content) for token in tokens if token.type == "fence"]


def shortened(text):
    """With a tenth of the steps, up to 6,000, and with fewer trials."""
    text = _COUNT.sub(lambda match: f"{match[1]}{min(int(match[2]) // 10, 6_000)}", text)
    text = re.sub(r"^trials = \d+", "trials = 2\nfinal_seeds = 2", text, flags=re.MULTILINE)
    text = re.sub(r"^seeds = \d+", "seeds = 1", text, flags=re.MULTILINE)
    return "".join(map(_with_a_short_run, text.splitlines(keepends=True)))


def _with_a_short_run(line):
    words = line.split()
    if len(words) < 2 or words[0] != "twinrl" or words[1] not in ALGORITHMS:
        return line
    length = "" if "--final-step" in words else " --final-step 256"
    return f"{line.rstrip()}{length} --evaluate-episodes 1 --evaluate-max-steps 50\n"


class Reader:
    """Follows a page's blocks in the working folder. Its Python blocks share their names."""

    def __init__(self):
        self._names = {"__name__": "manual"}

    def follow(self, block):
        if file := re.match(r"# (\w+\.(py|toml))\n", block.text):
            Path(file[1]).write_text(block.text, encoding="utf-8")
        elif block.language == "python":
            exec(compile(block.text, "<manual>", "exec"), self._names)
        else:
            assert block.language == "sh", block
            for line in block.text.splitlines():
                if not line.startswith(NOT_RUN):
                    _run(line.replace("HOST:PORT", "local"))


def _run(line):
    program, *arguments = shlex.split(line, comments=True)
    try:
        if program == "twinrl":
            main(arguments)
        else:
            assert program == "python", line
            with mock.patch.object(sys, "argv", arguments):
                runpy.run_path(os.path.abspath(arguments[0]), run_name="__main__")
    except SystemExit as stop:
        assert not stop.code, line  # noqa: PT017
