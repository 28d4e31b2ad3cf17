"""Users' callbacks, and the history that `train` returns."""

import functools
import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_equal
from short_runs import short
from user_envs import Coin, Curriculum, Paying, quick
from watching import outcome, timeless

import twinrl
from twinrl.algorithms import ALGORITHMS, find
from twinrl.common.runs.metrics import read_metrics
from twinrl.errors import UsageError


def every(steps, function):
    callback = functools.wraps(function)(lambda event: function(event))
    callback.every = steps
    return callback


@pytest.mark.parametrize(
    "settings", [{"num_envs": 1}, {"num_envs": 5}, {"num_envs": 4, "workers": 2}]
)
def test_it_is_called_at_exact_steps_with_each_episode_once(settings):
    events = []
    history = quick("dqn", Coin, **settings).train(
        75, quiet=True, callbacks=[every(7, events.append)]
    )
    assert [event.step for event in events] == list(range(7, 75, 7))
    ended = [r["step"] for r in history if "episode_return" in r and r["step"] <= 70]
    assert [episode["step"] for event in events for episode in event.episodes] == ended
    assert all(
        e.step - 7 < x["step"] <= e.step and x["length"] == 5 for e in events for x in e.episodes
    )
    assert ["loss" in event.metrics for event in (events[0], events[-1])] == [False, True]


def test_without_an_interval_it_sees_each_log_and_the_last_evaluation():
    events = []
    agent = quick("dqn", Coin, log_interval=40, evaluate_interval=80)
    history = agent.train(100, quiet=True, callbacks=events.append)
    assert [event.step for event in events] == [40, 80, 100]
    assert [e.metrics["loss"] for e in events] == [r["loss"] for r in history if "loss" in r]
    scores = [r["eval_return"] for r in history if "eval_return" in r]
    assert [event.metrics.get("eval_return") for event in events] == [None, *scores]


@pytest.mark.parametrize("name", ALGORITHMS)
def test_watching_and_evaluating_changes_nothing(name):
    plain, watched = (find(name)(**short(name)) for _ in range(2))
    plain.train(quiet=True)
    watched.train(quiet=True, callbacks=[every(23, lambda event: event.agent.evaluate(1))])
    assert_equal(watched.state(), plain.state())


def test_a_callback_may_evaluate_in_the_instance_that_trains():
    plain, watched = quick("dqn", Curriculum()), quick("dqn", Curriculum())
    plain.train(60, quiet=True)
    watched.train(60, quiet=True, callbacks=[every(7, lambda event: watched.evaluate())])
    assert_equal(watched.q.state(), plain.q.state())


def test_the_history_is_the_log_and_a_table(caplog):
    def measure(event):
        event.log({"by/ten": np.float32(event.step / 10)}, flag=True, mean=np.nan)

    agent = quick("ppo", Coin, log_interval=32, num_envs=2)
    history = agent.train(64, logdir="run", quiet=True, callbacks=[every(20, measure)])
    assert timeless(history) == timeless(read_metrics(Path("run")))
    table = pd.DataFrame(history)
    own = table.dropna(subset="by/ten")[["step", "by/ten", "flag"]]
    assert own.to_numpy().tolist() == [[20, 2, 1], [40, 4, 1], [60, 6, 1]]
    assert ("mean" in table, caplog.text.count("'mean' is nan")) == (False, 1)
    logs = table.dropna(subset="steps_per_second")
    assert logs.step.tolist() == [32, 64]
    assert (32 / logs.steps_per_second).sum() == pytest.approx(logs.time.iloc[-1], abs=1e-3)
    assert "\n" not in repr(history)


def test_a_stop_leaves_a_checkpoint_and_the_agent_can_go_on():
    agent, whole = quick("ppo", Coin, num_envs=4), quick("ppo", Coin, num_envs=4)
    agent.train(100, logdir="run", quiet=True, callbacks=[every(37, lambda event: event.stop())])
    assert (agent.step, json.loads(Path("run/config.json").read_text())["finished"]) == (37, False)
    for continued in (agent, whole):
        continued.train(100, quiet=True)
    assert_equal(agent.state(), whole.state())
    assert_equal(twinrl.resume("run", quiet=True).state(), whole.state())


@pytest.mark.parametrize("name", ["dqn", "ppo", "pqn", "sac", "lookahead"])
def test_the_learning_rate_can_be_set(name):
    def weights(rate):
        agent = find(name)(**short(name))
        steer = every(1, lambda event: event.set_lr(rate))
        history = agent.train(logdir=f"run{rate}", quiet=True, callbacks=[steer])
        assert [r["lr"] for r in history if "lr" in r][-1] == pytest.approx(rate)
        return {k: x for k, x in outcome(f"run{rate}")[0].items() if "output" in k}

    find(name)(**short(name)).train(0, logdir="untrained", quiet=True)
    untrained = outcome("untrained")[0]
    assert all(np.array_equal(x, untrained[k]) for k, x in weights(0).items())
    assert not any(np.array_equal(x, untrained[k]) for k, x in weights(0.25).items())


