"""What --policy-lag computes. The last tests have a real process."""

import copy
import os
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from collecting import InThisProcess
from memory_envs import Errand, errands
from numpy.testing import assert_allclose, assert_equal
from short_runs import ATARI, CONTINUOUS_GOALS, PENDULUM, short
from toy_games import TICTACTOE
from user_envs import Coin, Paying, normalized_climb
from watching import outcome, stored

import twinrl
from twinrl import kit
from twinrl.algorithms import find
from twinrl.algorithms.dqn import DQN
from twinrl.algorithms.ppo import PPO
from twinrl.backends import Spec
from twinrl.common.distributed import remote
from twinrl.common.runs.experiments import identity
from twinrl.errors import UsageError


@pytest.fixture
def _here(monkeypatch):
    monkeypatch.setattr(remote, "LocalHost", InThisProcess)


here = pytest.mark.usefixtures("_here")


def trained(name, logdir=None, callbacks=(), **settings):
    with find(name)(**short(name, **{"policy_lag": 1} | settings)) as agent:
        agent.train(quiet=True, logdir=logdir, callbacks=callbacks)
    return agent


def every(steps, action):
    def callback(event):
        action(event)

    callback.every = steps
    return callback


def signature(network):
    return sum(float(x.sum()) for x in network.state().values())


class Signed(kit.PolicyWrapper):
    """Each step says which weights chose its action."""

    extras = {"signature": Spec(())}  # noqa: RUF012

    def __init__(self, policy, network):
        super().__init__(policy)
        self.network = network

    def act(self, obs, mask, state, mode):
        extras = {"signature": np.full(len(obs), signature(self.network), np.float32)}
        return self.policy.act(obs, mask, state, mode)._replace(extras=extras)


class SigningDQN(DQN):
    def make_policy(self):
        return Signed(super().make_policy(), self.q)


@here
@pytest.mark.parametrize(("lag", "interval", "period"), [(1, 2, 2), (3, 1, 2), (1, 6, 6)])
def test_a_round_is_played_by_the_weights_of_so_many_rounds_before(lag, interval, period):
    settings = {"num_envs": 2, "n_step": 1, "update_start": 0, "buffer_size": 100, "final_step": 60}
    with SigningDQN(**short("dqn", policy_lag=lag, update_interval=interval, **settings)) as agent:
        fresh = [signature(agent.q)]
        agent.train(
            quiet=True, callbacks=[every(period, lambda _: fresh.append(signature(agent.q)))]
        )
    assert len(set(fresh)) > 5
    expected = [fresh[max(step // period - lag, 0)] for step in range(60)]
    assert_equal(stored(agent)["signature"], np.float32(expected))


def rollouts_of(agent, count):
    """Each as its losses get it, with a copy of the agent from before it was learnt from."""
    found, prepare = [], agent.learner.prepared_rollout

    def noting():
        agent.save(f"{len(found)}.safetensors")
        found.append(copy.deepcopy(dict(whole := prepare())))
        return whole

    agent.learner.prepared_rollout = noting
    agent.train(count * agent.learner.memory.size, quiet=True)
    return found


@here
def test_ppos_ratio_is_to_the_policy_that_acted(backend_name):
    settings = short("ppo", backend=backend_name, lr=0.02, final_step=200, lr_duration=200)
    settings |= dict.fromkeys(["normalize_advantages", "normalize_obs", "normalize_rewards"], False)
    with PPO(**settings, policy_lag=1) as agent:
        rollouts = rollouts_of(agent, 4)
    for number, whole in enumerate(rollouts):
        chances = []
        for older in (max(number - 1, 0), number):
            with PPO(**settings) as earlier:
                earlier.load(f"{older}.safetensors")
                every_action = earlier.action_probabilities(whole["obs"])
                values = earlier.state_values(whole["obs"])
            chances.append(every_action[range(len(every_action)), whole["action"]])
        assert_allclose(np.exp(whole["acted_log_prob"]), chances[0], rtol=1e-5)
        assert_allclose(np.exp(whole["old_log_prob"]), chances[1], rtol=1e-5)
        assert number == 0 or not np.allclose(*chances, rtol=1e-3)
        # So that the loss, whose ratio is to the newer policy, has that to the older one.
        importance = np.minimum(chances[1] / chances[0], 2)
        assert_allclose(whole["advantage"], (whole["target"] - values) * importance, atol=1e-4)


@here
@pytest.mark.parametrize("env", [PENDULUM, {"env": Errand, "env_kwargs": {"actions": "composite"}}])
def test_the_first_rollout_is_prepared_as_it_is_without_a_lag(env, monkeypatch):
    """Its weights are still the learner's, and one collector draws the same numbers."""
    monkeypatch.setattr(remote, "RayHosts", InThisProcess)
    settings = short("ppo", **env, noise_correlation=0.6, normalize_obs=False, log_std=-0.7)
    with PPO(**settings, policy_lag=1) as lagging, PPO(**settings, collectors=1) as fresh:
        (found,), (expected,) = rollouts_of(lagging, 1), rollouts_of(fresh, 1)
    for name in ("action", "acted_log_prob", "advantage"):
        assert_allclose(found[name], expected[name], rtol=1e-5, atol=1e-6)


@here
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("ppo", {"env": Errand, "env_kwargs": None, "recurrent": "gru", "recurrent_size": 6}),
        ("ppo", {"env": normalized_climb, "env_kwargs": None, "policy_lag": 2}),
        ("pqn", {}),
        ("bootstrapped_dqn", {"epsilon": 0.1, "policy_lag": 3}),
        ("ddpg", {"noise": "ou", "collector_steps": 4}),
        ("sac", CONTINUOUS_GOALS | {"hindsight": "future"}),
    ],
)
def test_a_run_stopped_within_a_round_resumes_exactly(name, settings, caplog):
    trained(name, "whole", **settings)
    trained(name, "parts", [every(31, lambda event: event.stop())], **settings)
    twinrl.resume("parts", quiet=True).close()
    assert_equal(outcome("parts"), outcome("whole"))
    assert "exact" not in caplog.text


@here
def test_a_finished_run_goes_on_as_a_longer_one_would_have(backend_name):
    trained("ppo", "whole", backend=backend_name)
    trained("ppo", "parts", backend=backend_name, final_step=24, log_interval=7)
    twinrl.resume("parts", quiet=True, final_step=70).close()
    assert_equal(outcome("parts")[0], outcome("whole")[0])


@here
def test_attributes_reach_the_steps_that_have_yet_to_be_ordered():
    raise_pay = every(7, lambda event: event.set_env(pay_scale=7.0))
    settings = {"env": Paying, "env_kwargs": None, "n_step": 1, "collector_steps": 1}
    agent = trained("dqn", callbacks=[raise_pay], final_step=18, **settings)
    assert stored(agent)["reward"].tolist() == [1] * 12 + [7] * 6


@here
def test_the_backends_agree(twinrl):
    pytest.importorskip("nnabla")
    flags = "--hidden 8 --num-envs 2 --rollout-steps 16 --batch-size 8 --epochs 1 --free-updates 10"
    assert "PASSED" in twinrl(f"parity ppo --env Pendulum-v1 --policy-lag 1 {flags}").out


def test_runs_with_other_lags_or_periods_are_other_experiments():
    def of(**settings):
        return identity({"settings": settings})

    assert of() == of(policy_lag=0, collector_steps=5) != of(policy_lag=1)
    assert of(policy_lag=1, collector_steps=5) != of(policy_lag=1, collector_steps=6)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("dqn", {"render": True}, "--render cannot show .* under --policy-lag"),
        ("dqn", {"vectorize": True}, "--policy-lag cannot be used with --vectorize"),
        ("dqn", ATARI | {"vector_atari": True}, "--policy-lag cannot .* --no-vector-atari"),
        ("dqn", {"env": Coin(), "env_kwargs": None}, "--policy-lag needs new copies"),
        ("dqn", {"env": lambda: errands("NextStep"), "env_kwargs": None}, "--policy-lag .* vector"),
        ("ppo", {"env": TICTACTOE, "env_kwargs": None}, "--policy-lag"),
        ("lookahead", {}, "cannot use --policy-lag"),
        ("bc", {}, "--policy-lag does not apply to bc"),
    ],
)
def test_what_cannot_work_is_refused(name, settings, message):
    with pytest.raises(UsageError, match=message):
        find(name)(**short(name, **settings) | {"policy_lag": 1})


