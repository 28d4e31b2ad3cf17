"""Runs whose folder, environment or terminal lets them down."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from failing_env import FAULTS, Failing
from numpy.testing import assert_equal
from safetensors.numpy import load_file
from user_envs import Coin, quick, trained
from watching import contents, outcome

import twinrl as package
from twinrl.common.runs import files, folder, weights
from twinrl.common.runs.checkpoint import load_checkpoint
from twinrl.common.runs.weights import read_stamp
from twinrl.errors import NonFiniteError

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals and renames")


def saved_step(run="run"):
    return load_checkpoint(Path(run, "checkpoint"))["step"]


def at(step, action):
    def callback(event):
        if event.step == step:
            action(event)

    callback.every = 1
    return callback


@pytest.mark.parametrize("shared", ["model", "saved again", "best"])
def test_resume_leaves_weights_without_a_checkpoint_alone(twinrl, shared):
    trained("dqn", "CoinToss-v0", 40, "run", evaluate_interval=40)
    Path("shared").mkdir()
    shutil.copy("run/config.json", "shared")
    if shared == "saved again":
        package.load("run").save("shared/model.safetensors")
    else:
        shutil.copy(f"run/{shared}.safetensors", "shared")
    before = contents("shared")
    status, _, err = twinrl("resume shared")
    assert (status, "--load shared" in err) == (2, True)
    assert contents("shared").items() >= before.items()


def test_stale_weights_are_named_and_warned_of(twinrl, caplog):
    agent = quick("dqn", "CoinToss-v0", checkpoint_interval=30)
    kill = at(50, lambda event: shutil.copytree("run", "killed"))
    agent.train(60, logdir="run", quiet=True, callbacks=[kill])
    for line in ("eval killed", "export killed --format onnx --output policy.onnx"):
        caplog.clear()
        assert "using the weights of step 30" in twinrl(line).err
        assert "weights of step 30, but killed has logged up to step 50" in caplog.text
    caplog.clear()
    assert ("step 60" in twinrl("eval run").err, caplog.text) == (True, "")


def test_checkpoints_also_come_by_the_clock_and_change_nothing():
    seen = []
    agent = quick("ppo", Coin, num_envs=3, checkpoint_minutes=1e-9)
    agent.train(
        40, logdir="run", quiet=True, callbacks=[at(31, lambda _: seen.append(saved_step()))]
    )
    trained("ppo", Coin, 40, "plain", num_envs=3)
    assert (seen, quick("ppo", Coin).config.checkpoint_minutes) == ([30], 5)
    assert_equal(outcome("run"), outcome("plain"))


@pytest.mark.parametrize(
    ("how", "workers", "error", "said"),
    [
        ("raise", 0, ZeroDivisionError, "in pay"),
        ("exit", 0, RuntimeError, "called sys.exit(0)"),
        ("exit", 1, ChildProcessError, "has died"),
        ("die", 1, ChildProcessError, "has died"),
    ],
)
def test_a_failing_environment_leaves_its_last_whole_step(how, workers, error, said):
    trained("dqn", Failing, 60, "whole")
    Path("fault").write_text(how)
    with pytest.raises(error):
        trained("dqn", Failing, 60, "run", workers=workers)
    assert said in Path("run/error.txt").read_text()
    assert saved_step() == read_stamp(Path("run/model.safetensors")).step == 32
    package.resume("run", env=Failing, workers=0, quiet=True)
    assert_equal(outcome("run"), outcome("whole"))


def test_the_programs_own_signal_handler_can_still_exit(monkeypatch):
    monkeypatch.setitem(FAULTS, "signal", lambda: signal.raise_signal(signal.SIGTERM))
    Path("fault").write_text("signal")
    previous = signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
    try:
        with pytest.raises(SystemExit, match="7"):
            trained("dqn", Failing, 60)
    finally:
        signal.signal(signal.SIGTERM, previous)


def test_an_error_in_an_update_keeps_the_weights_and_an_exact_checkpoint(caplog):
    agent = quick("dqn", "CoinToss-v0", checkpoint_interval=30, update_interval=1)
    poison = at(
        44, lambda event: agent.target.load_state({k: x + 3e38 for k, x in agent.q.state().items()})
    )
    with pytest.raises(NonFiniteError):
        agent.train(60, logdir="run", quiet=True, callbacks=[poison])
    assert "saved the weights of step 45; the checkpoint is of step 30" in caplog.text
    newest = load_file("run/model.safetensors")
    package.resume("run", final_step=35, quiet=True, without_callbacks=True)
    assert_equal(load_file("run/model_45.safetensors"), newest)
    trained("dqn", "CoinToss-v0", 35, "whole", update_interval=1)
    assert_equal(outcome("run"), outcome("whole"))


HANGING = """
import sys
sys.path.append(sys.argv[2])
from failing_env import Failing
from user_envs import trained
from twinrl.common.training import signals
signals.SECONDS_TO_STOP = 0.5
trained("dqn", Failing, 60, "run", workers=int(sys.argv[1]))
"""


def start_hanging(how, workers):
    Path("fault").write_text(how)
    command = [sys.executable, "-c", HANGING, str(workers), Path(__file__).parents[1]]
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    while not Path("reached").exists():
        assert process.poll() is None
        time.sleep(0.01)
    return process


@posix_only
@pytest.mark.parametrize(
    ("how", "workers", "place"),
    [("c", 0, "hang_in_c"), ("sleep", 1, "in pay")],
)
def test_sigterm_ends_a_run_whose_environment_hangs(how, workers, place):
    process = start_hanging(how, workers)
    time.sleep(0.1)
    process.terminate()
    # It returns only when the workers, which share the pipe, have gone too.
    err = process.communicate(timeout=60)[1]
    assert (process.returncode, place in err, saved_step()) == (143, True, 32)
    assert "It hung here" in Path("run/error.txt").read_text()
    trained("dqn", Failing, 60, "whole")
    package.resume("run", env=Failing, workers=0, quiet=True)
    assert_equal(outcome("run"), outcome("whole"))


@posix_only
def test_a_second_ctrl_c_saves_a_run_whose_environment_hangs(monkeypatch):
    def press_twice():
        signal.raise_signal(signal.SIGINT)
        time.sleep(1.1)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setitem(FAULTS, "press", press_twice)
    Path("fault").write_text("press")
    with pytest.raises(KeyboardInterrupt):
        trained("dqn", Failing, 60, "run")
    assert saved_step() == 32


@posix_only
def test_nohup_is_respected():
    previous = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        agent, hang_up = quick("dqn", Coin), at(5, lambda _: signal.raise_signal(signal.SIGHUP))
        agent.train(20, logdir="run", quiet=True, callbacks=[hang_up])
    finally:
        signal.signal(signal.SIGHUP, previous)
    assert agent.step == 20


def test_a_terminal_that_goes_away_stops_the_run_with_a_checkpoint(monkeypatch):
    def break_the_pipe(event):
        patch.setattr(sys.stdout, "write", lambda text: os.write(-1, b""))

    with monkeypatch.context() as patch, pytest.raises(OSError, match="Bad file"):
        quick("dqn", Coin).train(100, logdir="run", callbacks=[at(25, break_the_pipe)])
    assert saved_step() == 30


@posix_only
@pytest.mark.parametrize("moment", ["between steps", "within a checkpoint"])
def test_a_renamed_run_and_its_namesake_keep_apart(moment, monkeypatch):
    settings = {"checkpoint_interval": 20, "save_interval": 20, "evaluate_interval": 20}
    other, sync = {}, files.os.fsync

    def rename(event=None):
        Path("run").rename("moved")
        shutil.copytree("namesake", "run")
        other.update(contents("run"))

    def rename_once(descriptor):
        sync(descriptor)
        if not other and agent.step == 40 and list(Path("run/checkpoint").glob(".*.partial")):
            rename()

    trained("ppo", Coin, 10, "namesake")
    trained("dqn", Coin, 70, "whole", **settings)
    agent = quick("dqn", Coin, **settings)
    if moment == "within a checkpoint":
        monkeypatch.setattr(files.os, "fsync", rename_once)
    callbacks = [at(33, rename)] if moment == "between steps" else []
    agent.train(70, logdir="run", quiet=True, callbacks=callbacks)
    assert contents("run") == other
    assert_equal(outcome("moved"), outcome("whole"))
    assert (saved_step("moved"), folder.is_finished(Path("moved"))) == (70, True)


@posix_only
def test_a_run_follows_a_change_of_working_folder_and_notices_a_deletion(tmp_path):
    Path("elsewhere").mkdir()
    agent = quick("dqn", Coin)
    agent.train(20, logdir="run", quiet=True, callbacks=[at(5, lambda _: os.chdir("elsewhere"))])
    assert (saved_step(tmp_path / "run"), os.listdir()) == (20, [])
    with pytest.raises(OSError, match="has been deleted"):
        agent.train(40, logdir="b", quiet=True, callbacks=[at(25, lambda _: shutil.rmtree("b"))])


@pytest.mark.skipif(sys.platform != "linux", reason="needs a file system that takes any bytes")
def test_a_path_that_is_not_utf_8_is_refused_before_anything_is_written(twinrl):
    name = os.fsdecode(b"caf\xe9")
    status, _, err = twinrl(f"dqn --env CoinToss-v0 --final-step 5 --logdir {name}")
    assert (status, "is not UTF-8" in err, os.listdir()) == (2, True, [])
    trained("dqn", "CoinToss-v0", 5, "run")
    os.rename("run", name)
    for line in (f"eval {name}", f"resume {name}", f"dqn --env CoinToss-v0 --load {name}"):
        assert "is not UTF-8" in twinrl(line).err


def test_a_later_format_still_opens_this_one(twinrl, monkeypatch):
    trained("dqn", "CoinToss-v0", 30, "run")
    for module in (files, folder, weights):
        monkeypatch.setattr(module, "FORMAT_VERSION", 2)
    assert [twinrl(line).status for line in ("eval run", "resume run --final-step 40")] == [0, 0]
    assert json.loads(Path("run/config.json").read_text())["format_version"] == 2
