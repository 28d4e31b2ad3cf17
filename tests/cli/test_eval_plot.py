import json
from pathlib import Path

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import pytest
from numpy.testing import assert_allclose

from twinrl.algorithms.dqn import DQN
from twinrl.common.reports.curves import PlotGroup, group_runs
from twinrl.common.runs.metrics import read_metrics
from twinrl.errors import UsageError

CARTPOLE = "dqn --env CartPole-v1 --final-step 300 --update-start 100"


def test_eval_repeats_the_runs_last_evaluation_on_either_backend(twinrl, backend_name):
    twinrl(f"{CARTPOLE} --logdir run")
    result = json.loads(twinrl(f"eval run --json --backend {backend_name}").out)
    assert result["mean_return"] == read_metrics(Path("run"))[-1]["eval_return"]
    assert result["mean_return"] == pytest.approx(np.mean(result["returns"]))
    other = json.loads(twinrl("eval run --json --episodes 12 --seed 1").out)["returns"]
    assert len(other) == 12
    assert other[:10] != result["returns"]


def test_the_table_of_2048_has_tile_rates(twinrl):
    twinrl("lookahead --final-step 0 --logdir run")
    rows = [line.split()[0] for line in twinrl("eval run --episodes 3").out.splitlines()]
    assert rows == ["3", "score", "largest_tile", "tile_sum", "return", "length", "largest"]


@pytest.mark.parametrize(
    ("env", "video"),
    [("CartPole-v1", "play.mp4"), ("ALE/Pong-v5", "play.gif"), ("twinrl/2048-v0", "play.mp4")],
)
def test_a_video_has_a_frame_for_each_step(twinrl, env, video):
    twinrl(f"dqn --env {env} --final-step 0 --logdir run")
    assert twinrl(f"eval run --episodes 2 --evaluate-max-steps 5 --video {video}").status == 0
    frames = imageio_ffmpeg.read_frames(video, output_params=["-fps_mode", "passthrough"])
    next(frames)
    pictures = list(frames)
    assert len(pictures) == 10
    assert pictures[0] != pictures[4]


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("eval run --episodes 0", "at least 1"),
        ("eval run --video play.avi", ".mp4 or .gif"),
        ("eval run --video nowhere/play.gif", "nowhere/play.gif"),
        ("eval .", "not a run folder"),
        ("plot run --output curves.png", "nothing to draw"),
    ],
)
def test_mistakes(twinrl, line, said):
    twinrl("dqn --env CartPole-v1 --final-step 0 --logdir run")
    status, _, err = twinrl(line)
    assert (status, said in err) == (2, True)
    assert [path.name for path in Path().iterdir()] == ["run"]


def test_seeds_share_a_band_and_a_cut_line_is_passed_over(twinrl):
    for run, flags in {"a": "--seed 0", "b": "--seed 1", "c": "--lr 0.5"}.items():
        twinrl(f"{CARTPOLE} --lr 0.1 {flags} --logdir {run}")
    twinrl("lookahead --episodes 2 --evaluate-interval 0 --logdir d")
    with open("a/metrics.jsonl", "a") as file:
        file.write('{"step": 301, "ti')
    assert [group.label for group in group_runs([*map(Path, "abcd")])] == [
        "dqn on CartPole-v1, preset=vector, lr=0.1 (2 runs)",
        "dqn on CartPole-v1, preset=vector, lr=0.5",
        "lookahead on twinrl/2048-v0, preset=2048",
    ]
    assert twinrl("plot a b c d --output curves.svg").status == 0
    for title in ("training return", "loss", "evaluation return", "largest tile", "share of each"):
        assert title in Path("curves.svg").read_text()
    with open("a/metrics.jsonl", "a") as file:
        file.write("\n")
    assert "a/metrics.jsonl is damaged" in twinrl("plot a --output curves.svg").err


def test_a_band_spans_the_runs_that_reach_each_step():
    runs = [{10: 1, 20: 2, 30: 9}, {10: 3, 20: 6}]
    group = PlotGroup("", [[{"step": step, "x": x} for step, x in run.items()] for run in runs])
    assert_allclose(group.band("x"), [[10, 20, 30], [2, 4, 9], [1, 2, 9], [3, 6, 9]])


def test_a_band_is_the_interval_of_the_mean():
    values = np.random.default_rng(0).normal(5, 2, 400)
    band = PlotGroup("", [[{"step": 10, "x": x}] for x in values]).band("x")
    half = 1.96 * values.std() / 20
    assert_allclose(np.ravel(band), [10, *(values.mean() + np.array([0, -half, half]))], atol=0.02)


def test_smoothing_averages_the_latest_points():
    run = [{"step": 10 * k, "x": x} for k, x in enumerate([3, 9, 0, 6], 1)]
    assert PlotGroup("", [run]).band("x", smooth=3).value.tolist() == [3, 6, 4, 5]


def test_eval_takes_a_wrapper(twinrl):
    twinrl("dqn --env CartPole-v1 --final-step 0 --logdir run")
    out = twinrl("eval run --json --episodes 2 --wrapper user_envs:two_steps").out
    assert json.loads(out)["returns"] == [2, 2]


def test_evaluate_writes_a_video_of_the_same_episodes_and_spares_training():
    agent = DQN("CartPole-v1", hidden=[8], evaluate_max_steps=12)
    assert agent.evaluate(2, video="play.mp4").returns == agent.evaluate(2).returns
    assert Path("play.mp4").stat().st_size > 1000
    shared = DQN(gym.make("CartPole-v1", render_mode="rgb_array"), evaluate_interval=0)
    shared.train(5, quiet=True)
    with pytest.raises(UsageError, match="that training does not use"):
        shared.evaluate(1, video="other.mp4")