def test_a_presets_lag_gives_way_to_what_needs_this_process():
    class Lagging(DQN):
        presets = {"vector": DQN.presets["vector"] | {"policy_lag": 1}}  # noqa: RUF012

    cases = [{}, {"render": True}, {"vectorize": True}, {"env": Coin()}]
    lags = [Lagging.resolve({"env": "CartPole-v1"} | x)[0].policy_lag for x in cases]
    assert lags == [1, 0, 0, 0]


class Frail(Coin):
    """While a file of that name exists, its twelfth step dies, fails, or is the first slow one."""

    steps = 0

    def pay(self, action):
        self.steps += 1
        if self.steps == 12 and Path("die").exists():
            Path("die").unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        if self.steps == 12 and Path("fail").exists():
            raise OSError("the simulator has gone")
        if self.steps >= 12 and Path("dawdle").exists():
            Path(f"step {self.steps}").touch()
            time.sleep(0.2)
        return super().pay(action)

    def state_dict(self):
        return {"steps": self.steps}

    def load_state_dict(self, state):
        self.steps = state["steps"]

    def close(self):
        Path(f"closed by {os.getpid()}").touch()


# A process starts sooner on nnabla.
FRAIL = {"env": Frail, "env_kwargs": None, "backend": "nnabla"}


def in_this_process(**settings):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(remote, "LocalHost", InThisProcess)
        trained("dqn", "expected", **settings)
    return outcome("expected")


@pytest.mark.nnabla
def test_the_process_is_replaced_if_it_dies(caplog):
    expected = in_this_process(**FRAIL, policy_lag=2)
    Path("die").touch()
    trained("dqn", "run", **FRAIL, policy_lag=2)
    assert "has died, and a new one takes its place" in caplog.text
    assert_equal(outcome("run"), expected)


@pytest.mark.nnabla
def test_an_error_there_is_saved_and_workers_change_nothing():
    expected = in_this_process(**FRAIL)
    Path("fail").touch()
    with pytest.raises(OSError, match="the simulator has gone"):
        trained("dqn", "run", **FRAIL)
    Path("fail").unlink()
    twinrl.resume("run", quiet=True, workers=1).close()
    assert_equal(outcome("run"), expected)


@pytest.mark.nnabla
def test_it_plays_while_the_learner_is_elsewhere_and_closes_without_finishing():
    Path("dawdle").touch()
    settings = FRAIL | {"num_envs": 1, "rollout_steps": 11, "batch_size": 11, "policy_lag": 9}
    with PPO(**short("ppo", **settings)) as agent:
        agent.train(11, quiet=True)
        deadline = time.monotonic() + 60
        while not Path("step 13").exists():
            assert time.monotonic() < deadline
            time.sleep(0.01)
    assert not Path("step 110").exists()
    assert len(list(Path().glob("closed by *"))) == 2
