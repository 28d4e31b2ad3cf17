"""Ids, instances and functions; wrappers; who closes what; and runs without their environments."""

import collections
import functools
import gc
import json
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_equal
from user_envs import Coin, Counted, quick, trained
from watching import timeless

import twinrl as package
from twinrl.common.runs.metrics import read_metrics
from twinrl.errors import UsageError


@pytest.fixture
def open_copies():
    gc.collect()
    Counted.open_copies.clear()
    return Counted.open_copies


@pytest.mark.parametrize("name", ["dqn", "ppo"])
def test_every_way_to_name_an_environment_gives_the_same_run(name):
    ways = ["CoinToss-v0", "user_envs:CoinToss-v0", "user_envs:Coin", Coin, lambda: Coin(), Coin()]
    settings = {"num_envs": 1, "evaluate_interval": 23}
    first, *others = (trained(name, env, 100, **settings) for env in ways)
    for other in others:
        assert_equal(other.state(), first.state())


def test_a_modules_own_class_goes_before_gymnasiums_namesake(monkeypatch):
    monkeypatch.setattr("user_envs.CartPole", Coin, raising=False)
    assert isinstance(quick("dqn", "user_envs:CartPole").make_env(), Coin)


def test_an_instance_is_one_environment_and_stays_open(open_copies):
    own = Counted()
    with trained("ppo", own, 64, evaluate_interval=30) as agent:
        assert (agent.config.num_envs, agent.config.env) == (1, "<Counted>")
        assert agent.make_env() is own
    assert len(agent.evaluate().returns) == 2
    assert open_copies == [own]


def test_a_function_that_returns_one_instance_is_that_instance(open_copies):
    own = Counted()
    with trained("ppo", lambda: gym.wrappers.TimeLimit(own, 9), 64, evaluate_interval=30) as agent:
        assert agent.config.num_envs == 1
    assert open_copies == [own]


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (Coin(), {"num_envs": 4}, "--num-envs 4 needs new copies of <Coin>"),
        (Coin(), {"workers": 1}, "--workers needs new copies"),
        (Coin(), {"env_kwargs": {"a": 1}}, "--env-kwargs cannot be passed to <Coin>"),
        (42, {}, "env is 42, which is not a Gymnasium environment"),
        (lambda: None, {}, "gives is None, which is not a Gymnasium"),
        (gym.Env(), {}, "the observation_space of <Env> is None"),
        ("user_envs:nothing", {}, "Nor does user_envs define nothing"),
        ("user_envs.py:Coin", {}, "has no .py"),
        (Coin, {"wrapper": "user_envs:Nothing"}, "cannot import the wrapper"),
        (Coin, {"wrapper": gym.wrappers.TimeLimit}, "cannot wrap .* in .*TimeLimit: TypeError"),
        (Coin, {"wrapper": lambda env: None}, "what the wrapper <lambda> gives is None"),
        (Coin, {"eval_env": "CartPole-v1"}, r"space of CartPole-v1 has shape = \[4\], not \[2\]"),
        ("ALE/Pong-v5", {"frame_stack": 2}, "stacks 4 frames"),
    ],
)
def test_what_cannot_work_is_refused_by_name(env, settings, message):
    with pytest.raises(UsageError, match=message):
        quick("ppo", env, **settings)


def test_playing_in_an_instance_between_calls_never_joins_two_episodes(caplog):
    own = gym.make("Counter-v0", lengths=[9])
    agent = trained("dqn", own, 3, n_step=1)
    agent.train(5, quiet=True)
    own.reset(seed=1)
    own.step(0)
    agent.train(8, quiet=True)
    columns = agent.learner.memory.columns.arrays
    assert columns["obs"][:8, 0].tolist() == [100, 101, 102, 103, 104, 300, 301, 302]
    assert_equal(columns["next_obs"][:8], columns["obs"][:8] + 1)
    assert "warning" not in caplog.text


def test_wrappers_go_on_in_order_from_the_command_line_and_are_there_on_loading(twinrl):
    flags = "--wrapper user_envs:RisingPay --wrapper gymnasium.wrappers:FlattenObservation"
    assert twinrl(f"dqn --env user_envs:Coin {flags} --final-step 9 --logdir run").status == 0
    assert str(package.load("run").make_env()) == "<FlattenObservation<RisingPay<Coin instance>>>"
    assert twinrl("eval run").status == 0


def test_an_eval_env_is_evaluated_in_and_stays_the_users(open_copies):
    own = Counted()
    own.length = 2
    with quick("dqn", Coin, eval_env=own) as agent:
        assert [episode["length"] for episode in agent.evaluate().episodes] == [2, 2]
    assert open_copies == [own]


@pytest.mark.parametrize("flags", ["--num-envs 4", """--env-kwargs '{"alone": true}'"""])
@pytest.mark.parametrize("env", ["CountedCoin-v0", "user_envs:Counted"])
def test_every_environment_that_is_made_is_closed(twinrl, open_copies, env, flags):
    train = f"ppo --env {env} {flags} --final-step 40 --evaluate-interval 30 --logdir run"
    for line in (train, "resume run --final-step 50", "eval run"):
        assert (twinrl(line).status, open_copies) == (0, [])


def test_they_are_closed_after_errors_too(twinrl, open_copies):
    assert twinrl("""ppo --env CountedCoin-v0 --env-kwargs '{"fails_at": 2}' """).status == 1
    assert twinrl("ppo --env CountedCoin-v0 --wrapper gymnasium.wrappers:TimeLimit").status == 2
    result = twinrl("""ppo --env CountedCoin-v0 --env-kwargs '{"alone": true}' --num-envs 2""")
    assert "If only one copy can be open, use --num-envs 1" in result.err
    assert not open_copies


