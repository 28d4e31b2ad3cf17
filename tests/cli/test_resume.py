"""Runs that are killed, damaged, crowded or short of disk."""

import itertools
import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from watching import contents, outcome

import twinrl as package
from twinrl.algorithms.dqn import DQN
from twinrl.common.runs import checkpoint, files
from twinrl.common.runs.folder import RunFolder
from twinrl.common.runs.metrics import read_metrics

FLAGS = "--env CartPole-v1 --hidden 8 --batch-size 8 --update-start 50 --evaluate-episodes 2"
FLAGS += " --log-interval 100 --evaluate-interval 500 --checkpoint-interval 250"


def stop_after(line, step, how):
    """Start a command, and signal it once its run has logged `step`."""
    process = subprocess.Popen([sys.executable, "-m", "twinrl", *line.split()])
    metrics = Path("run/metrics.jsonl")
    while not (metrics.exists() and f'{{"step": {step},' in metrics.read_text()):
        assert process.poll() is None
        time.sleep(0.005)
    process.send_signal(how)
    return process.wait()


def test_a_run_survives_kill_9_sigterm_sighup_and_ctrl_c(twinrl, backend_name):
    train = f"dqn {FLAGS} --backend {backend_name} --prioritized --noisy --final-step 3000"
    assert stop_after(f"{train} --logdir run", 400, signal.SIGKILL) == -signal.SIGKILL
    assert stop_after("resume run", 1100, signal.SIGTERM) == 143
    assert checkpoint.load_checkpoint(Path("run/checkpoint"))["step"] >= 1100
    assert stop_after("resume run", 1800, signal.SIGINT) == 130
    assert stop_after("resume run", 2200, signal.SIGHUP) == 129
    assert twinrl("resume run").status == 0
    twinrl(f"{train} --logdir unbroken")
    assert_equal(outcome("run"), outcome("unbroken"))
    shown = EventAccumulator("run/tensorboard").Reload().Scalars("loss")
    assert [event.step for event in shown] == list(range(100, 3001, 100))


def test_a_crash_at_every_sync_to_disk_is_survived(twinrl, monkeypatch):
    train = f"dqn {FLAGS} --final-step 120 --checkpoint-interval 60 --save-interval 60"
    twinrl(f"{train} --logdir unbroken")
    real_sync, crashes = files.os.fsync, itertools.count()

    def copy_then_sync(descriptor):
        shutil.copytree("run", f"crashed/{next(crashes)}")
        real_sync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(files.os, "fsync", copy_then_sync)
        twinrl(f"{train} --logdir run")
    started = [run for run in Path("crashed").iterdir() if (run / "config.json").exists()]
    assert len(started) > 30
    for run in started:
        assert twinrl(f"resume {run}").status == 0
        assert_equal(outcome(run), outcome("unbroken"))
        assert (run / "model_60.safetensors").exists()
        assert len(list((run / "checkpoint").iterdir())) == 3


def test_a_stop_during_an_evaluation_neither_waits_for_it_nor_loses_it(tmp_path):
    settings = {"final_step": 100, "evaluate_interval": 50}
    agent = DQN("CartPole-v1", **settings)
    real_act = agent.policy.act

    def act(obs, mask, state, mode):
        if mode.kind == "evaluate":
            signal.raise_signal(signal.SIGTERM)
        return real_act(obs, mask, state, mode)

    agent.policy.act = act
    with pytest.raises(SystemExit):
        agent.train(logdir=tmp_path / "run", quiet=True)
    assert agent.step == 50
    package.resume(tmp_path / "run", quiet=True)
    DQN("CartPole-v1", **settings).train(logdir=tmp_path / "unbroken", quiet=True)
    assert_equal(outcome(tmp_path / "run"), outcome(tmp_path / "unbroken"))


@pytest.mark.parametrize(
    "env",
    [
        "ALE/Breakout-v5",
        "ALE/Seaquest-v5",
        "PongNoFrameskip-v4",
        "twinrl/2048-v0",
        "Acrobot-v1",
        "LunarLander-v3",
        "Taxi",
    ],
)
def test_the_environment_goes_on_mid_episode(tmp_path, env):
    settings = {"hidden": [8], "batch_size": 2, "update_start": 30, "update_interval": 50}
    settings |= {"evaluate_interval": 0, "n_step": 3, "threads": 1}
    unbroken = DQN(env, **settings)
    unbroken.train(260, quiet=True)
    DQN(env, **settings).train(41, logdir=tmp_path, quiet=True)
    for final_step in (42, 131, 260):
        resumed = package.resume(tmp_path, final_step=final_step, quiet=True)
    states = [agent.state() for agent in (resumed, unbroken)]
    for state in states:
        # The emulator's bytes also count frames from before it was restored.
        state["loop"]["players"][0].get("atari", {}).pop("emulator", None)
    assert_equal(*states)


