"""What runs log: values that can be checked by hand, --target-kl, and the page that names them."""

import fnmatch
import math
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from short_runs import short

import twinrl
from twinrl.algorithms import ALGORITHMS, find
from twinrl.algorithms.ppo import PPO
from twinrl.backends import Network, ops
from twinrl.common.agents.policy_gradient import approx_kl
from twinrl.common.commands.parity import compare_steps
from twinrl.common.runs.metrics import read_metrics
from twinrl.errors import UsageError

PAGE = Path(__file__).parents[2] / "docs" / "metrics.md"
DECOY = 50


def agent_with(name, env, backend, parameters, **settings):
    """It has no hidden layer, and its parameters are zero unless given."""
    agent = find(name)(env, backend=backend, **{"hidden": (), "batch_size": 2} | settings)
    for net in agent.builder.parts.of_type(Network):
        given = {key: parameters.get(f"{net.name}/{key}", 0) for key in net.shapes}
        net.load_state({key: np.resize(given[key], net.shapes[key]) for key in given})
    return agent


def measured(update, **batch):
    update(batch, lr=0)
    return update.summaries.reduce()


def records(name, **settings):
    agent = find(name)(**short(name, **settings))
    agent.train(logdir="run", quiet=True)
    return agent, [record for record in read_metrics(Path("run")) if "loss" in record]


#: Observations are one-hot, so a row of the output weight is the output for one of them.
#: The first sample takes action 1 in state 0 and reaches state 2. The second takes 0 in 1 and ends.
CHOICES = {"obs": np.eye(3)[:2], "action": [1, 0]}
TRANSITIONS = CHOICES | {
    "mask": np.ones((2, 2), bool),
    "reward": [1, 2],
    "discount": [0.5, 0],
    "next_obs": np.eye(3)[[2, 2]],
    "next_mask": np.ones((2, 2), bool),
    "weight": [0.1, 0.7],
}
ONLINE = np.array([[DECOY, 3], [7, -DECOY], [0, 1]])
TARGET = np.array([[DECOY, DECOY], [DECOY, DECOY], [8, 2]])


def q_learner(name, backend, outputs, **settings):
    tables = {"q_func/output/weight": ONLINE, "target_q_func/output/weight": TARGET}
    parameters = {key: outputs(table) for key, table in tables.items()}
    return agent_with(name, "Chain-v0", backend, parameters, prioritized=True, **settings)


@pytest.mark.parametrize(("double", "error"), [(False, (2 + 5) / 2), (True, (1 + 5) / 2)])
def test_dqn(backend, double, error):
    # Values of 3 and 7, against 1 + 8/2 (or 1 + 2/2) and 2.
    agent = q_learner("dqn", backend, lambda table: table, double=double)
    assert measured(agent.update, **TRANSITIONS) == {"mean_q": 5, "td_error": error}


def test_quantiles_count_by_their_mean(backend):
    agent = q_learner("qr_dqn", backend, lambda x: x[:, :, None] + [-9, 9], num_quantiles=2)
    assert measured(agent.update, **TRANSITIONS) == {"mean_q": 5, "td_error": 3.5}


def test_so_do_atoms(backend):
    def logits(values):
        """Two atoms at ±100, weighted to have these means."""
        return np.log(np.stack([100 - values, 100 + values], axis=2))

    agent = q_learner("c51", backend, logits, num_atoms=2, v_min=-100, v_max=100)
    expected = {"mean_q": 5, "td_error": 3.5}
    assert measured(agent.update, **TRANSITIONS) == pytest.approx(expected, abs=1e-3)


def test_and_implicit_quantiles(backend):
    # With an embedding of 1, every quantile is the table's value.
    parameters = {"q_func/output/weight": ONLINE, "target_q_func/output/weight": TARGET}
    parameters |= {"q_func/embedding/bias": 1, "target_q_func/embedding/bias": 1}
    agent = agent_with("iqn", "Chain-v0", backend, parameters, num_target_quantiles=3)
    assert measured(agent.update, **TRANSITIONS) == pytest.approx({"mean_q": 5, "td_error": 3.5})


def test_each_bootstrapped_head_has_its_own_error(backend):
    parameters = {"q_func/head0_output/weight": ONLINE, "q_func/head1_output/weight": -ONLINE}
    parameters["target_q_func/head0_output/weight"] = TARGET
    agent = agent_with(
        "bootstrapped_dqn", "Chain-v0", backend, parameters, num_heads=2, double=False
    )
    found = measured(agent.update, **TRANSITIONS, heads=np.ones((2, 2), bool))
    assert found == {"mean_q": 0, "td_error": (2 + 5 + 4 + 9) / 4}


