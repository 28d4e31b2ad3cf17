import shlex
from typing import NamedTuple

import pytest

from twinrl.cli.main import main


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def twinrl(capsys):
    """Runs a `twinrl` command line."""

    def run(line):
        status = 0
        try:
            main(shlex.split(line))
        except SystemExit as stop:
            status = stop.code
        return Result(status, *capsys.readouterr())

    return run
