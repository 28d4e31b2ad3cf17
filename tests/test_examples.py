"""The examples run, briefly. docs/scores.md has what they score in full."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def example(monkeypatch, capsys):
    def run(name, *flags):
        monkeypatch.setattr(sys, "argv", [name, *flags])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out.splitlines()

    return run


def test_the_shop_makes_more_after_training(example):
    lines = example("inventory.py", "--steps", "10240")
    before, after = (float(line.split()[-1]) for line in lines if line.startswith("profit"))
    assert after > before + 50


@pytest.mark.nnabla
def test_the_torch_encoder_trains_on_nnabla(example, twinrl):
    lines = example("camera_and_vector.py", "--steps", "1024", "--logdir", "run")
    assert "nnabla, CPU threads: 1, preset image" in lines[0]
    assert twinrl("export run --format nnp --named-inputs --output fetch.nnp").status == 0


def test_doorkey_trains_through_its_wrapper(twinrl):
    pytest.importorskip("minigrid")
    flags = ["--final-step", "1024", "--evaluate-episodes", "1", "--logdir", "run"]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    command = ["sh", EXAMPLES / "doorkey.sh", *flags]
    subprocess.run(command, check=True, env=os.environ | {"PATH": path})
    assert "return" in twinrl("eval run").out


def test_the_cue_is_shown_once_ten_steps_before_the_choice_that_it_decides():
    env = runpy.run_path(str(EXAMPLES / "memory_tasks.py"))["Cue"]()
    paid = set()
    for seed in range(8):
        (cue, _), _ = env.reset(seed=seed)
        waiting = [env.step(0)[:3] for _ in range(10)]
        assert [(x[0], reward, ended) for x, reward, ended in waiting] == [(0, 0, False)] * 10
        paid.add((cue, *env.step(1)[1:3]))
    assert paid == {(-1, 0, True), (1, 1, True)}
