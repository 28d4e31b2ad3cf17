"""The best weights, the ways to stop sooner, and evaluations that are watched or cut short."""

import json
import shutil
import signal
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from safetensors.numpy import load_file
from user_envs import Coin, quick
from watching import outcome

import twinrl as package
from twinrl.common.runs.checkpoint import load_checkpoint
from twinrl.common.runs.folder import is_finished
from twinrl.common.runs.metrics import read_metrics
from twinrl.common.training import progress
from twinrl.errors import UsageError

SCORES = [1, 4, 2, 4, 3, 9, 0, 0]


class Scripted(Coin):
    """Its nth episode, in any copy, is one step long and pays SCORES[n]."""

    length, played = 1, 0

    def pay(self, action):
        Scripted.played += 1
        return SCORES[Scripted.played - 1]


gym.register("Scripted-v0", Scripted)
FLAGS = "dqn --env CoinToss-v0 --eval-env Scripted-v0 --evaluate-episodes 1 --evaluate-interval 20"
FLAGS += " --hidden 8 --batch-size 8 --update-start 8 --save-interval 20 --logdir run"


@pytest.fixture(autouse=True)
def _from_the_first_score():
    Scripted.played = 0


def evaluated(run="run"):
    return {r["step"]: r["eval_return"] for r in read_metrics(Path(run)) if "eval_return" in r}


def test_the_best_weights_are_kept_and_can_be_chosen(twinrl, backend_name, exported_outputs):
    twinrl(f"{FLAGS} --final-step 100 --backend {backend_name}")
    # Of two equal scores, the later counts.
    assert_equal(load_file("run/best.safetensors"), load_file("run/model_80.safetensors"))
    best, latest = package.load("run", best=True), package.load("run")
    latest.load("run/model_80.safetensors")
    assert_equal(best.q.state(), latest.q.state())
    assert "weights of step 80, which scored 4 then" in twinrl("eval run --best").err
    assert "weights of step 100 (" in twinrl("eval run").err
    assert "step 80" in twinrl("export run --best --format onnx --output best.onnx").err
    obs = np.eye(2, dtype=np.float32)
    assert_allclose(exported_outputs(obs, "best.onnx")[0][0], best.q_values(obs), atol=1e-5)


def test_a_resume_from_before_the_best_weights_does_not_replace_them(twinrl):
    twinrl(f"{FLAGS} --final-step 20")
    shutil.copytree("run/checkpoint", "early")
    twinrl("resume run --final-step 120")
    Path("run/checkpoint").rename("late")
    Path("early").rename("run/checkpoint")
    Scripted.played, best = 1, Path("run/best.safetensors").read_bytes()
    twinrl("resume run --final-step 60")
    assert (evaluated(), Path("run/best.safetensors").read_bytes()) == ({20: 1, 40: 4, 60: 2}, best)


def test_a_run_without_evaluations_has_no_best(twinrl):
    twinrl(f"{FLAGS} --final-step 10 --evaluate-interval 0")
    status, _, err = twinrl("eval run --best")
    assert (status, "has no best.safetensors" in err) == (2, True)


@pytest.mark.parametrize(
    ("flag", "step", "said"),
    [
        ("--stop-at-return 4", 40, "has reached --stop-at-return 4"),
        ("--stop-at-return 4.5", 120, "return of 9"),
        ("--patience 1", 60, "1 evaluations in a row"),
        ("--patience 3", 100, "not beaten the best, 4"),
    ],
)
def test_evaluations_can_end_a_run(twinrl, flag, step, said):
    status, out, _ = twinrl(f"{FLAGS} --final-step 160 {flag}")
    assert (status, said in out, is_finished(Path("run"))) == (0, True, True)
    assert load_checkpoint(Path("run/checkpoint"))["step"] == max(evaluated()) == step
    assert said in twinrl("resume run").out
    assert max(evaluated()) == step
    assert "no longer applies" in twinrl("resume run --final-step 160").out
    assert list(evaluated().values()) == SCORES


def test_patience_counts_across_a_resume(twinrl):
    twinrl(f"{FLAGS} --final-step 60 --patience 3")
    twinrl("resume run --final-step 160")
    assert max(evaluated()) == 100