def test_an_episode_that_cannot_be_replayed_restarts_and_says_so(twinrl):
    # Counter shows its episode's number, which a new instance has forgotten.
    twinrl(
        """dqn --env Counter-v0 --env-kwargs '{"lengths": [4]}' --n-step 3 --final-step 6 """
        "--gamma 0.99 --logdir run"
    )
    assert "not an exact resume" in twinrl("resume run --final-step 10").out
    columns = checkpoint.load_checkpoint(Path("run/checkpoint"))["agent"]["experience"]["replay"][
        "columns"
    ]
    assert np.hstack([columns["obs"], columns["next_obs"]])[4:7].tolist() == [
        [100, 102],
        [101, 102],
        [100, 103],
    ]
    assert_allclose(columns["discount"][4:6], [0.99**2, 0.99])


def test_a_finished_run_is_extended_only_when_asked(twinrl):
    twinrl(f"dqn {FLAGS} --episodes 3 --logdir run")
    before = outcome("run")
    assert "--final-step extends it" in twinrl("resume run").out
    assert_equal(outcome("run"), before)
    assert twinrl("resume run --final-step 1").status == 2
    twinrl("resume run --final-step 300")
    assert read_metrics(Path("run"))[-1]["step"] == 300
    assert json.loads(Path("run/config.json").read_text())["settings"]["final_step"] == 300
    with pytest.raises(ValueError, match="cannot change --lr"):
        package.resume("run", lr=1)


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[-40] ^= 1
    path.write_bytes(data)


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-40])


def from_the_future(path):
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 2}))


@pytest.mark.parametrize(
    ("pattern", "harm", "said"),
    [
        ("checkpoint/*.safetensors", flip_a_bit, "damaged"),
        ("checkpoint/*.safetensors", Path.unlink, "missing"),
        ("checkpoint/state*.json", flip_a_bit, "damaged"),
        ("checkpoint/manifest.json", cut_short, "damaged"),
        ("checkpoint/manifest.json", Path.unlink, "missing"),
        ("checkpoint/manifest.json", from_the_future, "format version 2"),
        ("config.json", cut_short, "damaged"),
        ("config.json", from_the_future, "format version 2"),
        ("model.safetensors", flip_a_bit, "damaged"),
    ],
)
def test_damage_is_named_and_nothing_more_is_lost(twinrl, pattern, harm, said):
    twinrl(f"dqn {FLAGS} --final-step 100 --logdir run")
    (victim,) = Path("run").glob(pattern)
    harm(victim)
    before = contents("run")
    status, _, err = twinrl("eval run" if "model" in pattern else "resume run --final-step 200")
    assert (status, str(victim) in err, said in err) == (2, True, True)
    assert contents("run") == before


def test_a_second_process_is_refused(twinrl):
    twinrl(f"dqn {FLAGS} --final-step 10 --logdir run")
    with RunFolder.open(Path("run")):
        command = [sys.executable, "-m", "twinrl", "resume", "run"]
        second = subprocess.run(command, capture_output=True, text=True)
    assert (second.returncode, "another process" in second.stderr) == (2, True)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file sizes")
def test_a_failed_write_leaves_the_last_checkpoint(twinrl):
    import resource

    twinrl(f"dqn {FLAGS} --final-step 1500 --logdir unbroken")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        status, _, err = twinrl(f"dqn {FLAGS} --final-step 1500 --logdir run")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (status, "run/checkpoint" in err) == (1, True)
    assert len(list(Path("run/checkpoint").iterdir())) == 3
    assert twinrl("resume run").status == 0
    assert_equal(outcome("run"), outcome("unbroken"))


def test_any_state_comes_back_whole_across_many_files(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "SHARD_BYTES", 64)
    state = {
        "strided": np.arange(300.0).reshape(10, 30).T,
        "odd": [np.zeros((0, 3), bool), np.array(7), np.float32(0.1), 2**127, None, []],
        "frames": [bytes([n]) * n for n in range(100)],
    }
    checkpoint.save_checkpoint(tmp_path, state)
    assert len(list(tmp_path.iterdir())) > 50
    assert_equal(checkpoint.load_checkpoint(tmp_path), state)
