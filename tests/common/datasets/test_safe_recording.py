"""A recording is as safe as a run folder."""

import subprocess
import sys
from pathlib import Path

import minari
import pytest

from twinrl.common.datasets.finding import find_dataset

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it needs SIGKILL and rlimits")

RECORD = "record --env CartPole-v1 --dataset ./data-v0 --append --episodes"
PROGRAM = """
import os, resource, signal, sys
from twinrl.cli.main import main
from twinrl.common.commands import recording
from twinrl.common.datasets import minari_store, minari_writing
recording.SECONDS_BETWEEN_SAVES = 0.01
{}
main(sys.argv[1:])
"""


def start(lines, episodes):
    command = [sys.executable, "-c", PROGRAM.format(lines), *f"{RECORD} {episodes}".split()]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True)


def episodes():
    """Minari reads them all."""
    return len([x.rewards for x in minari.MinariDataset("data-v0/data")])


def files():
    return sorted(path.name for path in Path().rglob("*") if path.is_file())


def test_a_write_that_fails_loses_nothing(twinrl):
    twinrl(f"{RECORD} 50")
    process = start("resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))", 5000)
    err = process.communicate()[1]
    assert (process.returncode, "File too large" in err, "Traceback" in err) == (1, True, False)
    assert episodes() >= 50
    added = int(err.partition("after adding ")[2].split()[0])
    assert twinrl(f"{RECORD} 1").status == 0
    assert (episodes(), files()) == (51 + added, ["main_data.hdf5", "metadata.json"])


KILL = """
minari_store._SMALL, calls, real = 0, [], {0}
def dying(*arguments):
    real(*arguments)
    calls.append(1)
    if len(calls) == 4:
        os.kill(os.getpid(), signal.SIGKILL)
{0} = dying
"""


@pytest.mark.parametrize("after", ["minari_store.Store.save", "minari_store._add_episodes"])
def test_a_kill_loses_only_what_was_not_saved(twinrl, after):
    assert start(KILL.format(after), 10**6).communicate()
    published, (newest, *_) = episodes(), sorted(Path().glob("*/recording/until*"), reverse=True)
    saved = int(newest.stem.removeprefix("until-"))
    assert 0 < published < saved
    assert twinrl(f"{RECORD} 2").status == 0
    assert (episodes(), files()) == (saved + 2, ["main_data.hdf5", "metadata.json"])
    assert find_dataset("./data-v0").size == sum(map(len, minari.MinariDataset("data-v0/data")))


def test_a_second_recorder_is_refused_as_it_starts(twinrl):
    waiting = "real = recording.Recording._evaluator\n"
    waiting += "recording.Recording._evaluator = lambda x: (print(flush=True), input(), real(x))[2]"
    process = start(waiting, 3)
    process.stdout.readline()
    status, _, err = twinrl(f"{RECORD} 5")
    process.communicate("\n")
    assert (status, "another process is recording" in err, episodes()) == (2, True, 3)
