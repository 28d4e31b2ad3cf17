"""What --collectors compute. With --cluster, every test here is run on Ray as well."""

import copy
import sys
import threading
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from collecting import InThisProcess
from memory_envs import Errand, errands
from numpy.testing import assert_allclose, assert_equal
from recorded import random_play
from short_runs import ATARI, CONTINUOUS_GOALS, short
from user_envs import Coin, Paying, normalized_climb

import twinrl
from twinrl.algorithms import find
from twinrl.backends import Network
from twinrl.backends.network import named_weights
from twinrl.common.distributed import remote
from twinrl.common.distributed.hosts import connection
from twinrl.common.runs.metrics import read_metrics
from twinrl.errors import NonFiniteError, UsageError

COIN = {"env": Coin, "env_kwargs": None}


class Wave(gym.Env):
    """It has no chance. It shows a sine, and charges for missing its sign."""

    observation_space, action_space = gym.spaces.Box(-1, 1, (1,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.time = 1
        return np.sin([self.time], dtype=np.float32), {}

    def step(self, action):
        reward, self.time = -float(action != (np.sin(self.time) > 0)), self.time + 1
        return np.sin([self.time], dtype=np.float32), reward, self.time == 9, False, {}


WAVE = {"env": Wave, "env_kwargs": None, "epsilon": 0}


@pytest.fixture(scope="module")
def ray():
    with connection.shared(None):
        yield


@pytest.fixture(params=["here", pytest.param("ray", marks=pytest.mark.cluster)])
def hosts(request, monkeypatch):
    if request.param == "ray":
        request.getfixturevalue("ray")
    else:
        monkeypatch.setattr(remote, "RayHosts", InThisProcess)
    return request.param


def make(name, **settings):
    """Three environments, so that the two collectors have unequal shares."""
    return find(name)(**short(name, **{"collectors": 2} | settings))


def trained(name, steps=None, callbacks=(), logdir=None, **settings):
    with make(name, **settings) as agent:
        agent.train(steps, quiet=True, callbacks=callbacks, logdir=logdir)
    return agent


def weights(agent):
    return named_weights(agent.builder.parts.of_type(Network))


def stored(agent, column):
    return agent.learner.memory.columns.gather(list(range(len(agent.learner.memory))))[column]


def at(step, action):
    def callback(event):
        if event.step == step:
            action(event)

    callback.every = step
    return callback


def logged(run):
    return [line | {"time": 0, "steps_per_second": 0} for line in read_metrics(Path(run))]


def errand(**keywords):
    return {"env": Errand, "env_kwargs": keywords}


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("ppo", errand(camera=True) | {"recurrent": "gru", "recurrent_size": 6}),
        ("ppo", {"env": normalized_climb, "env_kwargs": None, "normalize_obs": True}),
        ("pqn", {}),
        ("ppo", {"policy_lag": 1}),
        ("dqn", {"policy_lag": 2, "collector_steps": 2}),
        ("rainbow", errand() | {"network": "toy_envs:one_layer", "frame_stack": 2}),
        ("bootstrapped_dqn", {"epsilon": 0.1}),
        ("r2d2", errand()),
        ("ddpg", {"noise": "ou"}),
        ("sac", CONTINUOUS_GOALS | {"hindsight": "future"}),
        pytest.param("dqn", ATARI, marks=pytest.mark.cluster),
    ],
)
def test_a_run_stopped_within_a_round_resumes_exactly(hosts, name, settings, caplog):
    """Its stop also cuts the requests elsewhere, which must not matter."""
    whole = trained(name, logdir="whole", **settings)
    trained(name, logdir="parts", callbacks=[at(31, lambda event: event.stop())], **settings)
    with twinrl.resume("parts", quiet=True) as resumed:
        assert_equal(weights(resumed), weights(whole))
    assert logged("parts") == logged("whole")
    assert "exact" not in caplog.text


def test_steps_that_were_played_ahead_are_saved(hosts):
    whole = trained("dqn", log_interval=70)
    assert trained("dqn", log_interval=70, episodes=1, logdir="run").step < 42
    with twinrl.resume("run", quiet=True, final_step=70) as resumed:
        assert_equal(weights(resumed), weights(whole))


