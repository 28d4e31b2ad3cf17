"""What `Agent` does for every algorithm."""

import dataclasses
import gc
import types

import numpy as np
import pytest
from numpy.testing import assert_allclose
from short_runs import short
from toy_envs import Counter

import twinrl as package
from twinrl.algorithms import find
from twinrl.algorithms.dqn import DQN
from twinrl.common.learners.optimization import OptimizerConfig
from twinrl.errors import NonFiniteError, UsageError

FAMILIES = ["dqn", "bootstrapped_dqn", "lookahead", "pqn", "ppo", "ddpg", "sac"]
every_family = pytest.mark.parametrize("name", FAMILIES)


def configs_held_by(agent):
    seen, waiting = {}, [agent]
    while waiting:
        item = waiting.pop()
        if id(item) not in seen and not isinstance(item, type | types.ModuleType):
            seen[id(item)] = item
            is_function = isinstance(item, types.FunctionType)
            waiting += (item.__closure__ or ()) if is_function else gc.get_referents(item)
    return [item for item in seen.values() if isinstance(item, OptimizerConfig)]


@every_family
def test_there_is_one_copy_of_the_config(name):
    agent = find(name)(**short(name))
    agent.train(40, quiet=True)
    assert configs_held_by(agent) == [agent.config]


def test_the_config_cannot_be_replaced():
    agent = DQN("CartPole-v1")
    with pytest.raises(AttributeError):
        agent.config = dataclasses.replace(agent.config, lr=0.01)


@pytest.mark.parametrize(("name", "env"), [("rainbow", "Acrobot-v1"), ("ppo", "Pendulum-v1")])
def test_a_batch_is_acted_on_in_few_calls_and_as_its_rows_would_be(name, env, backend_name):
    sizes = []

    def network(layers, obs):
        sizes.append(obs.shape[0])
        return layers.dense("hidden", obs, 8)

    agent = find(name)(env, backend=backend_name, network=network)
    obs = np.random.default_rng(0).standard_normal((300, *agent.env_spec.example.shape))
    one_by_one = [agent.act(row) for row in obs]
    sizes.clear()
    for count in (300, 5, 7):
        assert_allclose(agent.act(obs[:count]), one_by_one[:count], atol=1e-6)
    assert sizes == [256, 8]


def test_each_row_of_a_batch_has_its_own_mask():
    agent = DQN("Masked-v0")
    assert agent.act([[1]] * 3, mask=np.eye(3)).tolist() == [0, 1, 2]
    with pytest.raises(UsageError, match="3 observations need as many masks, not 1"):
        agent.act([[1]] * 3, mask=[[1, 0, 0]])


@pytest.fixture
def open_counters(monkeypatch):
    """The Counters that have been made and not closed."""
    found, make = set(), Counter.__init__
    monkeypatch.setattr(Counter, "__init__", lambda env, **kw: found.add(env) or make(env, **kw))
    monkeypatch.setattr(Counter, "close", lambda env: found.remove(env))
    return found


def test_closing_closes_every_environment_and_ends_training_alone(open_counters):
    with DQN("Counter-v0", num_envs=3) as agent:
        agent.train(10, quiet=True)
        assert len(open_counters) == 3
    agent.close()
    assert agent.evaluate(2).returns == [3, 3]
    agent.save("weights.safetensors")
    with pytest.raises(UsageError, match="have been closed"):
        agent.train(20)
    assert not open_counters


def test_commands_close_their_environments_after_errors_too(twinrl, open_counters):
    counter = """--env Counter-v0 --env-kwargs '{"lengths": [9], "bad_obs_at": 5}' --num-envs 2"""
    assert twinrl(f"dqn {counter} --final-step 4 --evaluate-interval 0 --logdir run").status == 0
    assert twinrl("resume run --final-step 6").status == 0
    assert twinrl("eval run").status == 1
    assert twinrl(f"dqn {counter} --logdir failed").status == 1
    with pytest.raises(NonFiniteError):
        package.resume("run", final_step=20)
    assert not open_counters


def test_what_is_said_at_the_start_goes_through_logging(caplog, capsys):
    agent = DQN("CartPole-v1", final_step=0)
    with caplog.at_level("INFO", "twinrl"):
        agent.train(quiet=True)
    assert "a full replay buffer takes" in caplog.text
    assert capsys.readouterr().out == ""
    agent.train()
    assert "a full replay buffer takes" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("td3", "--no-symmetries --no-vector-atari --preprocess standard"),
        ("bootstrapped_dqn", "--env CartPole-v1 --no-munchausen"),
    ],
)
def test_a_flag_that_repeats_what_holds_anyway_is_accepted_but_not_listed(twinrl, name, flags):
    assert twinrl(f"{name} {flags} --final-step 0").status == 0
    for word in ("symmetries", "atari", "preprocess") if name == "td3" else ["munchausen"]:
        assert word not in twinrl(f"{name} --help").out.lower()
        assert word in twinrl("dqn --help").out