class Coach:
    """Has state, reads episodes and metrics, and changes both the rate and the environment."""

    every = 13

    def __init__(self, fails_at=None):
        self.calls, self.fails_at = 0, fails_at

    def __call__(self, event):
        if event.step == self.fails_at:
            raise ZeroDivisionError("the coach's own")
        self.calls += 1
        event.set_lr(0.01 / self.calls)
        event.set_env(pay_scale=float(self.calls))
        event.log(
            calls=self.calls, ended=len(event.episodes), seen=event.metrics.get("eval_return", 0)
        )

    def state_dict(self):
        return {"calls": self.calls}

    def load_state_dict(self, state):
        self.calls = state["calls"]


def in_a_vector():
    return gym.vector.SyncVectorEnv([lambda: gym.wrappers.TimeLimit(Paying(), 9)] * 2)


@pytest.mark.parametrize(
    ("env", "settings"), [(Paying, {}), (Paying, {"num_envs": 2, "workers": 2}), (in_a_vector, {})]
)
def test_attributes_reach_every_environment_at_once(env, settings):
    agent = quick("dqn", env, n_step=1, **settings)
    agent.train(8, quiet=True, callbacks=[every(4, lambda event: event.set_env(pay_scale=7.0))])
    assert (
        agent.learner.memory.columns.gather(list(range(8)))["reward"].tolist() == [1] * 4 + [7] * 4
    )
    with pytest.raises(UsageError, match="no attribute 'pay_scal'"):
        agent.train(20, quiet=True, callbacks=[every(1, lambda event: event.set_env(pay_scal=1))])


@pytest.mark.parametrize("how", ["stop", "error"])
@pytest.mark.parametrize(("name", "num_envs"), [("dqn", 1), ("ppo", 3)])
def test_a_steered_run_resumes_exactly(name, num_envs, how, backend_name, caplog):
    settings = {"final_step": 110, "evaluate_interval": 26, "num_envs": num_envs}
    settings |= {"backend": backend_name, "log_interval": 20}
    quick(name, Paying, **settings).train(logdir="whole", quiet=True, callbacks=[Coach()])
    agent = quick(name, Paying, **settings)
    if how == "stop":
        stop = every(54, lambda event: event.stop())
        agent.train(logdir="run", quiet=True, callbacks=[Coach(), stop])
    else:
        with pytest.raises(ZeroDivisionError):
            agent.train(logdir="run", quiet=True, callbacks=[Coach(fails_at=52)])
    coach = Coach()
    twinrl.resume("run", quiet=True, callbacks=[coach])
    assert coach.calls == 8
    assert_equal(outcome("run"), outcome("whole"))
    assert "not an exact" not in caplog.text
    stored = json.loads(Path("run/config.json").read_text())["settings"]
    assert stored["lr"] == quick(name, Paying).config.lr


def test_a_changed_instance_comes_back_from_an_evaluation_as_it_was(caplog):
    agents = [quick("dqn", Paying(), evaluate_interval=n) for n in (0, 14)]
    for agent in agents:
        agent.train(60, quiet=True, callbacks=[Coach()])
    assert_equal(*(agent.q.state() for agent in agents))
    assert not caplog.text


def test_a_resume_without_the_callback_is_refused_and_keeps_its_state():
    quick("dqn", Paying).train(30, logdir="run", quiet=True, callbacks=[Coach()])
    with pytest.raises(UsageError, match="callbacks that it now lacks: Coach"):
        twinrl.resume("run", final_step=35, quiet=True)
    coach = Coach()
    twinrl.resume("run", final_step=40, quiet=True, callbacks=[coach])
    assert coach.calls == 3


class Unstorable(Coach):
    def state_dict(self):
        return {"file": Path()}


@pytest.mark.parametrize(
    ("callback", "message"),
    [
        (Coach, "a function, or an object"),
        ("stop", "a function, or an object"),
        (every(0.5, print), "whole number of steps"),
        (Unstorable(), r"Unstorable.state_dict\(\) holds"),
        (lambda event: event.log(eval_return=1), "cannot log 'eval_return'"),
        (lambda event: event.log(epsilon=1), "cannot log 'epsilon'"),
        (lambda event: event.log(mood="good"), "must be one number"),
        (lambda event: event.metrics.update(mine=1), "use event.log"),
        (lambda event: event.set_lr(-1), "at least 0"),
        (lambda event: event.set_env(length=object()), "the attribute length holds"),
        (lambda event: event.agent.train(), "cannot call train"),
    ],
)
def test_mistakes_are_named(callback, message):
    with pytest.raises(UsageError, match=message):
        quick("dqn", Coin).train(10, quiet=True, callbacks=[callback])