def test_a_stop_need_not_wait_for_the_collectors(hosts):
    class Slow(Coin):
        def pay(self, action):
            threading.Event().wait(0.1 if hosts == "ray" else 0)
            return super().pay(action)

    settings = {"env": Slow, "env_kwargs": None}
    with make("dqn", **settings) as agent:
        crew = agent.source.open()
        collect = crew.collect
        crew.collect = lambda give_way: (agent.trainer.request_stop(), collect(give_way))
        agent.train(quiet=True)
        assert agent.step == 0
        crew.collect = collect
        agent.train(quiet=True)
    assert_equal(weights(agent), weights(trained("dqn", **COIN)))


@pytest.mark.parametrize("name", ["dqn", "pqn"])
def test_they_play_as_the_learner_would_have(hosts, name):
    """Without any chance in the policy or the environment, fresh weights give the same run."""
    settings = WAVE | {"lr": 0.05, "final_step": 150}
    fresh = {"collector_steps": 1} if name == "dqn" else {}
    alone = trained(name, collectors=0, **settings)
    assert_equal(weights(trained(name, **settings, **fresh)), weights(alone))
    if name == "dqn":
        lagging = trained(name, collector_steps=30, **settings)
        assert set(stored(alone, "action")) == {0, 1}
        assert stored(lagging, "action").tolist() != stored(alone, "action").tolist()


def test_schedules_follow_the_whole_run(hosts):
    for collectors in (0, 2):
        trained("dqn", collectors=collectors, epsilon_wait=0, logdir=str(collectors))
    alone, shared = ([x["epsilon"] for x in logged(run) if "epsilon" in x] for run in "02")
    assert len(set(alone)) > 2
    assert_allclose(shared, alone)


def test_each_has_its_own_episodes_and_its_own_exploration(hosts):
    agent = trained("sac", 20, num_envs=2, n_step=1)
    for column in ("obs", "action"):
        assert not np.isin(stored(agent, column)[::2], stored(agent, column)[1::2]).any()


def test_noise_starts_afresh_with_each_episode(hosts):
    def noise_after(steps):
        with make("ddpg", noise="ou", update_start=0, num_envs=2) as agent:
            agent.train(steps, quiet=True)
            return [own["action noise"]["x"].item() for own in agent.source.state()["players"]]

    assert all(noise_after(20))
    assert not any(noise_after(22))


def test_attributes_reach_every_environment_from_the_next_round(hosts):
    raise_pay = at(7, lambda event: event.set_env(pay_scale=7.0))
    agent = trained("dqn", 18, [raise_pay], env=Paying, env_kwargs=None, n_step=1)
    assert stored(agent, "reward").tolist() == [1] * 9 + [7] * 9


def test_loaded_weights_are_sent_at_once(hosts):
    settings = WAVE | {"n_step": 1}
    with make("dqn", **settings, update_start=99) as agent:
        with make("dqn", **settings) as other:
            state = other.q.state()
            other.q.load_state({k: -x if k in list(state)[-2:] else x for k, x in state.items()})
            other.save("other.safetensors")
        agent.train(6, quiet=True)
        agent.load("other.safetensors")
        agent.train(12, quiet=True)
    obs, actions = stored(agent, "obs"), stored(agent, "action")
    assert (agent.act(obs) == actions).tolist() == [False] * 6 + [True] * 6


def test_an_info_that_is_filled_again_keeps_each_steps_values(hosts):
    class Reusing(Coin):
        def step(self, action):
            self.own = getattr(self, "own", {"count": 0})
            self.own["count"] += 1
            return *super().step(action)[:4], self.own

    with make("dqn", env=Reusing, env_kwargs=None) as agent:
        rounds = [agent.source.take(9) for _ in range(3)]
    assert [[x["count"] for x in steps.next_infos] for steps in rounds] == [
        [1, 1, 1],
        [2, 2, 2],
        [3, 3, 3],
    ]