@pytest.mark.parametrize(
    ("name", "column", "settings"),
    [("pqn", "target", {"normalize_obs": False}), ("lookahead", "reward", {})],
)
def test_learners_of_stored_targets(backend, name, column, settings):
    agent = agent_with(name, "Chain-v0", backend, {"q_func/output/weight": ONLINE}, **settings)
    assert measured(agent.update, **CHOICES, **{column: [5, 2]}) == {"mean_q": 5, "td_error": 3.5}


def test_twin_critics(backend):
    parameters = {"critic1/output/weight": [0, 2, 0], "critic2/output/bias": 7}
    parameters |= {"target_critic1/output/bias": DECOY, "target_critic2/output/bias": 4}
    agent = agent_with("td3", "Aim-v0", backend, parameters)
    batch = {"obs": [[1], [1]], "next_obs": [[1], [1]], "action": [[0.5, 1], [1, 1]]}
    # The first critic says 1 and 2, against 1 + 4/2 and 1.
    found = measured(agent.update, **batch, reward=[1, 1], discount=[0.5, 0], weight=[1, 1])
    assert found == {"mean_q": 1.5, "td_error": 1.5, "critic1_loss": 2.5, "critic2_loss": 26}


def test_ppo(backend):
    # The policy is (1/4, 3/4) beside an illegal action.
    parameters = {"actor/output/bias": [0, np.log(3), DECOY]}
    agent = agent_with("ppo", "Masked-v0", backend, parameters, batch_size=4, normalize_obs=False)
    ratios = np.array([1.5, 0.5, 1.1, 0.7])
    batch = {"obs": np.ones((4, 1)), "mask": [[True, True, False]] * 4, "action": [1, 0, 1, 0]}
    batch |= {"old_log_prob": np.log([0.75, 0.25, 0.75, 0.25] / ratios), "target": [DECOY] * 4}
    expected = {
        "approx_kl": (3.8 - 4 - np.log(ratios.prod())) / 4,
        "clip_fraction": 3 / 4,
        "policy_loss": -(1.2 * 2 + 0.5 * 1 - 1.1 * 3 - 0.8 * 1) / 4,
    }
    found = measured(agent.update, **batch, advantage=[2, 1, -3, -1])
    assert found == pytest.approx(expected, rel=1e-5)


def test_a_ratio_beyond_float32_still_gives_a_large_kl():
    assert 40 < approx_kl(np.float32([0, 1])) < approx_kl(np.float32([np.inf]))
    assert math.isfinite(approx_kl(np.float32([np.inf])))


@pytest.mark.parametrize(("rewards", "expected"), [([1, 2, 6], 1 - 6 / 14), ([0.1], None)])
def test_explained_variance(backend_name, rewards, expected):
    # The critic says 0, 1 and 2, and so is wrong by 1, 1 and 4.
    settings = {"env_kwargs": {"rewards": rewards}, "gamma": 0, "num_envs": 1, "rollout_steps": 3}
    settings |= {"normalize_obs": False, "normalize_rewards": False, "evaluate_interval": 0}
    agent = agent_with("ppo", "Counter-v0", backend_name, {"critic/output/weight": 1}, **settings)
    agent.train(3, logdir="run", quiet=True)
    assert read_metrics(Path("run"))[-1].get("explained_variance") == pytest.approx(expected)


@pytest.mark.parametrize("name", ["dqn", "a2c", "ddpg"])
def test_the_gradient_norm_is_that_of_all_parameters_before_clipping(backend_name, name):
    once = {"rollout_steps": 21, "batch_size": 21, "epochs": 1} if name == "a2c" else {}
    agent, (record,) = records(name, backend=backend_name, final_step=21, clip_norm=1e-4, **once)
    updates = {"gradient_norm": agent.update}
    if name == "ddpg":
        updates["actor_gradient_norm"] = agent.learner.updates["actor"]
    for metric, update in updates.items():
        joined = np.concatenate([x.ravel() for x in update.gradients().values()])
        assert update.count == 1
        assert record[metric] == pytest.approx(np.linalg.norm(joined), rel=1e-5)


def spy_on(monkeypatch, name):
    """Collect each update's own value of a metric."""
    seen, take_from = [], twinrl.backends.summaries.Summaries.take_from

    def spy(self, outputs):
        take_from(self, outputs)
        seen.append(self.reduce()[name])

    monkeypatch.setattr("twinrl.backends.summaries.Summaries.take_from", spy)
    return seen


@pytest.mark.parametrize(
    ("name", "metric", "log_interval", "every"),
    [
        ("ppo", "approx_kl", 1000, 1),
        ("lookahead", "td_error", 1000, 1),
        ("dqn", "td_error", 799, 1),
        ("dqn", "td_error", 800, 10),
    ],
)
def test_a_record_has_the_mean_over_updates(monkeypatch, name, metric, log_interval, every):
    seen = spy_on(monkeypatch, metric)
    _, (record,) = records(name, log_interval=log_interval, final_step=110)
    assert len(seen) > 10
    assert record[metric] == pytest.approx(np.mean(seen[::every]), rel=1e-5)