def test_python_closes_them_after_an_error_and_when_an_agent_is_dropped(open_copies):
    agent = quick("ppo", Counted, env_kwargs={"fails_at": 2})
    with pytest.raises(ConnectionError):
        agent.train(quiet=True)
    assert not open_copies
    trained("ppo", Counted, 5)
    gc.collect()
    assert not open_copies


@pytest.mark.parametrize("name", ["dqn", "ppo"])
def test_a_simulator_with_one_copy_trains_as_if_it_had_many(name, open_copies):
    settings = {"evaluate_interval": 33}
    alone = functools.partial(Counted, alone=True)
    with trained(name, alone, 100, "alone", **settings) as agent:
        state = agent.state()
    with trained(name, Counted, 100, "many", num_envs=1, **settings) as agent:
        assert_equal(state, agent.state())
    assert_equal(*(timeless(read_metrics(Path(run))) for run in ("alone", "many")))


def test_keywords_reach_every_copy_as_they_were_given():
    given = {"prices": {0: 1.0, 1: 1.0}, "goal": (1, 2), "history": []}
    agent = trained("ppo", "Priced-v0", 40, "run", env_kwargs=given, num_envs=2)
    assert agent.evaluate().returns == package.load("run").evaluate().returns == [5, 5]
    assert package.resume("run", final_step=50, quiet=True).config.env_kwargs == given
    assert given["history"] == []


def test_a_keyword_that_would_come_back_as_another_type_is_refused():
    given = {"prices": collections.OrderedDict({0: 1.0, 1: 1.0}), "goal": (1, 2)}
    with pytest.raises(UsageError, match="would get this OrderedDict back as something else"):
        trained("dqn", "Priced-v0", 1, "run", env_kwargs=given)


HANDS = """
import gymnasium as gym, numpy as np, user_envs

class Hands(user_envs.Coin):
    observation_space = gym.spaces.Dict([(key, gym.spaces.Box(0, 1, (1,))) for key in {keys}])

    def show(self):
        return dict(left=np.float32([self.side]), right=np.float32([0]))
"""


def write_hands(*keys):
    sys.modules.pop("hands", None)
    Path("hands.py").write_text(HANDS.format(keys=keys))


@pytest.fixture
def hands_run(twinrl, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    write_hands("left", "right")
    assert twinrl("dqn --env hands:Hands --final-step 20 --logdir run").status == 0


def test_a_run_acts_and_exports_without_its_environments_code(twinrl, hands_run):
    obs = {"left": [1], "right": [0]}
    before = package.load("run").q_values(obs)
    del sys.modules["hands"]
    Path("hands.py").unlink()
    assert_allclose(package.load("run").q_values(obs), before)
    assert twinrl("export run --format onnx --output policy.onnx").status == 0
    assert "unknown environment 'hands:Hands'" in twinrl("eval run").err


@pytest.mark.parametrize("only_text", [False, True])
def test_changed_spaces_are_refused_and_the_record_stays(twinrl, hands_run, only_text):
    path = Path("run/config.json")
    if only_text:
        config = json.loads(path.read_text())
        del config["environment"]["spaces"]
        path.write_text(json.dumps(config))
    before = path.read_text()
    write_hands("right", "left")
    for line in ("eval run", "resume run --final-step 30"):
        status, _, err = twinrl(line)
        assert (status, err.index("'right'") < err.index("'left'")) == (2, True)
    assert path.read_text() == before


@pytest.mark.parametrize(
    ("attribute", "space", "message"),
    [
        ("observation_space", spaces.Box(0, 1, (3,)), r"has shape = \[3\], not \[2\]"),
        ("observation_space", spaces.Box(0, 1, (2,), np.uint8), "has dtype = 'uint8'"),
        ("action_space", spaces.Discrete(3), "the action space of <Coin> has n = 3, not 2"),
        ("action_space", spaces.MultiBinary(1), "has type = 'MultiBinary', not 'Discrete'"),
    ],
)
def test_a_given_environment_with_other_spaces_is_refused(attribute, space, message):
    trained("dqn", Coin(), 5, "run")
    other = Coin()
    setattr(other, attribute, space)
    for open_run in (package.load, package.resume):
        with pytest.raises(UsageError, match=message):
            open_run("run", env=other)


def test_a_run_on_an_instance_goes_on_with_another(twinrl):
    trained("ppo", Coin(), 43, "run")
    with pytest.raises(UsageError, match=r"<Coin> was given from Python.* env="):
        package.resume("run")
    resumed = package.resume("run", env=Coin(), final_step=90, quiet=True)
    assert_equal(resumed.state(), trained("ppo", Coin(), 90).state())
    assert package.load("run", env=Coin()).evaluate().returns == resumed.evaluate().returns
    assert twinrl("eval run --env user_envs:Coin").status == 0
    assert twinrl("resume run --env user_envs:Coin --final-step 99").status == 0


def test_a_run_on_many_copies_is_evaluated_on_one_instance():
    returns = trained("ppo", Coin, 32, "run").evaluate().returns
    assert package.load("run", env=Coin()).evaluate().returns == returns


@pytest.mark.parametrize("source", ["numpy", "python", "own", "space", "unseeded", "seeded"])
def test_chance_that_the_seed_does_not_reach_is_warned_of_once(source, caplog):
    trained("ppo", "user_envs:Careless", 64, env_kwargs={"source": source}, num_envs=2)
    assert caplog.text.count("draw from self.np_random") == (source != "seeded")