def test_a_dataset_fills_the_buffer_and_a_copy_goes_on_alike(hosts):
    dataset = random_play("Pendulum-v1", 30, evaluate_max_steps=9)
    with make("td3", dataset=dataset, normalize_obs=True) as agent:
        agent.train(31, quiet=True)
        assert len(agent.learner.memory) > 31
        with copy.deepcopy(agent) as twin:
            for each in (agent, twin):
                each.train(quiet=True)
    assert_equal(weights(twin), weights(agent))


def test_a_run_opens_without_ray_and_has_its_normalisers(hosts, monkeypatch):
    trained("ppo", env=normalized_climb, env_kwargs=None, logdir="run")
    monkeypatch.setitem(sys.modules, "ray", None)
    with twinrl.load("run") as agent:
        assert agent.env_spec.moments["obs_rms"]
        agent.evaluate(1)
        agent.train(6, quiet=True)


def test_their_errors_and_warnings_reach_the_user(hosts, caplog):
    class Spoilt(Coin):
        steps = 0

        def pay(self, action):
            self.steps += 1
            return np.nan if self.steps == 4 else 0.0

    with pytest.raises(NonFiniteError, match="stopped at step 10: a reward is nan"):
        trained("dqn", env=Spoilt, env_kwargs=None)

    class Locking(Coin):
        def step(self, action):
            return *super().step(action)[:4], {"lock": threading.Lock()}

    with pytest.raises(UsageError, match="cannot send a step's info"):
        trained("dqn", env=Locking, env_kwargs=None)

    class Loose(Coin):
        def pay(self, action):
            return np.random.random()

    trained("dqn", 6, env=Loose, env_kwargs=None)
    assert "draws from NumPy's global generator" in caplog.text


def test_the_default_count_of_environments_is_shared_out_evenly():
    counts = [find(x).resolve({"env": "CartPole-v1", "collectors": 5})[0] for x in ("ppo", "dqn")]
    assert [config.num_envs for config in counts] == [20, 5]


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("dqn", {"collectors": 4}, "needs as many environments, but --num-envs is 3"),
        ("dqn", {"collectors": 0, "address": "auto"}, "needs --collectors"),
        ("dqn", {"address": "ray://127.0.0.1:1"}, "must be HOST:PORT"),
        ("dqn", {"workers": 1}, "cannot have --workers"),
        ("dqn", {"render": True}, "--render cannot show"),
        ("dqn", ATARI | {"vector_atari": True}, "add --no-vector-atari"),
        ("dqn", COIN | {"env": Coin()}, "--collectors needs new copies"),
        ("dqn", COIN | {"env": lambda: errands("NextStep")}, "a vector environment"),
        ("lookahead", {}, "cannot use --collectors, since it scores each step"),
    ],
)
def test_what_cannot_work_is_refused(name, settings, message):
    with pytest.raises(UsageError, match=message):
        make(name, **settings)


def test_an_offline_algorithm_refuses_them():
    with pytest.raises(UsageError, match="--collectors does not apply to bc"):
        find("bc")(dataset=short("bc")["dataset"], collectors=1)


def test_what_cannot_reach_a_collector_is_refused_before_ray_starts(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(UsageError, match=r"--collectors needs ray.*\[ray\]"):
        trained("dqn")
    lock = threading.Lock()
    with pytest.raises(UsageError, match="cannot send the environment's function"):
        trained("dqn", wrapper=lambda env: lock and env)


def test_parity_and_a_sweeps_own_address_are_refused(twinrl):
    assert "takes no --collectors" in twinrl("parity dqn --env CartPole-v1 --collectors 1").err
    flags = '[flags]\ncollectors = 1\naddress = "auto"'
    Path("s.toml").write_text(f'algorithms = ["dqn"]\nenvs = ["CartPole-v1"]\n{flags}')
    assert "use the sweep's Ray" in twinrl("sweep s.toml --dry-run").err


def test_a_run_folder_does_not_choose_the_cluster(monkeypatch):
    monkeypatch.setattr(remote, "RayHosts", InThisProcess)
    trained("dqn", 6, logdir="run", address="127.0.0.1:1")
    with pytest.raises(UsageError, match=r"at 127\.0\.0\.1:1\. Give --address again"):
        twinrl.resume("run")
    with twinrl.resume("run", quiet=True, address="local", final_step=9) as agent:
        assert agent.step == 9