Q_LEARNER = {"epsilon", "mean_q", "td_error"}
ACTOR_CRITIC = {"policy_loss", "value_loss", "entropy", "approx_kl", "explained_variance"}
CONTINUOUS = {"mean_q", "td_error", "actor_loss", "actor_gradient_norm"}
TWINS = CONTINUOUS | {"critic1_loss", "critic2_loss"}
FAMILIES = {
    "a2c": ACTOR_CRITIC,
    "ppo": ACTOR_CRITIC | {"clip_fraction", "rollout_updates"},
    "ddpg": CONTINUOUS,
    "td3": TWINS,
    "sac": TWINS | {"entropy", "temperature", "temperature_loss"},
    "td7": CONTINUOUS | {"encoder_loss"},
    "tqc": CONTINUOUS | {"entropy", "temperature", "temperature_loss"},
    "crossq": TWINS | {"entropy", "temperature", "temperature_loss"},
    "xqc": CONTINUOUS | {"entropy", "temperature", "temperature_loss"},
    "bc": set(),
    "td3_bc": TWINS | {"imitation_loss"},
    "iql": TWINS | {"value_loss"},
    "cql": {"mean_q", "td_error", "conservative_loss"},
}


@pytest.mark.parametrize("name", ALGORITHMS)
def test_an_algorithm_logs_its_diagnostics_and_the_manual_names_all_it_logs(name):
    records(name, evaluate_interval=70, evaluate_episodes=1)
    lines = read_metrics(Path("run"))
    logged = {key for line in lines for key in line} - {"step", "time"}
    assert logged >= FAMILIES.get(name, Q_LEARNER) | {"loss", "lr", "gradient_norm"}
    assert all(math.isfinite(value) for line in lines for value in line.values())
    table = PAGE.read_text().split("\n## ")[1]
    named = re.findall("`(.+?)`", " ".join(re.findall(r"^\|(.+?)\|", table, re.MULTILINE)))
    assert logged == {key for pattern in named for key in fnmatch.filter(logged, pattern)}


#: Each rollout has room for 12 updates, and this limit is passed somewhere among them.
LIMITED = {"target_kl": 2e-3, "epochs": 4, "lr": 0.02, "log_interval": 18, "final_step": 180}


def test_target_kl_ends_a_round_with_the_first_update_above_it(monkeypatch, backend_name):
    seen = spy_on(monkeypatch, "approx_kl")
    _, lines = records("ppo", backend=backend_name, **LIMITED)
    counts = [int(line["rollout_updates"]) for line in lines]
    assert (sum(counts), min(counts) < 12) == (len(seen), True)
    for line, kls in zip(lines, np.split(seen, np.cumsum(counts)[:-1]), strict=True):
        assert max(kls[:-1]) <= 2e-3
        assert kls[-1] > 2e-3 or len(kls) == 12
        assert_allclose(line["approx_kl"], kls.mean())


def test_a_target_kl_that_is_never_reached_changes_nothing():
    free, limited = (PPO(**short("ppo", target_kl=limit)) for limit in (None, 1e3))
    for agent in (free, limited):
        agent.train(quiet=True)
    assert_equal(limited.state(), free.state())


@pytest.mark.parametrize(
    ("name", "settings"), [("ppo", LIMITED | {"log_interval": 60}), ("td3", {"log_interval": 800})]
)
def test_a_resumed_run_logs_what_the_unbroken_one_does(backend_name, name, settings):
    def logged(run):
        lines = read_metrics(Path(run))
        return [line | {"time": 0, "steps_per_second": 0} for line in lines]

    settings = short(name, backend=backend_name, **settings | {"final_step": 130})
    whole, broken = (find(name)(**settings) for _ in range(2))
    whole.train(logdir="whole", quiet=True)
    add = broken.learner.add

    def add_and_stop(steps):
        broken.trainer.stop_requested = broken.step >= 77
        add(steps)

    broken.learner.add = add_and_stop
    broken.train(logdir="broken", quiet=True)
    assert broken.step < 90
    assert_equal(twinrl.resume("broken", quiet=True).state(), whole.state())
    assert logged("broken") == logged("whole")


@pytest.mark.nnabla
def test_target_kl_keeps_parity(make_backend):
    backends = make_backend("torch"), make_backend("nnabla-blas")
    comparison = compare_steps(PPO, short("ppo", **LIMITED), backends, updates=20)
    assert not comparison.failures
    assert ("output", "approx_kl[0]") in comparison.worst


def test_target_kl_is_refused_by_a_loss_without_approx_kl():
    class Other(PPO):
        def loss(self, batch):
            return {"loss": ops.square(self.value(batch.obs) - batch.target).mean()}

    with pytest.raises(UsageError, match="--target-kl needs approx_kl"):
        Other("CartPole-v1", target_kl=0.1)
