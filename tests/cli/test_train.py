import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def settings_of(run):
    return json.loads(Path(run, "config.json").read_text())["settings"]


def test_the_atari_defaults_are_fixed(twinrl):
    assert twinrl("dqn --final-step 0 --logdir run").status == 0
    fixed = {
        "env": "BreakoutNoFrameskip-v4",
        "backend": "torch",
        "batch_size": 32,
        "seed": 0,
        "gamma": 0.99,
        "lr": 2.5e-4,
        "buffer_size": 100_000,
        "epsilon": 1.0,
        "final_epsilon": 0.1,
        "schedule_duration": 1_000_000,
        "target_update_interval": 10_000,
        "update_start": 50_000,
        "update_interval": 4,
        "evaluate_interval": 1_000_000,
        "evaluate_episodes": 10,
        "evaluate_epsilon": 0.05,
        "save_interval": 1_000_000,
        "clip_rewards": True,
        "device": 0,
        "gpu": False,
        "render": False,
    }
    assert {name: settings_of("run")[name] for name in fixed} == fixed
    shown = " ".join(twinrl("dqn --help").out.split())
    assert "[200_000; atari: 10_000_000; fast: 2_000_000; 2048: 600_000;" in shown


def test_flags_override_the_preset_and_counts_have_many_spellings(twinrl):
    flags = "--buffer-size 1e4 --update-start 1_000 --seed 9007199254740993 --hidden 8 1.6e1"
    twinrl(f"dqn --env CartPole-v1 --final-step 0 --logdir run --clip-rewards {flags}")
    expected = {"preset": "vector", "optimizer": "adam", "clip_rewards": True, "hidden": [8, 16]}
    expected |= {"buffer_size": 10_000, "update_start": 1000, "seed": 2**53 + 1}
    assert settings_of("run").items() >= expected.items()


def test_default_folders_never_collide(twinrl):
    for _ in range(3):
        assert twinrl("dqn --env CartPole-v1 --final-step 0").status == 0
    assert len(list(Path("logs").glob("dqn_*/model.safetensors"))) == 3


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--env CartPol-v1", "Did you mean: `CartPole`"),
        ("--env CartPole-v9", "v9"),
        ("--env ''", "unknown environment"),
        ("--env nowhere:Thing-v0", "No module named 'nowhere'"),
        ("--env :Thing-v0", "unknown environment"),
        ("--env Pendulum-v1", "needs Discrete"),
        ("--env-kwargs '{\"size\": 3}'", "size"),
        ("--env-kwargs '{size: 3}'", "write JSON"),
        ("--env-kwargs '[3]'", "JSON object"),
        ("--env ALE/Pong-v5 --env-kwargs '{\"frameskip\": 2}'", "frameskip"),
        ('--env FrozenLake-v1 --env-kwargs \'{"map_name": "5x5"}\'', "KeyError: '5x5'"),
        ("--preprocess cropped", "for Atari frames"),
        ("--symmetries", "needs an environment that has them"),
        ("--backend jax", "torch or nnabla"),
        ("--preset quick", "atari or fast or vector"),
        ("--batch-size 0", "--batch-size must be at least 1"),
        ("--buffer-size -1e3", "--buffer-size must be at least 1"),
        ("--hidden 8 0", "--hidden must be at least 1"),
        ("--hidden 1e7 1e7", "allocate"),
        ("--batch-size 1.5", "not a whole number"),
        ("--final-step 1e999", "not a whole number"),
        ("--gamma 1.01", "--gamma must be at most 1"),
        ("--lr nan", "finite"),
        ("--buffer-size 8", "cannot hold one batch"),
        ("--env ALE/Pong-v5 --buffer-size 1e12", "GB of memory is free"),
        ("--device 1", "needs --gpu"),
        ("--gpu --device 99", "GPU 99"),
        pytest.param("--gpu --device 99 --backend nnabla", "GPU", marks=pytest.mark.nnabla),
        ("--load missing.safetensors", "missing.safetensors"),
        (f"--load {__file__}", "as safetensors"),
        (f"--logdir {__file__}/run", "cannot write the log folder"),
        ("--batch 8", "unrecognized"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(twinrl, flags, cause):
    status, _, err = twinrl(f"dqn --env CartPole-v1 --final-step 1 {flags}")
    assert status == 2
    assert cause in err
    assert len(err.splitlines()) <= 2
    assert not list(Path().iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_render_without_a_display(twinrl, monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"):
        monkeypatch.delenv(name, raising=False)
    status, _, err = twinrl("dqn --env CartPole-v1 --render")
    assert (status, "no display" in err) == (2, True)
    assert not list(Path().iterdir())


def test_a_run_is_never_overwritten(twinrl):
    twinrl("dqn --env CartPole-v1 --final-step 30 --logdir run")
    before = {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}
    status, _, err = twinrl("dqn --env CartPole-v1 --seed 1 --logdir run")
    assert (status, "already holds a run" in err) == (2, True)
    assert {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()} == before


def test_three_ways_to_start_one_program_import_only_the_chosen_framework(tmp_path, backend_name):
    starts = [
        ["-m", "twinrl", "dqn"],
        ["-m", "twinrl.algorithms.dqn"],
        [ROOT / "algorithms/dqn.py"],
    ]
    flags = f"--backend {backend_name} --env ALE/Pong-v5 --final-step 48 --update-start 40"
    flags += " --evaluate-max-steps 5 --evaluate-episodes 1 --threads 1"
    weights = set()
    for number, start in enumerate(starts):
        command = [sys.executable, "-X", "importtime", *start, *flags.split(), f"--logdir={number}"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
        imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
        assert imported & {"torch", "nnabla"} == {backend_name}
        assert "steps/s" in done.stdout
        weights.add((tmp_path / str(number) / "model.safetensors").read_bytes()[-10_000:])
    assert len(weights) == 1


@pytest.mark.nnabla
def test_choosing_nnabla_leaves_logging_and_warnings_alone():
    code = """
import logging, warnings
from twinrl.backends import get_backend
get_backend("nnabla")
assert not logging.root.handlers and logging.root.level == logging.WARNING
warnings.warn("still shown", FutureWarning)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stderr.strip().endswith("FutureWarning: still shown")
    assert "INFO" not in done.stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("dqn --recurrent gru", "dqn has no --recurrent: the agents with memory are ppo,"),
        ("ppo --hindsight", "ppo has no --hindsight: it needs an agent that replays"),
    ],
)
def test_another_familys_feature_is_refused_by_name(twinrl, line, message):
    status, _, err = twinrl(line)
    assert status == 2
    assert message in err