def test_a_limit_that_cannot_act_is_named():
    with pytest.raises(UsageError, match="--patience needs evaluations"):
        quick("dqn", Coin, patience=2, evaluate_interval=0)
    with pytest.raises(UsageError, match="no evaluation comes before --final-step"):
        quick("dqn", Coin, stop_at_return=0, evaluate_interval=50, final_step=50)


def test_a_command_with_a_limit_can_be_kept_short(twinrl):
    assert twinrl("dqn --env CartPole-v1 --stop-at-return 500 --final-step 5").status == 0


def test_a_time_limit_stops_each_command_and_the_run_is_the_same(twinrl):
    flags = "ppo --env CoinToss-v0 --num-envs 4 --rollout-steps 8 --final-step 20"
    twinrl(f"{flags} --logdir whole")
    status, out, _ = twinrl(f"{flags} --logdir run --max-minutes 1e-9")
    assert (status, "stopped at step 4; go on" in out, is_finished(Path("run"))) == (0, True, False)
    assert "stopped at step 8;" in twinrl("resume run").out
    twinrl("resume run --max-minutes 100")
    assert is_finished(Path("run"))
    assert_equal(outcome("run"), outcome("whole"))


def test_a_time_limit_that_no_evaluation_fits_into_is_warned_of(twinrl):
    line = "dqn --env CoinToss-v0 --evaluate-interval 1 --max-minutes 1e-9 --logdir run"
    assert "raise --max-minutes" not in twinrl(line).out
    assert "raise --max-minutes" in twinrl("resume run").out
    assert not evaluated()


def test_the_last_evaluation_begins_with_everything_saved():
    class Peeking(Coin):
        def pay(self, action):
            seen.add(load_checkpoint(Path("run/checkpoint"))["step"])
            return 0.0

    seen = set()
    agent = quick("dqn", Coin, eval_env=Peeking, evaluate_interval=1000, evaluate_episodes=1)
    agent.train(33, logdir="run", quiet=True)
    assert seen == {33}


def test_a_long_evaluation_says_how_far_it_is(twinrl, monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 1e-9)
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_REDRAWS", 1e-9)
    said = "1 of 3 episodes have ended after 7 steps"
    assert (
        said
        in twinrl("dqn --env CoinToss-v0 --final-step 5 --evaluate-episodes 3 --logdir run").err
    )
    _, out, err = twinrl("eval run --json")
    assert (said in err, len(json.loads(out)["returns"])) == (True, 3)


def test_ctrl_c_keeps_the_episodes_that_eval_has_played(twinrl, monkeypatch):
    twinrl("dqn --env CoinToss-v0 --final-step 5 --evaluate-episodes 4 --logdir run")
    whole = json.loads(twinrl("eval run --json").out)["returns"]
    steps, pay = iter(range(100)), Coin.pay

    def interrupt(self, action):
        if next(steps) == 12:
            signal.raise_signal(signal.SIGINT)
        return pay(self, action)

    monkeypatch.setattr(Coin, "pay", interrupt)
    status, out, err = twinrl("eval run --json")
    assert (status, json.loads(out)["returns"], "2 of 4" in err) == (130, whole[:2], True)


def test_render_shows_the_evaluations_too(monkeypatch):
    from gymnasium.envs.classic_control import CartPoleEnv

    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setitem(CartPoleEnv.metadata, "render_fps", 100_000)
    shown, render = [], CartPoleEnv.render
    monkeypatch.setattr(CartPoleEnv, "render", lambda env: shown.append(env) or render(env))
    settings = {"evaluate_interval": 10, "evaluate_episodes": 3}
    quick("dqn", "CartPole-v1", **settings).train(30, logdir="unseen", quiet=True)
    with quick("dqn", "CartPole-v1", render=True, **settings) as agent:
        agent.train(30, logdir="seen", quiet=True)
    _, evaluation = dict.fromkeys(shown)
    assert shown.count(evaluation) > 3 * 8
    assert_equal(outcome("seen"), outcome("unseen"))
